#include "daemon/session/session.h"

#include "daemon/base/ledger.h"
#include "daemon/objects/array.h"
#include "daemon/objects/mapped_range.h"
#include "daemon/session/order.h"
#include "daemon/session/receipt.h"
#include "daemon/verbs/connection.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

/* On average, for each waiter that a connection may have. */
enum { PARKED_BYTES = 8 << 10, LEAST_PARKED_BYTES = 64 << 20 };
/* A client that only gives up its handles sends Hello and Resume, and does not wait for their answers. */
enum { N_LEAVING_REQUESTS = 2 };

void session_init(session *s, service *owner, const transport_methods *transport, session_peer peer) {
    *s = (session){.transport = transport, .service = owner, .peer = peer, .id = ++owner->last_session};
    s->origin = s->id;
    session_save_as(s, s->id, s->id);
    session_set_label(s, text_of(""));
    list_init(&s->parked);
    list_init(&s->woken);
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
    if (s->lessee)
        lessee_set_tenant(s->lessee, read_only ? (uint64_t)s->peer.uid + 1 : 0);
}

void session_save_as(session *s, uint64_t id, uint64_t origin) {
    if (id == s->saved_as.session && origin == s->saved_as.origin && s->peer.pid == s->saved_as.pid)
        return;
    s->saved_as = (saved_client){id, origin, s->peer.pid, s->peer.uid};
    journal_begin();
    table_for_each(entry, &s->handles) {
        handle_save(container_of(entry, handle, entry));
    }
    journal_end();
}

void session_set_handle(session *s, handle *h, object *o) {
    s->may_hold_sums |= o->kind == OBJECT_ARRAY && array_of(o)->options.aggregate;
    handle_set(h, o, &s->saved_as);
}

td_code session_check_shared_memory(const session *s, td_status *st) {
    if (!s->lessee)
        return td_fail(st, TD_FAILED_PRECONDITION, "this connection did not ask for shared_memory in Hello");
    return TD_OK;
}

bool session_uses_id(const session *s, uint64_t request_id) {
    return (s->parked_by_id.first && table_find(&s->parked_by_id, &request_id, sizeof request_id)) ||
           (s->unacknowledged.first && table_find(&s->unacknowledged, &request_id, sizeof request_id));
}

bool may_be_sole_waiter(const call *c) {
    session *s = c->session;
    return !c->has_company && !c->expired && call_int(c, "timeout_ms", 0) != 0 &&
           table_count(&s->parked_by_id) == (size_t)c->parked && !s->unacknowledged.first &&
           !s->transport->is_backlogged(s);
}

/* ---- Ending ---- */

static void end(call *c) {
    assert(!c->running);
    session *s = c->session;
    list_remove(&c->waiter.link);
    if (c->parked) {
        list_remove(&c->parked_link);
        table_remove(&s->parked_by_id, &c->parked_entry);
        s->parked_bytes -= c->parked_bytes;
        s->n_holding_up -= order_holds_up_others(c);
    }
    countdown_free(c->timer);
    if (s->active == c)
        s->active = NULL;
    if (s->sole_waiter == c)
        s->sole_waiter = NULL;
    if (c->was_sole_waiter && c->status.code != TD_OK)
        wait_queue_wake_one(c->queue);
    call_conclude(c);
    waiters_wake(&c->followers);
    call_free(c);
}

static void cancel(call *c) {
    td_status_set(&c->status, TD_CANCELLED, "the request was cancelled");
    end(c);
}

/* ---- Waiting ---- */

/* In order of arrival, whoever woke them: a request may depend on an earlier one that waited for something else. */
static void add_woken(session *s, call *c) {
    list *earlier = s->woken.prev;
    while (earlier != &s->woken && container_of(earlier, call, waiter.link)->arrival > c->arrival)
        earlier = earlier->prev;
    list_prepend(earlier, &c->waiter.link);
}

static void wake(waiter *w) {
    call *c = container_of(w, call, waiter);
    session *s = c->session;
    if (s->active == c)
        s->active_can_go = true;
    else
        add_woken(s, c);
    if (s->sole_waiter == c)
        s->sole_waiter = NULL;
    c->awaited = NULL;
    s->transport->schedule(s);
}

static void wake_now(call *c) {
    list_remove(&c->waiter.link);
    wake(&c->waiter);
}

static void plan_done(plan *p) { wake(&container_of(p, call, plan)->waiter); }

