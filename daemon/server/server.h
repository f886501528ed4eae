/* Accepts connections, and gives those that have something to do a turn each. */
#ifndef DAEMON_SERVER_SERVER_H
#define DAEMON_SERVER_SERVER_H

#include "daemon/server/listener.h"
#include "daemon/session/session.h"
#include "proto/spin.h"

typedef struct {
    bool is_busy; /* The server sets this whenever it serves. */
    uv_prepare_t watch;
    uv_timer_t timer;
    size_t last_bytes;        /* The bookkeeping at the last look. */
    size_t period_peak_bytes; /* Its peak in the timer's period. */
    size_t peak_bytes;        /* Its peak since the last trim. */
    uint64_t rest_until_ns;
    uintptr_t heap_start;
} trimmer;

typedef struct server {
    service *service;
    listener listener;
    uv_poll_t accepting;
    uv_timer_t accept_pause;
    uv_check_t turns;   /* Runs after each poll, so that one turn answers all that a connection has sent. */
    uv_idle_t no_sleep; /* Keeps the poll from blocking, while a connection is due and during a spin. */
    trimmer trimmer;
    uint64_t no_waiting_until_ns; /* Until then, no refused connection's bytes are waited for. */
    td_spin spin;
    bool serves_one; /* Only one connection has a turn in this pass of the loop. */
    bool spinning;
    list connections, due;
    list watched; /* The connections whose rings ring no bell, so the loop looks at them. The least recent is first. */
    size_t n_connections, max_connections, n_rings;
    void (*on_stopped)(struct server *s);
} server;

/* Takes passed_socket, or makes a socket of its own if that is -1. */
td_code server_start(server *s, service *owner, int passed_socket, td_status *st);
/* Gives the socket the mode and group of settings that are about to replace the service's. */
td_code server_prepare_reload(server *s, const config *next, td_status *st);
/* The service's settings have changed. Connections past a new limit stay. */
void server_reload(server *s);
/* Removes the server's own socket and ends every connection. Calls on_stopped once their work has ended and the service
 * is free to close. The loop must run again before the storage goes. */
void server_stop(server *s, void (*on_stopped)(server *s));

static inline void server_do_nothing(uv_idle_t *idle) { (void)idle; }
static inline void server_stay_awake(server *s) { uv_idle_start(&s->no_sleep, server_do_nothing); }

/* Gives a connection a turn in the loop's next pass. The node is on no list, or already due. */
static inline void server_schedule(server *s, list *due_link) {
    if (list_is_empty(due_link))
        list_append(&s->due, due_link);
    server_stay_awake(s);
}

/* ---- In peers.c ---- */

/* *out starts as zeros. The caller releases it, after a failure too. */
td_code peer_identify(session_peer *out, const config *rules, int fd, td_status *st);
bool peer_is_read_only(const session_peer *peer, const config *rules);
void peer_release(const session_peer *peer);

/* ---- In trimmer.c ---- */

void trimmer_start(trimmer *t, uv_loop_t *loop);

#endif
