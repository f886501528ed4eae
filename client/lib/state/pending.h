/* The requests that await a reply, by id. Ids are consecutive, so their low bits make a perfect hash. */
#ifndef TD_PENDING_H
#define TD_PENDING_H

#include "client/lib/tensord.h"

/* All zeros is an empty table. */
typedef struct {
    td_request **buckets;
    size_t n_buckets, n_requests;
} td_pending;

/* Makes room for one more. False if memory ran out. */
bool td_pending_reserve(td_pending *table);
void td_pending_add(td_pending *table, td_request *r);
td_request *td_pending_find(const td_pending *table, uint64_t id);
void td_pending_remove(td_pending *table, const td_request *r);
void td_pending_deinit(td_pending *table);

#endif