static td_code fail_deadline(call *c) {
    return td_fail(&c->status, TD_DEADLINE_EXCEEDED, "timed out after %" PRId64 " ms: %s", call_int(c, "timeout_ms", 0),
                   c->status.message);
}

/* A request that has been woken gets its last look, and so does one in a line, which may have been passed over. */
static void expire(void *context) {
    call *c = context;
    c->expired = true;
    if (c->awaited && c->queue) {
        wake_now(c);
    } else if (c->awaited && c->waiting == WAIT_ASIDE) {
        (void)fail_deadline(c);
        end(c);
    }
}

static td_code check_limits(call *c) {
    const session *s = c->session;
    const size_t most = c->service->config->max_waiters;
    const size_t most_bytes = most * PARKED_BYTES > LEAST_PARKED_BYTES ? most * PARKED_BYTES : LEAST_PARKED_BYTES;
    if (table_count(&s->parked_by_id) < most && s->parked_bytes + c->parked_bytes <= most_bytes)
        return TD_OK;
    return td_fail(&c->status, TD_RESOURCE_EXHAUSTED,
                   "a connection may have %zu requests waiting (--max-waiters), of %s in all", most,
                   TD_SIZE_TEXT(most_bytes));
}

static td_code park(call *c) {
    session *s = c->session;
    const int64_t timeout_ms = call_int(c, "timeout_ms", -1);
    if (c->waiting == WAIT_ASIDE && (timeout_ms == 0 || c->expired))
        return fail_deadline(c);
    if (c->parked)
        return TD_OK;
    c->parked_bytes = sizeof *c + c->arena.heap_bytes;
    TD_TRY(check_limits(c));
    TD_TRY(ledger_check_reserve(c->parked_bytes, s->parked_bytes, &c->status));
    if (timeout_ms > 0)
        TD_TRY(countdown_new(&c->timer, c->service->devices.loop, (uint64_t)timeout_ms, expire, c, &c->status));
    if (!table_add(&s->parked_by_id, &c->parked_entry, &c->request->id, sizeof c->request->id))
        return td_fail_memory(&c->status, "a waiting request");
    list_append(&s->parked, &c->parked_link);
    s->parked_bytes += c->parked_bytes;
    s->n_holding_up += order_holds_up_others(c);
    c->parked = true;
    return TD_OK;
}

/* Looking only a little way back still finds the line when a connection waits on several queues in turn. */
static void follow_earlier_in_queue(call *c) {
    enum { MOST_LOOKS = 64 };
    list *node = c->parked_link.prev;
    for (int i = 0; i < MOST_LOOKS && node != &c->session->parked; i++, node = node->prev) {
        call *earlier = container_of(node, call, parked_link);
        if (earlier->queue == c->queue) {
            c->awaited = &earlier->followers;
            return;
        }
    }
}

static void start_waiting(call *c) {
    wait_queue *waiters = c->queue;
    if (waiters && c->awaited == &waiters->wake_one) {
        c->was_sole_waiter = true;
        c->session->sole_waiter = c;
    } else if (waiters && c->awaited == &waiters->wake_all && c->waiting == WAIT_ASIDE) {
        follow_earlier_in_queue(c);
    }
    if (waiters && (c->awaited == &waiters->wake_one || c->awaited == &waiters->wake_all))
        wait_queue_join(waiters, c->awaited, &c->waiter);
    else
        list_append(c->awaited, &c->waiter.link);
}

static void charge(call *c) {
    const size_t size_bytes = sizeof *c + c->arena.heap_bytes;
    ledger.used_bytes += size_bytes - c->charged_bytes;
    c->charged_bytes = size_bytes;
}

static void advance(call *c) {
    session *s = c->session;
    s->active = c;
    s->active_can_go = false;
    const call_state state = call_advance(c);
    if (state == CALL_RUNNING) {
        charge(c);
    } else if (state == CALL_WAITING && s->closing) {
        cancel(c);
    } else if (state == CALL_ENDED || (c->waiting != WAIT_BLOCKING && park(c) != TD_OK)) {
        end(c);
    } else {
        charge(c);
        start_waiting(c);
        s->now_ns = uv_hrtime();
        s->active = c->waiting == WAIT_BLOCKING ? c : NULL;
    }
}

void session_continue(session *s) {
    if (s->active && s->active_can_go)
        advance(s->active);
}

/* ---- Taking frames ---- */

