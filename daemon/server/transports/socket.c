#include "daemon/server/transports/socket.h"

#include "daemon/base/bookkeeping.h"
#include "daemon/session/scheduler.h"
#include "daemon/verbs/verbs.h"
#include "proto/protocol.h"

#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    READ_BYTES = 64 << 10,
    /* Past this much unsent, a client's requests wait until it reads. */
    BACKLOG_BYTES = 256 << 10,
    /* A turn ends after this many requests, or this long: inline jobs can make each take tens of microseconds. */
    REQUESTS_PER_TURN = 128,
    TURN_NS = 500000,
    /* With nobody else to serve, replies leave this many at a time, so that the client works on them meanwhile. */
    EARLY_REPLIES = 16,
    /* Unread descriptors count against the daemon's own limit, whichever client they are for. */
    MAX_UNREAD_DESCRIPTORS = 64,
};

typedef struct {
    session session;
    server *server;
    list link, due_link;
    uv_poll_t poll;
    int fd;     /* -1 once the connection has ended. */
    int events; /* What the poll waits for. */
    bool readable, in_turn, wants_pid;
    bool at_end; /* The client has sent all it will. */
    bool broken; /* The client can no longer be answered. */
    bool session_gone, poll_closed;
    td_stream in, out;
    size_t charged_bytes; /* How much of `out` counts as bookkeeping. */

    /* No request starts while a descriptor is unsent, so there is at most one. */
    int descriptor;
    size_t bytes_before_descriptor;
    size_t n_maybe_unread;
} connection;

static connection *connection_of(session *s) { return container_of(s, connection, session); }
static void schedule(session *s) { server_schedule(connection_of(s)->server, &connection_of(s)->due_link); }

/* ---- Sending ---- */

static void queue_reply(session *s, const Tensord__Reply *reply, int descriptor) {
    connection *c = connection_of(s);
    if (descriptor >= 0) {
        c->descriptor = descriptor;
        c->bytes_before_descriptor = td_stream_length(&c->out);
        c->n_maybe_unread++;
    }
    td_status st;
    if (!c->broken && td_frame_append(&c->out, &reply->base, &st) != TD_OK) {
        log_warning("cannot answer %s: %s", s->title, st.message);
        c->broken = true;
    }
    if (!c->in_turn)
        schedule(s);
}

static td_code check_room_for_descriptor(session *s, td_status *st) {
    connection *c = connection_of(s);
    int unread_bytes;
    if (ioctl(c->fd, SIOCOUTQ, &unread_bytes) == 0 && unread_bytes == 0)
        c->n_maybe_unread = 0;
    if (c->n_maybe_unread == MAX_UNREAD_DESCRIPTORS)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "a connection may have %d descriptors unread; read the replies first",
                       MAX_UNREAD_DESCRIPTORS);
    return TD_OK;
}

static ssize_t send_with_descriptor(const connection *c) {
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {.header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &c->descriptor, sizeof c->descriptor);
    struct iovec bytes = {c->out.data + c->out.start, td_stream_length(&c->out)};
    const struct msghdr message = {
        .msg_iov = &bytes, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    return sendmsg(c->fd, &message, MSG_NOSIGNAL);
}

static void flush(connection *c) {
    while (!c->broken && td_stream_length(&c->out)) {
        const bool passes = c->descriptor >= 0 && c->bytes_before_descriptor == 0;
        const size_t length = c->descriptor >= 0 ? c->bytes_before_descriptor : td_stream_length(&c->out);
        const ssize_t n =
            passes ? send_with_descriptor(c) : send(c->fd, c->out.data + c->out.start, length, MSG_NOSIGNAL);
        if (n < 0) {
            c->broken = errno != EAGAIN && errno != EINTR;
            if (c->broken && errno != EPIPE && errno != ECONNRESET)
                log_warning("cannot answer %s: %s", c->session.title, strerror(errno));
            return;
        }
        td_stream_consume(&c->out, (size_t)n);
        if (passes) {
            close(c->descriptor);
            c->descriptor = -1;
        } else if (c->descriptor >= 0) {
            c->bytes_before_descriptor -= (size_t)n;
        }
    }
}

static bool is_backlogged(session *s) {
    const connection *c = connection_of(s);
    return c->descriptor >= 0 || td_stream_length(&c->out) > BACKLOG_BYTES;
}

/* Short replies cannot make the stream grow this far, since they stop at the backlog. */
static void charge_unsent(connection *c) {
    const size_t size_bytes = c->out.capacity > 2 * TD_MAX_FRAME_BYTES ? c->out.capacity : 0;
    bookkeeping.unsent_bytes += size_bytes - c->charged_bytes;
    c->charged_bytes = size_bytes;
}

static void append_last_reply(td_stream *out, td_status *why) {
    Tensord__Reply reply = TENSORD__REPLY__INIT;
    reply.code = why->code;
    reply.message = why->message;
    td_frame_append(out, &reply.base, NULL);
}

/* Hears a client that there is no room for. If it has come only to give up its handles, that still takes effect. */
static void hear_out(server *s, int fd, session_peer peer) {
    if (!detached_include(&s->service->detached, peer.pid))
        return;
    /* The bytes follow the connection at once. A client that sends none may hold the loop only once a second. */
    enum { TIMEOUT_MS = 5, REST_NS = 1000000000 };
    const uint64_t now_ns = uv_hrtime();
    const bool may_wait = now_ns >= s->no_waiting_until_ns;
    if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, may_wait ? TIMEOUT_MS : 0) < 1) {
        s->no_waiting_until_ns = may_wait ? now_ns + REST_NS : s->no_waiting_until_ns;
        return;
    }
    uint8_t bytes[1024];
    const ssize_t n = recv(fd, bytes, sizeof bytes, 0);
    td_stream frames = {.data = bytes, .end = n > 0 ? (size_t)n : 0, .capacity = sizeof bytes};
    scheduler_take_acknowledgements(&(session){.service = s->service, .peer = peer}, &frames);
}

