#include "daemon/server/heartbeat.h"

#include "daemon/base/supervisor.h"
#include "proto/text.h"

#include <inttypes.h>
#include <string.h>

enum { STATUS_INTERVAL_MS = 2000, BEATS_PER_WATCHDOG = 4 };

static const char *plural(size_t n) { return n == 1 ? "" : "s"; }

/* Returns whether the status has changed. */
static bool update_status(heartbeat *h) {
    const service *owner = h->server->service;
    const device *host = owner->devices.host;
    const size_t n_names = table_count(&owner->registry.names.entries), n_connections = h->server->n_connections;
    char status[sizeof h->status];
    snprintf(status, sizeof status, "%zu name%s, %zu connection%s, %s of %s in use%s%s", n_names, plural(n_names),
             n_connections, plural(n_connections), TD_SIZE_TEXT(host->in_use_bytes), TD_SIZE_TEXT(host->limit_bytes),
             *h->note ? "; " : "", h->note);
    const bool changed = strcmp(status, h->status) != 0;
    snprintf(h->status, sizeof h->status, "%s", status);
    return changed;
}

static void beat(uv_timer_t *timer) {
    heartbeat *h = container_of(timer, heartbeat, timer);
    if (supervisor_watchdog_ms())
        supervisor_notify("WATCHDOG=1");
    if (update_status(h))
        supervisor_notify("STATUS=%s", h->status);
}

static void say_ready(heartbeat *h) {
    update_status(h);
    supervisor_notify("READY=1\nSTATUS=%s", h->status);
}

void heartbeat_start(heartbeat *h, const server *s) {
    *h = (heartbeat){.server = s};
    uv_timer_init(s->service->devices.loop, &h->timer);
    if (!supervisor_is_listening())
        return;
    const uint64_t beat_ms = (supervisor_watchdog_ms() + BEATS_PER_WATCHDOG - 1) / BEATS_PER_WATCHDOG;
    const uint64_t interval_ms = beat_ms && beat_ms < STATUS_INTERVAL_MS ? beat_ms : STATUS_INTERVAL_MS;
    uv_timer_start(&h->timer, beat, interval_ms, interval_ms);
    say_ready(h);
}

/* Type=notify-reload wants the time, which libuv reads from the same clock. */
void heartbeat_begin_reload(void) { supervisor_notify("RELOADING=1\nMONOTONIC_USEC=%" PRIu64, uv_hrtime() / 1000); }

void heartbeat_end_reload(heartbeat *h, const char *note) {
    snprintf(h->note, sizeof h->note, "%s", note);
    say_ready(h);
}

void heartbeat_stop(heartbeat *h) {
    supervisor_notify("STOPPING=1\nSTATUS=");
    uv_close((uv_handle_t *)&h->timer, NULL);
}
