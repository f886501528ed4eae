#include "daemon/memory/room.h"

#include "daemon/registry/handle.h"

#include <stdatomic.h>

enum {
    /* A release that frees nothing can still let a sum be made in place, and only looking again finds that out. */
    TICK_MS = 50,
    FIRST_STALL_MS = 100,
    LONGEST_STALL_MS = 60000,
    REST_FACTOR = 4,
    PAUSE_MS = 500, /* Clients allow a reply one second past its request's timeout. */
    LEAST_PAUSED_BYTES = 4096,
    PREFETCH_MS = 1000,
};

static bool fits(const device *d, size_t size_bytes) {
    return size_bytes <= d->limit_bytes && d->in_use_bytes <= d->limit_bytes - size_bytes;
}

static room_queue *find_queue(room *r, const device *d) {
    for (room_queue *q = r->queues; q < r->queues + r->n_queues; q++)
        if (q->device == d)
            return q;
    return NULL;
}

/* ---- Prefetched drafts, and the ways to make room ---- */

bool room_can_prefetch(room *r, size_t size_bytes) {
    enum { MAX_DRAFTS = 256, SHARE_OF_BUDGET = 8 };
    const device *host = r->devices->host;
    const room_queue *q = find_queue(r, host);
    return (!q || list_is_empty(&q->requests)) && host->n_prefetched < MAX_DRAFTS &&
           host->prefetched_bytes + size_bytes <= host->limit_bytes / SHARE_OF_BUDGET &&
           host->in_use_bytes + host->promised_bytes + size_bytes <= host->limit_bytes / 2;
}

void room_revoke_prefetched(room *r) {
    for (list *node; (node = list_pop(&r->prefetched));) {
        mapped_range *draft = container_of(node, mapped_range, prefetch.link);
        handle *h = LIST_FIRST(&draft->object.handles);
        if (draft_take_back(draft) && h)
            handle_unlist(draft->prefetch.handles, h);
    }
}

static void on_expiry(uv_timer_t *timer) { room_revoke_prefetched(container_of(timer, room, prefetch_expiry)); }

void room_add_prefetched(room *r, mapped_range *draft, uint64_t token, table *handles) {
    atomic_store(draft_first_word(draft), token);
    draft->prefetch.token = token;
    draft->prefetch.handles = handles;
    r->devices->host->n_prefetched++;
    r->devices->host->prefetched_bytes += draft->tensor->size_bytes;
    list_append(&r->prefetched, &draft->prefetch.link);
    if (!uv_is_active((uv_handle_t *)&r->prefetch_expiry))
        uv_timer_start(&r->prefetch_expiry, on_expiry, PREFETCH_MS, 0);
}

void room_reclaim(room *r, device *d, size_t needed_bytes) {
    if (d == r->devices->host && !fits(d, needed_bytes))
        room_revoke_prefetched(r);
    if (d == r->devices->host && !fits(d, needed_bytes))
        (void)host_get_statistics(d); /* That takes back the memory of the leases that have ended. */
}

/* The host calls this from inside an allocation, and then probes its leases and tries once more. */
static void on_shortage(void *context) { room_revoke_prefetched(context); }

void room_init(room *r, devices *set) {
    *r = (room){.devices = set};
    list_init(&r->waiters);
    uv_prepare_init(set->loop, &r->watch);
    uv_timer_init(set->loop, &r->tick);
    list_init(&r->prefetched);
    uv_timer_init(set->loop, &r->prefetch_expiry);
    compaction_init(&r->compaction);
    host_on_shortage(set->host, on_shortage, r);
}

void room_close(room *r) {
    uv_close((uv_handle_t *)&r->watch, NULL);
    uv_close((uv_handle_t *)&r->tick, NULL);
    uv_close((uv_handle_t *)&r->prefetch_expiry, NULL);
}

/* ---- Waking ---- */

/* Whether anything has been allocated, freed or promised since the last look. */
static bool has_changed(room *r) {
    const devices *set = r->devices;
    size_t in_use_bytes = 0;
    const device *d;
    for (size_t i = 0; (d = devices_at(set, i)); i++)
        in_use_bytes += d->in_use_bytes;
    const bool changed = in_use_bytes != r->last_in_use_bytes || set->host->promised_bytes != r->last_promised_bytes;
    r->last_in_use_bytes = in_use_bytes;
    r->last_promised_bytes = set->host->promised_bytes;
    return changed;
}

