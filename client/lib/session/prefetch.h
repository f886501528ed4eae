/* Drafts that are asked for ahead of need. A client that has sent two of one size will probably send a third, so the
 * request for that leaves with the second, and no upload in a steady stream waits for a round trip. */
#ifndef TD_PREFETCH_H
#define TD_PREFETCH_H

#include "client/lib/tensord.h"

/* A batch often has several large tensors. */
enum { TD_MAX_PREFETCHES = 4 };

typedef struct {
    size_t size_bytes;   /* Of a draft that was sent lately. */
    td_request *request; /* For the next of that size, or NULL. */
    unsigned n_to_skip;  /* Drafts to send before asking again, after a refusal. */
} td_prefetch;

/* Follows a request that has just been issued with one for each draft that is likely to be needed again. */
void td_prefetch_renew(const td_request *r);
/* As the output of an Allocate of this size, or NULL if none is at hand. Never waits, and takes the lock itself. */
td_handle *td_prefetch_take(td_client *c, size_t size_bytes);
void td_prefetch_drop(td_client *c);

#endif
