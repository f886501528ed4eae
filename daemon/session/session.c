#include "daemon/session/session.h"

#include "daemon/objects/array.h"

#include <stdio.h>

void session_init(session *s, service *owner, const transport_methods *transport, verb_fn *const *verbs,
                  session_peer peer) {
    *s = (session){.transport = transport, .verbs = verbs, .service = owner, .peer = peer, .id = ++owner->last_session};
    s->room.id = s->id;
    session_save_as(s, s->id, s->id);
    session_set_label(s, text_of(""));
    list_init(&s->parked);
    list_init(&s->woken);
    list_init(&s->sole_waiters);
    list_append(&owner->sessions, &s->service_link);
}

void session_set_label(session *s, text label) {
    size_t n_kept = label.length < sizeof s->label ? label.length : sizeof s->label - 1;
    while (n_kept && n_kept < label.length && (label.bytes[n_kept] & 0xc0) == 0x80)
        n_kept--;
    snprintf(s->label, sizeof s->label, "%.*s", (int)n_kept, n_kept ? label.bytes : "");
    char escaped[64];
    td_text_escape(escaped, sizeof escaped, label.bytes, label.length);
    snprintf(s->title, sizeof s->title, label.length ? "process %d (%s)" : "process %d%s", s->peer.pid, escaped);
}

void session_set_read_only(session *s, bool read_only) {
    s->peer.read_only = read_only;
    if (s->client_memory)
        client_memory_set_tenant(s->client_memory, read_only ? (uint64_t)s->peer.uid + 1 : 0);
}

void session_save_as(session *s, uint64_t id, uint64_t origin) {
    if (id == s->saved_as.session && origin == s->saved_as.origin && s->peer.pid == s->saved_as.pid)
        return;
    s->saved_as = (saved_client){id, origin, s->peer.pid, s->peer.uid};
    journal_begin();
    table_for_each(handle, h, &s->handles) {
        handle_save(h);
    }
    journal_end();
}

/* A read-only user would get the right to change all that another has made. */
bool session_may_take_over(const session *s, const detached_session *earlier) {
    return !earlier || !s->peer.read_only || earlier->client.uid == s->peer.uid;
}

void session_take_over(session *s, uint64_t id, detached_session *earlier) {
    session_save_as(s, id, earlier ? earlier->client.origin : s->saved_as.origin);
    if (earlier)
        earlier->successor = s->id;
}

void session_set_handle(session *s, handle *h, object *o) {
    s->may_hold_sums |= o->kind == OBJECT_ARRAY && array_of(o)->options.aggregate;
    handle_set(h, o, &s->saved_as);
}

td_code session_check_room_for_handles(const session *s, size_t n, size_t n_stored, td_status *st) {
    const size_t most = s->service->config->max_handles, n_held = table_count(&s->handles);
    if (n_held + n > most)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "a connection may have %zu handles (--max-handles); release some",
                       most);
    return n > n_stored ? handles_check_room(n_held, n - n_stored, st) : TD_OK;
}

bool session_uses_id(const session *s, uint64_t request_id) {
    return (s->parked_by_id.first && table_find(&s->parked_by_id, &request_id, sizeof request_id)) ||
           (s->unacknowledged.first && table_find(&s->unacknowledged, &request_id, sizeof request_id));
}

/* ---- Provisional replies ---- */

/* What a provisional reply has consumed, kept until the client acknowledges the reply or it has to go back. */
typedef struct {
    table_entry entry;
    object *target; /* NULL for a ticket, whose text follows the indices. */
    void *item;
    size_t n_indices, ticket_bytes;
    waiter waiter; /* These three are for settling in a chore. */
    registry *registry;
    bool keep;
    int64_t indices[];
} provisional_reply;

td_code session_add_provisional(session *s, uint64_t request_id, const change *consuming, td_status *st) {
    if (table_count(&s->unacknowledged) >= s->service->config->max_handles)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "a connection may leave %zu replies unacknowledged (--max-handles)",
                       s->service->config->max_handles);
    const text ticket = consuming->name;
    const size_t n = consuming->n_indices, size_bytes = sizeof(provisional_reply) + n * sizeof(int64_t) + ticket.length;
    TD_TRY(bookkeeping_check_reserve(size_bytes, table_count(&s->unacknowledged) * size_bytes, st));
    provisional_reply *r = table_add_new(&s->unacknowledged, size_bytes, &request_id, sizeof request_id);
    if (!r)
        return td_fail_memory(st, "a provisional reply");
    *r = (provisional_reply){r->entry, consuming->target, consuming->item, n, .ticket_bytes = ticket.length};
    if (r->target)
        object_ref(r->target);
    else
        memcpy(r->indices + n, ticket.bytes, ticket.length);
    for (size_t i = 0; i < n; i++, chore_pause())
        r->indices[i] = consuming->indices[i];
    return TD_OK;
}

/* Each piece stands alone in the journal. A crash between two is like one that loses the acknowledgement. */
static void settle_in_turns(void *context) {
    enum { PIECE_INDICES = 512 };
    provisional_reply *r = context;
    for (size_t at = 0; at < r->n_indices; at += PIECE_INDICES) {
        chore_pause_if_due();
        const size_t n = r->n_indices - at < PIECE_INDICES ? r->n_indices - at : PIECE_INDICES;
        const change piece = {CHANGE_READ, .target = r->target, .indices = r->indices + at, .n_indices = n};
        registry_settle(r->registry, &piece, r->keep);
    }
    lock_release(r->target->methods->lock(r->target), &r->waiter);
    object_unref(r->target);
    chore_discard(r->indices, r->n_indices * sizeof *r->indices);
    bookkeeping_free(r);
}

static void start_settling(waiter *w) {
    chore_run_cleanup(settle_in_turns, container_of(w, provisional_reply, waiter));
}

static void settle(session *s, provisional_reply *r, bool keep) {
    /* A long read is settled under the array's lock, and so is any while a chore may be paused with that lock. */
    fair_lock *lock = r->target && r->target->methods->lock ? r->target->methods->lock(r->target) : NULL;
    if (lock && (chore_is_needed(r->n_indices) || (lock->holder && chores_are_under_way()))) {
        table_remove(&s->unacknowledged, &r->entry);
        r->waiter.wake = start_settling;
        r->registry = &s->service->registry;
        r->keep = keep;
        if (lock_take(lock, &r->waiter))
            start_settling(&r->waiter);
        else
            list_append(&lock->waiters, &r->waiter.link);
        return;
    }
    const change what = {.kind = r->target ? CHANGE_READ : CHANGE_END_TICKET,
                         .name = {(char *)(r->indices + r->n_indices), r->ticket_bytes},
                         .target = r->target,
                         .details = s->service->devices.loop,
                         .consumer = s->closing && !s->service->draining ? 0 : s->saved_as.session,
                         .indices = r->indices,
                         .n_indices = r->n_indices,
                         .item = r->item};
    registry_settle(&s->service->registry, &what, keep);
    table_remove(&s->unacknowledged, &r->entry);
    object_unref(r->target);
    bookkeeping_free(r);
}

void session_settle(session *s, uint64_t request_id, bool keep) {
    provisional_reply *r = table_find(&s->unacknowledged, &request_id, sizeof request_id);
    if (r)
        settle(s, r, keep);
}

void session_undo_provisional(session *s) {
    table_for_each(provisional_reply, r, &s->unacknowledged) {
        settle(s, r, false);
    }
}
