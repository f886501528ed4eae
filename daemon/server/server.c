#include "daemon/server/server.h"

#include "daemon/base/machine.h"
#include "daemon/device/host/host.h"
#include "daemon/server/connection.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

enum { ACCEPTS_PER_TURN = 64, ACCEPT_PAUSE_MS = 100 };
/* A busy loop watches a silent ring for this long, so that idle clients cost it nothing. */
enum { WATCH_NS = 1000000 };

/* Every request that has changed anything has been answered by now, and a last frame tells each client so. What the
 * connections hold stays in the journal. */
static void end_connections(server *s) {
    td_status why;
    td_status_set(&why, TD_UNAVAILABLE, "the daemon is shutting down");
    list_for_each(node, &s->connections) {
        connection_end(node, &why);
    }
    chores_finish(); /* The journal must get all that has been acknowledged or let go of. */
    journal_pause(true);
}

static bool look_at_rings(void *context) {
    server *s = context;
    list_for_each(node, &s->watched) {
        connection_look(node);
    }
    return !list_is_empty(&s->due);
}

/* An idle client's release, or its death, must not be overtaken by the request that another client sends after hearing
 * of it. So if a socket has news, the rings wait for the loop's next pass, which finds them again. */
static void give_way_to_sockets(server *s) {
    struct pollfd loop = {.fd = uv_backend_fd(s->service->devices.loop), .events = POLLIN};
    if (s->n_connections > 1 && poll(&loop, 1, 0) > 0)
        while (list_pop(&s->due)) {
        }
}

static void look_for_requests(server *s) {
    if (!s->spinning || !list_is_empty(&s->due))
        look_at_rings(s);
    else if (td_spin_look(&s->spin, list_is_empty(&s->watched) ? NULL : look_at_rings, s))
        give_way_to_sockets(s);
    if (s->spinning && !(list_is_empty(&s->due) && td_spin_may_go_on(&s->spin))) {
        td_spin_end(&s->spin);
        s->spinning = false;
    }
}

/* A client that has just been served often has another request on its way. Workers need the core more. */
static void rest(server *s, bool has_served, uint64_t now_ns) {
    if (has_served && !host_is_working(s->service->devices.host))
        s->spinning = td_spin_begin(&s->spin, (int64_t)now_ns);
    if (s->spinning)
        return;
    list_for_each(node, &s->watched) {
        connection_unwatch(node, UINT64_MAX);
    }
    if (list_is_empty(&s->due))
        uv_idle_stop(&s->no_sleep);
}

static void take_turns(uv_check_t *check) {
    server *s = container_of(check, server, turns);
    look_for_requests(s);
    const bool serves = !list_is_empty(&s->due);
    s->trimmer.is_busy |= serves;
    if (serves && td_spin_is_discouraged(&s->spin))
        td_spin_note_message(&s->spin, (int64_t)uv_hrtime());
    list batch;
    list_init(&batch);
    list_splice(&batch, &s->due);
    s->serves_one = batch.next == batch.prev;
    for (list *node; (node = list_pop(&batch));)
        connection_take_turn(node);
    if (s->on_stopped && service_drain(s->service))
        end_connections(s);
    const uint64_t now_ns = uv_hrtime();
    if (!list_is_empty(&s->watched))
        connection_unwatch(s->watched.next, now_ns - WATCH_NS);
    if (list_is_empty(&s->due))
        rest(s, serves, now_ns);

    if (s->on_stopped && list_is_empty(&s->connections) && !devices_are_searching(&s->service->devices)) {
        uv_close((uv_handle_t *)&s->turns, NULL);
        uv_close((uv_handle_t *)&s->no_sleep, NULL);
        uv_close((uv_handle_t *)&s->trimmer.watch, NULL);
        uv_close((uv_handle_t *)&s->trimmer.timer, NULL);
        s->on_stopped(s);
    }
}

static void accept_some(uv_poll_t *poll, int status, int events);

static void resume_accepting(uv_timer_t *timer) {
    uv_poll_start(&container_of(timer, server, accept_pause)->accepting, UV_READABLE, accept_some);
}

