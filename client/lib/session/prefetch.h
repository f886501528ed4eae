/* Drafts that are asked for ahead of need. A client that has sent two of one size will probably send a third, so the
 * request for that leaves with the second, and no upload in a steady stream waits for a round trip. */
#ifndef TD_PREFETCH_H
#define TD_PREFETCH_H

#include "client/lib/state/request.h"

/* Follows a request that has just been issued with one for each draft that is likely to be needed again. */
void td_prefetch_renew(const td_request *r);
/* Whether a draft of this size has been asked for, and the reply has not been received. */
bool td_prefetch_is_pending(td_client *c, size_t size_bytes);
/* The output of an Allocate of this size, or NULL if none is at hand. */
td_handle *td_prefetch_take(td_client *c, size_t size_bytes);
void td_prefetch_drop(td_client *c);

#endif