static void wake_all(room *r) {
    uv_prepare_stop(&r->watch);
    uv_timer_stop(&r->tick);
    waiters_wake(&r->waiters);
}

static void on_tick(uv_timer_t *tick) { wake_all(container_of(tick, room, tick)); }

static void before_poll(uv_prepare_t *watch) {
    room *r = container_of(watch, room, watch);
    if (has_changed(r))
        wake_all(r);
}

static void start_watching(room *r) {
    if (uv_is_active((uv_handle_t *)&r->tick))
        return;
    has_changed(r);
    uv_prepare_start(&r->watch, before_poll);
    uv_timer_start(&r->tick, on_tick, TICK_MS, 0);
}

/* ---- Queues and reservations ---- */

static bool is_in_use(const room_queue *q) { return q && (!list_is_empty(&q->requests) || q->reservation.client); }

static void begin_reservation(room *r, room_queue *q, uint64_t client, room_request *owner, size_t kept_bytes) {
    q->reservation = (struct reservation){client, owner, kept_bytes, q->device->in_use_bytes, uv_now(r->devices->loop)};
}

static void end_reservation(room *r, room_queue *q) {
    q->reservation = (struct reservation){0};
    q->round = ++r->last_round;
    wake_all(r);
}

/* Whoever a reservation holds back asks again at every tick, so a reservation needs no timer of its own. */
static void end_reservation_if_stalled(room *r, room_queue *q, uint64_t now_ms) {
    room_request *owner = q->reservation.waiter;
    if (owner && q->device->in_use_bytes < q->reservation.least_use_bytes) {
        q->reservation.least_use_bytes = q->device->in_use_bytes;
        q->reservation.progress_ms = now_ms;
    }
    const uint64_t stalled_ms = q->reservation.progress_ms + (owner ? owner->stall_ms : PAUSE_MS);
    if (now_ms < stalled_ms)
        return;
    end_reservation(r, q);
    if (owner) {
        q->rest_end_ms = stalled_ms + REST_FACTOR * owner->stall_ms;
        owner->stall_ms = 2 * owner->stall_ms < LONGEST_STALL_MS ? 2 * owner->stall_ms : LONGEST_STALL_MS;
        owner->overtaken_bytes = 0;
        list_remove(&owner->link);
        list_append(&q->requests, &owner->link);
    }
}

static void leave_queue(room *r, room_request *request) {
    room_queue *q = request->queue;
    if (!q)
        return;
    if (q->reservation.waiter == request)
        end_reservation(r, q);
    list_remove(&request->link);
    request->queue = NULL;
    if (list_is_empty(&q->requests))
        q->rest_end_ms = 0;
}

/* A request keeps its place for as long as it waits for the same device. */
static void join_queue(room *r, room_request *request, device *d, size_t needed_bytes) {
    room_queue *q = find_queue(r, d);
    if (!q) {
        q = &r->queues[r->n_queues++];
        q->device = d;
        list_init(&q->requests);
    }
    if (request->queue != q) {
        leave_queue(r, request);
        if (list_is_empty(&q->requests))
            q->round = ++r->last_round;
        list_append(&q->requests, &request->link);
        request->queue = q;
        request->stall_ms = FIRST_STALL_MS;
    }
    request->needed_bytes = needed_bytes;
    if (q->reservation.waiter == request)
        q->reservation.kept_bytes = needed_bytes;
    start_watching(r);
}

/* ---- The rule ---- */

static room_answer hold_back(room *r, room_queue *q, room_request *request, const room_need *need, bool keeps_full) {
    const uint64_t now_ms = uv_now(r->devices->loop);
    if (!request->pause_end_ms)
        request->pause_end_ms = now_ms + PAUSE_MS;
    if (need->has_time || (keeps_full && need->has_timeout))
        return ROOM_WAIT;
    if (keeps_full)
        return ROOM_REFUSE;
    if (now_ms >= request->pause_end_ms || now_ms >= q->reservation.progress_ms + PAUSE_MS)
        return ROOM_GO;
    start_watching(r);
    return ROOM_PAUSE;
}