static void accept_some(uv_poll_t *poll, int status, int events) {
    (void)status;
    (void)events;
    server *s = container_of(poll, server, accepting);
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        const int fd = accept4(s->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            connection_accept(s, fd);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != EINTR && errno != ECONNABORTED) {
            /* The socket stays readable, so trying again at once would spin. */
            log_warning("cannot accept a connection: %s", strerror(errno));
            uv_poll_stop(poll);
            uv_timer_start(&s->accept_pause, resume_accepting, ACCEPT_PAUSE_MS, 0);
            return;
        }
    }
}

static void set_max_connections(server *s) {
    /* A connection may also need a descriptor for its uploads, and one on its way to the client. */
    const size_t n_descriptors = machine_raise_descriptor_limit(), n_spare = n_descriptors < 256 ? 16 : 64;
    s->max_connections = n_descriptors > n_spare ? (n_descriptors - n_spare) / 3 : 1;
    if (s->max_connections > s->service->config->max_connections)
        s->max_connections = s->service->config->max_connections;
}

static gid_t socket_group(const config *c) { return c->socket_group.n ? c->socket_group.ids[0] : (gid_t)-1; }

static void warn_of_socket_settings(const server *s) {
    static const char *const keys[][2] = {
        {"socket", "ListenStream"}, {"socket-mode", "SocketMode"}, {"socket-group", "SocketGroup"}};
    for (size_t i = 0; s->listener.adopted && i < sizeof keys / sizeof *keys; i++)
        if (config_is_given(s->service->config, keys[i][0]))
            log_warning("%s has no effect on the service manager's socket; set %s= in its unit", keys[i][0],
                        keys[i][1]);
}

td_code server_prepare_reload(server *s, const config *next, td_status *st) {
    const config *now = s->service->config;
    if (s->listener.adopted || (next->socket_mode == now->socket_mode && socket_group(next) == socket_group(now)))
        return TD_OK;
    return listener_set_access(&s->listener, (mode_t)next->socket_mode, socket_group(next), st);
}

void server_reload(server *s) {
    set_max_connections(s);
    list_for_each(node, &s->service->sessions) {
        session *client = container_of(node, session, service_link);
        const bool read_only = peer_is_read_only(&client->peer, s->service->config);
        if (read_only != client->peer.read_only)
            log_debug("%s may now %s", client->title, read_only ? "only read" : "write");
        session_set_read_only(client, read_only);
    }
    warn_of_socket_settings(s);
}

td_code server_start(server *s, service *owner, int passed_socket, td_status *st) {
    *s = (server){.service = owner};
    list_init(&s->connections);
    list_init(&s->due);
    list_init(&s->watched);
    set_max_connections(s);
    const config *c = owner->config;
    if (passed_socket >= 0)
        TD_TRY(listener_adopt(&s->listener, passed_socket, st));
    else
        TD_TRY(listener_open(&s->listener, *c->socket ? c->socket : NULL, (mode_t)c->socket_mode, socket_group(c), st));
    warn_of_socket_settings(s);
    uv_loop_t *loop = owner->devices.loop;
    const int error = uv_poll_init(loop, &s->accepting, s->listener.fd);
    if (error) {
        listener_close(&s->listener);
        return td_fail(st, TD_UNAVAILABLE, "cannot watch the socket: %s", uv_strerror(error));
    }
    uv_poll_start(&s->accepting, UV_READABLE, accept_some);
    uv_timer_init(loop, &s->accept_pause);
    uv_idle_init(loop, &s->no_sleep);
    uv_check_init(loop, &s->turns);
    uv_check_start(&s->turns, take_turns);
    trimmer_start(&s->trimmer, loop);
    return TD_OK;
}

void server_stop(server *s, void (*on_stopped)(server *s)) {
    s->on_stopped = on_stopped;
    uv_close((uv_handle_t *)&s->accepting, NULL);
    uv_close((uv_handle_t *)&s->accept_pause, NULL);
    listener_close(&s->listener);
    service_drain(s->service);
    server_stay_awake(s);
}