void connection_refuse(int fd, td_status *why) {
    td_stream out = {0};
    append_last_reply(&out, why);
    send(fd, out.data, td_stream_length(&out), MSG_NOSIGNAL);
    td_stream_deinit(&out);
    close(fd);
}

/* ---- Receiving ---- */

static bool wants_bytes(const connection *c) {
    return !c->at_end && (td_stream_length(&c->in) < TD_PREVIEW_BYTES || !td_frame_is_ready(&c->in));
}

/* A socket pair's peer is the daemon that made it, so a forked child is known by the credentials of its first bytes.
 * The control buffer has room only for those. */
static ssize_t receive_with_pid(connection *c, struct iovec *into) {
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(struct ucred))];
    } control;
    struct msghdr message = {
        .msg_iov = into, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    const ssize_t n = recvmsg(c->fd, &message, 0);
    if (n > 0 && CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_CREDENTIALS) {
        memcpy(&c->session.peer.pid, CMSG_DATA(&control.header) + offsetof(struct ucred, pid), sizeof(pid_t));
        c->wants_pid = setsockopt(c->fd, SOL_SOCKET, SO_PASSCRED, &(int){0}, sizeof(int)) < 0;
    }
    return n;
}

/* Returns whether anything came. With no control buffer, the kernel closes any descriptors that a client sends. */
static bool receive(connection *c) {
    if (!td_stream_reserve(&c->in, READ_BYTES)) {
        log_warning("out of memory for the requests of %s", c->session.title);
        c->broken = true;
        return false;
    }
    struct iovec into = {c->in.data + c->in.end, c->in.capacity - c->in.end};
    const ssize_t n = c->wants_pid ? receive_with_pid(c, &into) : recv(c->fd, into.iov_base, into.iov_len, 0);
    if (n > 0)
        c->in.end += (size_t)n;
    c->at_end = n == 0 || (n < 0 && errno != EAGAIN && errno != EINTR);
    return n > 0;
}

static void on_events(uv_poll_t *poll, int status, int events) {
    connection *c = container_of(poll, connection, poll);
    /* The client has closed with replies unread, and libuv has stopped the handle. */
    c->broken |= status < 0;
    c->readable |= (events & UV_READABLE) != 0;
    schedule(&c->session);
}

/* ---- Ending ---- */

static void on_poll_closed(uv_handle_t *poll) {
    connection *c = container_of((uv_poll_t *)poll, connection, poll);
    c->poll_closed = true;
    schedule(&c->session);
}

/* A client that has acknowledged an item has it, so the item must not go back, however the connection ends. */
static void take_last_acknowledgements(connection *c) {
    shutdown(c->fd, SHUT_RD);
    do
        scheduler_take_acknowledgements(&c->session, &c->in);
    while (c->session.unacknowledged.first && !td_frame_is_ready(&c->in) && receive(c));
}

static void end(connection *c) {
    take_last_acknowledgements(c);
    scheduler_close_session(&c->session);
    uv_close((uv_handle_t *)&c->poll, on_poll_closed);
    close(c->fd);
    c->fd = -1;
    if (c->descriptor >= 0)
        close(c->descriptor);
    td_stream_deinit(&c->in);
    td_stream_deinit(&c->out);
    log_debug("%s has gone", c->session.title);
}

static void end_session(connection *c) {
    scheduler_end_session(&c->session);
    c->session_gone = true;
    c->server->n_connections--;
}

