/* What a fork does to one client. Its lock is held from the first step to the last. */
#ifndef TD_FORK_H
#define TD_FORK_H

#include "client/lib/state/client.h"

/* How long a fork waits, for all clients together, for daemons to copy their handles. */
enum { TD_FORK_WAIT_MS = 5000 };

void td_fork_prepare(td_client *c, int64_t deadline);
void td_fork_finish_in_parent(td_client *c);
void td_fork_finish_in_child(td_client *c);

#endif
