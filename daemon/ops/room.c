#include "daemon/ops/room.h"

#include "daemon/ops/call/call.h"
#include "daemon/registry/census.h"

#include <stdio.h>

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
    if (!call_has(c, "timeout_ms") || needed_bytes > d->limit_bytes)
        return TD_OK;
    if (d->in_use_bytes + needed_bytes > d->limit_bytes)
        grants_revoke(&c->service->grants);
    if (d->in_use_bytes + needed_bytes <= d->limit_bytes)
        return TD_OK;
    device_say_full(d, size_bytes, spare_bytes, st);
    c->plan.full = d;
    return room_wait(c, st);
}

/* ---- Holders ---- */

enum { N_HOLDERS = 3, HOLDER_BYTES = 88 };

typedef struct {
    size_t bytes;
    char who[HOLDER_BYTES];
} holder;

/* Where to say who it is, if it is among the largest so far. */
static char *rank(holder largest[N_HOLDERS], size_t bytes) {
    if (bytes <= largest[N_HOLDERS - 1].bytes)
        return NULL;
    size_t place = N_HOLDERS - 1;
    for (; place > 0 && largest[place - 1].bytes < bytes; place--)
        largest[place] = largest[place - 1];
    largest[place].bytes = bytes;
    return largest[place].who;
}

static void find_largest(holder largest[N_HOLDERS], const service *s, const device *d) {
    const census count = census_start(d);
    char *who;
    table_for_each(entry, &s->registry.names.entries) {
        const name_entry *e = container_of(entry, name_entry, entry);
        if ((who = rank(largest, census_count(&count, e->object))))
            snprintf(who, HOLDER_BYTES, "'%s'", td_text_escape((char[80]){0}, 80, e->name.bytes, e->name.length));
    }
    list_for_each(node, &s->sessions) {
        const session *client = container_of(node, session, service_link);
        size_t bytes = 0;
        table_for_each(entry, &client->handles) {
            const object *o = container_of(entry, handle, entry)->object;
            bytes += o ? census_count(&count, o) : 0;
        }
        if ((who = rank(largest, bytes)))
            snprintf(who, HOLDER_BYTES, "%s", client->title);
    }
    size_t in_transit = 0;
    table_for_each(entry, &s->registry.tickets.entries) {
        in_transit += census_count(&count, container_of(entry, name_entry, entry)->object);
    }
    if ((who = rank(largest, in_transit)))
        snprintf(who, HOLDER_BYTES, "pickles that have not been loaded");
    if (d == s->devices.host && (who = rank(largest, host_get_statistics(s->devices.host).leased_bytes)))
        snprintf(who, HOLDER_BYTES, "views in closed clients and forked children");
}

static void take_census(room *r, const service *s, const device *d) {
    /* A census walks the whole store. Clients that retry on a large one must not keep the loop at it. */
    enum { SLOW_NS = 1000000, REST_FACTOR = 20 };
    const uint64_t start = uv_hrtime();
    if (r->counted == d && start < r->fresh_until_ns)
        return;
    holder largest[N_HOLDERS] = {0};
    find_largest(largest, s, d);
    size_t length = 0;
    r->holders[0] = '\0';
    for (size_t i = 0; i < N_HOLDERS && largest[i].bytes && length < sizeof r->holders; i++)
        length += (size_t)snprintf(r->holders + length, sizeof r->holders - length, "%s%s (%s)",
                                   i ? ", " : "; largest holders: ", largest[i].who, TD_SIZE_TEXT(largest[i].bytes));
    const uint64_t took = uv_hrtime() - start;
    r->counted = d;
    r->fresh_until_ns = took > SLOW_NS ? start + REST_FACTOR * took : 0;
}

void room_name_holders(service *s, const device *d, td_status *st) {
    take_census(&s->room, s, d);
    td_status_set(st, st->code, "%s%s", st->message, s->room.holders);
}