void connection_end(list *link, td_status *why) {
    connection *c = container_of(link, connection, link);
    if (c->fd < 0)
        return;
    struct pollfd peer = {.fd = c->fd};
    const bool has_gone = poll(&peer, 1, 0) > 0 && peer.revents & POLLHUP;
    append_last_reply(&c->out, why);
    flush(c);
    end(c);
    /* A stop leaves handles in the journal for their clients to resume, which this client never will. */
    if (has_gone && !c->session.active)
        end_session(c);
}

/* ---- Turns ---- */

static td_code take_requests(connection *c, td_status *st) {
    c->session.now_ns = uv_hrtime();
    const uint64_t deadline = c->session.now_ns + TURN_NS;
    for (int i = 0; i < REQUESTS_PER_TURN && c->session.now_ns < deadline; i++) {
        if (is_backlogged(&c->session) || (c->server->serves_one && i > 0 && i % EARLY_REPLIES == 0))
            flush(c);
        if (c->broken || is_backlogged(&c->session) || !scheduler_can_take(&c->session, &c->in))
            break;
        TD_TRY(scheduler_take(&c->session, &c->in, st));
    }
    return TD_OK;
}

static void serve(connection *c) {
    /* A read that fills the buffer may have left a retraction in the socket. */
    while (c->readable && wants_bytes(c) && receive(c) && c->in.end == c->in.capacity) {
    }
    c->readable = false;
    scheduler_preview(&c->session, &c->in);
    td_status st;
    if (take_requests(c, &st) != TD_OK) {
        log_warning("ended the connection of %s: %s", c->session.title, st.message);
        connection_end(&c->link, &st);
        return;
    }
    flush(c);
    const bool has_work = scheduler_can_take(&c->session, &c->in);
    const bool unsent = td_stream_length(&c->out) > 0;
    if (c->broken || (c->at_end && !has_work && !unsent && !c->session.active)) {
        end(c);
        return;
    }
    if (has_work && !is_backlogged(&c->session))
        schedule(&c->session);
    const int events = (wants_bytes(c) ? UV_READABLE : 0) | (unsent ? UV_WRITABLE : 0);
    if (events != c->events)
        uv_poll_start(&c->poll, c->events = events, on_events);
}

void connection_take_turn(list *due_link) {
    connection *c = container_of(due_link, connection, due_link);
    c->in_turn = true;
    scheduler_continue(&c->session);
    if (c->fd >= 0)
        serve(c);
    c->in_turn = false;
    charge_unsent(c);
    if (c->fd >= 0 || c->session.active)
        return;
    /* What the client held goes at once, so that the next request of another client finds it gone. */
    if (!c->session_gone)
        end_session(c);
    if (c->poll_closed) {
        list_remove(&c->link);
        list_remove(&c->due_link);
        peer_release(&c->session.peer);
        free(c);
    }
}

static td_code open_child(session **out, int *descriptor, session *parent, td_status *st) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "the daemon cannot make a connection: %s", strerror(errno));
    *descriptor = ends[1];
    const td_code code = connection_open(out, connection_of(parent)->server, ends[0], parent->peer, st);
    if (code == TD_OK)
        connection_of(*out)->wants_pid = setsockopt(ends[0], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) == 0;
    else
        close(ends[0]);
    return code;
}

td_code connection_open(session **out, server *s, int fd, session_peer peer, td_status *st) {
    static const transport_methods transport = {schedule, queue_reply, is_backlogged, check_room_for_descriptor,
                                                open_child};
    if (s->n_connections >= s->max_connections)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "the daemon has its limit of %zu connections (%s)",
                       s->max_connections,
                       s->max_connections < s->service->config->max_connections ? "set by its limit on descriptors"
                                                                                : "--max-connections");
    connection *c = malloc(sizeof *c);
    if (!c)
        return td_fail_memory(st, "a connection");
    *c = (connection){.server = s, .fd = fd, .events = UV_READABLE, .descriptor = -1};
    const int error = uv_poll_init(s->service->devices.loop, &c->poll, fd);
    if (error) {
        free(c);
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "cannot watch a connection: %s", uv_strerror(error));
    }
    session_init(&c->session, s->service, &transport, verb_table, peer);
    if (peer.groups)
        peer.groups->refs++;
    list_init(&c->due_link);
    list_append(&s->connections, &c->link);
    s->n_connections++;
    uv_poll_start(&c->poll, c->events, on_events);
    *out = &c->session;
    return TD_OK;
}

void connection_accept(server *s, int fd) {
    td_status st;
    session_peer peer = {0};
    const bool is_known = peer_identify(&peer, s->service->config, fd, &st) == TD_OK;
    if (!is_known || connection_open(&(session *){0}, s, fd, peer, &st) != TD_OK) {
        if (is_known)
            hear_out(s, fd, peer);
        log_warning("refused a connection: %s", st.message);
        connection_refuse(fd, &st);
    }
    peer_release(&peer);
}
