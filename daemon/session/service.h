/* What all connections share. */
#ifndef DAEMON_SESSION_SERVICE_H
#define DAEMON_SESSION_SERVICE_H

#include "daemon/memory/room.h"
#include "daemon/registry/registry.h"
#include "daemon/session/trees.h"

typedef struct service {
    const config *config;
    devices devices;
    registry registry;
    room room;
    list sessions;
    detached_sessions detached;
    trees trees;
    bool draining; /* No request may start. */
    size_t n_names_recovered;
    uint64_t epoch;
    uint64_t last_session, n_requests, buffers_forwarded;
} service;

/* After a failure too, the loop must run before the storage goes. */
td_code service_init(service *s, uv_loop_t *loop, const config *c, td_status *st);
/* Lets no more requests start, and says whether all that had started to work have ended. */
bool service_drain(service *s);
/* No session or search for devices is left. The loop must run again before the storage goes. */
void service_close(service *s);

#endif
