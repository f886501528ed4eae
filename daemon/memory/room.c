#include "daemon/memory/room.h"

#include "daemon/session/call.h"

/* A release that frees nothing can still let a sum be made in place, and only looking again finds that out. */
enum { TICK_MS = 50 };

void room_init(room *r, uv_loop_t *loop) {
    *r = (room){0};
    list_init(&r->waiters);
    uv_prepare_init(loop, &r->watch);
    uv_timer_init(loop, &r->tick);
}

void room_close(room *r) {
    uv_close((uv_handle_t *)&r->watch, NULL);
    uv_close((uv_handle_t *)&r->tick, NULL);
}

/* Whether anything has been allocated, freed or promised since the last look. */
static bool has_changed(room *r) {
    const devices *set = &container_of(r, service, room)->devices;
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

td_code room_wait(call *c, const td_status *st) {
    room *r = &c->service->room;
    if (!uv_is_active((uv_handle_t *)&r->tick)) {
        has_changed(r);
        uv_prepare_start(&r->watch, before_poll);
        uv_timer_start(&r->tick, on_tick, TICK_MS, 0);
    }
    return call_wait(c, &r->waiters, st);
}

td_code room_await(call *c, device *d, size_t size_bytes, size_t spare_bytes, td_status *st) {
    const size_t needed_bytes = device_charge(d, size_bytes) + spare_bytes;
    if (!arg_has(&c->op, "timeout_ms") || needed_bytes > d->limit_bytes)
        return TD_OK;
    if (d->in_use_bytes + needed_bytes > d->limit_bytes)
        prefetch_revoke(&c->service->prefetched);
    if (d->in_use_bytes + needed_bytes <= d->limit_bytes)
        return TD_OK;
    device_say_full(d, size_bytes, spare_bytes, st);
    c->plan.full = d;
    return room_wait(c, st);
}
