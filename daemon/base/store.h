/* The daemon's files in the service manager's store: the journal, and the segments that it describes. */
#ifndef DAEMON_BASE_STORE_H
#define DAEMON_BASE_STORE_H

#include "daemon/base/journal.h"

/* Opens the stored journal or a new one, paused; or none, if there is no store. A damaged journal is reported, and
 * discarded with its segments. A journal that is too new is a failure, and stays. */
td_code store_open(td_status *st);
/* Whether a damaged journal was discarded. */
bool store_was_lost(void);
/* The caller owns the descriptor, or gets -1 if the store lacks it. */
int store_take_segment(uint64_t id);
/* Discards the segments that nobody has taken, and returns whether there were any. */
bool store_discard_rest(void);
/* Takes the place of a segment with this id that has been taken. Does nothing without a journal. */
td_code store_add_segment(int fd, uint64_t id, td_status *st);
void store_close(void);

#endif