/* Decides on a request that would go ahead if nobody were waiting. It is yet to take taken_bytes. */
static room_answer apply_rule(room *r, room_queue *q, room_request *request, const room_need *need,
                              size_t taken_bytes) {
    const room_client *client = request->client;
    const uint64_t now_ms = uv_now(r->devices->loop);
    if (q->reservation.client)
        end_reservation_if_stalled(r, q, now_ms);
    const bool keeps_full = client->refused_round == q->round && need->size_bytes >= client->refused_bytes;
    const bool is_next_draft =
        q->reservation.client == client->id && !q->reservation.waiter && !need->has_timeout && !need->is_result;
    if (!keeps_full && !is_next_draft && !need->has_timeout &&
        (need->is_result || need->size_bytes < LEAST_PAUSED_BYTES))
        return ROOM_GO;
    room_request *oldest = list_is_empty(&q->requests) ? NULL : container_of(q->requests.next, room_request, link);
    if (oldest == request)
        oldest = NULL;
    if (oldest && !q->reservation.client && oldest->overtaken_bytes >= oldest->needed_bytes && now_ms >= q->rest_end_ms)
        begin_reservation(r, q, oldest->client->id, oldest, oldest->needed_bytes);

    room_answer answer = ROOM_GO;
    if (is_next_draft) {
        q->reservation.progress_ms = now_ms;
        q->reservation.kept_bytes -=
            need->size_bytes < q->reservation.kept_bytes ? need->size_bytes : q->reservation.kept_bytes;
        if (q->reservation.kept_bytes == 0)
            end_reservation(r, q);
    } else if (q->reservation.client && q->reservation.waiter != request &&
               !fits(q->device, taken_bytes + q->reservation.kept_bytes)) {
        answer = hold_back(r, q, request, need, keeps_full);
    }
    if (oldest && answer == ROOM_GO)
        oldest->overtaken_bytes += need->size_bytes;
    return answer;
}

room_answer room_ask(room *r, room_request *request, room_need need, td_status *st) {
    device *d = need.device;
    room_queue *q = find_queue(r, d);
    if (!need.has_timeout && !is_in_use(q))
        return ROOM_GO;
    size_t needed_bytes = need.is_result ? 0 : device_charge(d, need.size_bytes) + need.spare_bytes;
    if (request->queue == q && needed_bytes < request->least_needed_bytes)
        needed_bytes = request->least_needed_bytes;
    if (needed_bytes > d->limit_bytes)
        return ROOM_GO;
    room_reclaim(r, d, needed_bytes);
    room_answer answer = ROOM_GO;
    if (!fits(d, needed_bytes)) {
        if (!need.has_timeout)
            return ROOM_GO;
        answer = ROOM_WAIT;
        device_say_full(d, need.size_bytes, need.spare_bytes, st);
    } else if (is_in_use(q) && !need.adds_to_sum &&
               (answer = apply_rule(r, q, request, &need, needed_bytes)) != ROOM_GO) {
        device_say_full(d, need.size_bytes, need.spare_bytes, st);
        td_status_set(st, st->code, "%s, and %s is kept for a writer that has waited longer", st->message,
                      TD_SIZE_TEXT(q->reservation.kept_bytes));
    }
    if (answer == ROOM_WAIT)
        join_queue(r, request, d, needed_bytes);
    return answer;
}

/* Nothing says how much must be freed before the pages suffice, so a reservation keeps all that is. */
void room_await_pages(room *r, room_request *request, device *d) { join_queue(r, request, d, d->limit_bytes); }

void room_keep_for_bundle(room *r, room_request *request, size_t rest_bytes) {
    room_queue *q = request->queue;
    if (q && rest_bytes && (!q->reservation.client || q->reservation.waiter == request))
        begin_reservation(r, q, request->client->id, NULL, rest_bytes);
}

void room_leave(room *r, room_request *request, const device *full, size_t size_bytes) {
    const room_queue *q = full ? find_queue(r, full) : NULL;
    if (q) {
        request->client->refused_round = q->round;
        request->client->refused_bytes = size_bytes;
    }
    leave_queue(r, request);
}
