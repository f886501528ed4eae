#include "daemon/session/receipt.h"

#include "daemon/base/ledger.h"

typedef struct {
    table_entry entry;
    object *target; /* NULL for a ticket, whose text follows the indices. */
    void *item;
    size_t n_indices, ticket_bytes;
    int64_t indices[];
} provisional_reply;

td_code session_add_provisional(session *s, uint64_t request_id, const change *consuming, td_status *st) {
    if (table_count(&s->unacknowledged) >= s->service->config->max_handles)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "a connection may leave %zu replies unacknowledged (--max-handles)",
                       s->service->config->max_handles);
    const text ticket = consuming->name;
    const size_t n = consuming->n_indices, size_bytes = sizeof(provisional_reply) + n * sizeof(int64_t) + ticket.length;
    TD_TRY(ledger_check_reserve(size_bytes, table_count(&s->unacknowledged) * size_bytes, st));
    provisional_reply *r = table_add_new(&s->unacknowledged, size_bytes, &request_id, sizeof request_id);
    if (!r)
        return td_fail_memory(st, "a provisional reply");
    *r = (provisional_reply){r->entry, consuming->target, consuming->item, n, ticket.length};
    if (r->target)
        object_ref(r->target);
    else
        memcpy(r->indices + n, ticket.bytes, ticket.length);
    for (size_t i = 0; i < n; i++)
        r->indices[i] = consuming->indices[i];
    return TD_OK;
}

static void settle(session *s, table_entry *entry, bool keep) {
    provisional_reply *r = container_of(entry, provisional_reply, entry);
    const change what = {.kind = r->target ? CHANGE_READ : CHANGE_END_TICKET,
                         .name = {(char *)(r->indices + r->n_indices), r->ticket_bytes},
                         .target = r->target,
                         .indices = r->indices,
                         .n_indices = r->n_indices,
                         .item = r->item};
    s->yields |= registry_settle(&s->service->registry, &what, keep);
    table_remove(&s->unacknowledged, entry);
    object_unref(r->target);
    ledger_free(r);
}

void session_settle(session *s, uint64_t request_id, bool keep) {
    table_entry *entry = table_find(&s->unacknowledged, &request_id, sizeof request_id);
    if (entry)
        settle(s, entry, keep);
}

void session_undo_provisional(session *s) {
    table_for_each(entry, &s->unacknowledged) {
        settle(s, entry, false);
    }
}
