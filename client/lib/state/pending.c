#include "client/lib/state/pending.h"

#include "client/lib/state/request.h"

#include <stdlib.h>

enum { MIN_BUCKETS = 64 };

static td_request **bucket(const td_pending *table, uint64_t id) {
    return &table->buckets[id & (table->n_buckets - 1)];
}

bool td_pending_reserve(td_pending *table) {
    if (table->n_requests < table->n_buckets)
        return true;
    td_pending larger = {.n_buckets = table->n_buckets ? 2 * table->n_buckets : MIN_BUCKETS};
    larger.buckets = calloc(larger.n_buckets, sizeof *larger.buckets);
    if (!larger.buckets)
        return false;
    for (size_t i = 0; i < table->n_buckets; i++) {
        for (td_request *r = table->buckets[i], *next; r; r = next) {
            next = r->next_pending;
            td_pending_add(&larger, r);
        }
    }
    td_pending_deinit(table);
    *table = larger;
    return true;
}

void td_pending_add(td_pending *table, td_request *r) {
    td_request **first = bucket(table, r->id);
    r->next_pending = *first;
    *first = r;
    table->n_requests++;
}

td_request *td_pending_find(const td_pending *table, uint64_t id) {
    td_request *r = table->n_buckets ? *bucket(table, id) : NULL;
    while (r && r->id != id)
        r = r->next_pending;
    return r;
}

void td_pending_remove(td_pending *table, const td_request *r) {
    td_request **link = bucket(table, r->id);
    while (*link != r)
        link = &(*link)->next_pending;
    *link = r->next_pending;
    table->n_requests--;
}

void td_pending_deinit(td_pending *table) {
    free(table->buckets);
    *table = (td_pending){0};
}
