#include "daemon/session/receipt.h"

#include "daemon/base/ledger.h"

typedef struct {
    table_entry entry;
    object *target; /* NULL for a ticket, whose text follows the indices. */
    queue_item *item;
    size_t n_indices, ticket_bytes;
    int64_t indices[];
} receipt;

td_code receipt_add(session *s, uint64_t request_id, const record *consuming, td_status *st) {
    if (table_count(&s->receipts) >= s->service->config->max_handles)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "a connection may leave %zu replies unacknowledged (--max-handles)",
                       s->service->config->max_handles);
    const text ticket = consuming->name;
    const size_t n = consuming->slots.n, size_bytes = sizeof(receipt) + n * sizeof(int64_t) + ticket.length;
    TD_TRY(ledger_check_reserve(size_bytes, table_count(&s->receipts) * size_bytes, st));
    receipt *r = table_add_new(&s->receipts, size_bytes, &request_id, sizeof request_id);
    if (!r)
        return td_fail_memory(st, "a provisional reply");
    *r = (receipt){r->entry, consuming->target, consuming->item, n, ticket.length};
    if (r->target)
        object_ref(r->target);
    else
        memcpy(r->indices + n, ticket.bytes, ticket.length);
    for (size_t i = 0; i < n; i++)
        r->indices[i] = consuming->slots.indices[i];
    return TD_OK;
}

static void settle(session *s, table_entry *entry, bool keep) {
    receipt *r = container_of(entry, receipt, entry);
    const record change = {.kind = keep ? RECORD_KEEP : RECORD_UNDO,
                           .name = {(char *)(r->indices + r->n_indices), r->ticket_bytes},
                           .target = r->target,
                           .slots = {.indices = r->indices, .n = r->n_indices},
                           .item = r->item};
    s->yields |= r->item && !line_is_empty(&queue_of(r->target)->getters);
    registry_commit(&s->service->registry, &change, NULL, NULL);
    table_remove(&s->receipts, entry);
    object_unref(r->target);
    ledger_free(r);
}

void receipt_settle(session *s, uint64_t request_id, bool keep) {
    table_entry *entry = table_find(&s->receipts, &request_id, sizeof request_id);
    if (entry)
        settle(s, entry, keep);
}

void receipt_undo_all(session *s) {
    table_for_each(entry, &s->receipts) {
        settle(s, entry, false);
    }
}