static void acknowledge(session *s, const Tensord__Request *r) {
    for (size_t i = 0; i < r->n_acknowledge; i++)
        session_settle(s, r->acknowledge[i], true);
}

static void take_releases(session *s, const Tensord__Request *r) {
    acknowledge(s, r);
    for (size_t i = 0; i < r->n_cancel; i++) {
        table_entry *entry = table_find(&s->parked_by_id, &r->cancel[i], sizeof r->cancel[i]);
        if (entry)
            cancel(container_of(entry, call, parked_entry));
        else
            session_settle(s, r->cancel[i], false);
    }
    for (size_t i = 0; i < r->n_release; i++) {
        handle *h = handle_find(&s->handles, r->release[i]);
        if (h)
            handle_unlist(&s->handles, h);
    }
    /* After a Hello that failed, a client that has listed handles will try again. */
    if (s->service->detached.by_session.first && (s->greeted || s->n_requests < N_LEAVING_REQUESTS))
        resume_finish_if_asked(s, r);
}

static td_code unpack(const Tensord__Request **out, td_stream *frames, td_arena *arena, td_status *st) {
    ProtobufCMessage *message;
    TD_TRY(td_frame_take(&message, frames, &tensord__request__descriptor, arena, st));
    const Tensord__Request *r = (Tensord__Request *)message;
    if (r->op.len + r->n_acknowledge + r->n_cancel + r->n_release == 0)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a frame with an op, a release, a cancel or an acknowledge");
    *out = r;
    return TD_OK;
}

bool session_can_take(const session *s, const td_stream *frames) {
    return !s->active && !s->service->draining && (!list_is_empty(&s->woken) || td_frame_is_ready(frames));
}

td_code session_take(session *s, td_stream *frames, td_status *st) {
    /* A later request must not get what this one has only not been woken for. */
    if (s->sole_waiter) {
        s->sole_waiter->has_company = true;
        wake_now(s->sole_waiter);
    }
    list *woken = list_pop(&s->woken);
    if (woken) {
        advance(container_of(woken, call, waiter.link));
        return TD_OK;
    }
    call *c = call_new(s, plan_done);
    if (!c)
        return td_fail_memory(st, "a request");
    const td_code code = unpack(&c->request, frames, &c->arena, st);
    if (code == TD_OK)
        take_releases(s, c->request);
    if (code != TD_OK || c->request->op.len == 0) {
        call_free(c);
        s->now_ns = uv_hrtime();
        return code;
    }
    /* The cap is for protobuf-c. What an op plans is bounded by the limits on outputs and slots. */
    c->arena.max_heap_bytes = SIZE_MAX;
    c->waiter.wake = wake;
    c->arrival = s->service->n_requests++;
    advance(c);
    return TD_OK;
}

void session_take_acknowledgements(session *s, td_stream *frames) {
    td_code code = TD_OK;
    for (uint64_t n = s->n_requests;
         code == TD_OK && (s->unacknowledged.first || n < N_LEAVING_REQUESTS) && td_frame_is_ready(frames); n++) {
        td_arena arena;
        const Tensord__Request *r;
        td_arena_init(&arena, NULL, 0, TD_MAX_UNPACKED_BYTES);
        code = unpack(&r, frames, &arena, NULL);
        if (code == TD_OK)
            acknowledge(s, r);
        if (code == TD_OK && n < N_LEAVING_REQUESTS)
            resume_finish_if_asked(s, r);
        td_arena_deinit(&arena);
    }
}

/* ---- Closing ---- */

void session_close(session *s) {
    s->closing = true;
    if (s->lessee)
        lessee_freeze(s->lessee);
    list_for_each(node, &s->parked) {
        call *c = container_of(node, call, parked_link);
        if (c != s->active)
            cancel(c);
    }
    if (s->active && !s->active->running)
        cancel(s->active);
    session_undo_provisional(s);
}

void session_deinit(session *s) {
    session_undo_provisional(s);
    table_for_each(entry, &s->handles) {
        handle *h = container_of(entry, handle, entry);
        if (s->lessee && h->object->kind == OBJECT_DRAFT)
            pin_fasten(mapped_range_of(h->object)->pin);
        handle_unlist(&s->handles, h);
    }
    detached_session *unfinished = detached_find(&s->service->detached, s->saved_as.session);
    if (unfinished && unfinished->successor == s->id)
        detached_end(unfinished);
    if (s->lessee)
        lessee_close(s->lessee);
    list_remove(&s->service_link);
}
