#include "client/lib/session/pump.h"

#include "client/lib/base/deadline.h"
#include "client/lib/session/resend.h"
#include "client/lib/session/session.h"
#include "client/lib/state/mapping.h"
#include "client/lib/state/request.h"
#include "proto/text.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <stdalign.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    RECEIVE_BYTES = 64 << 10,
    /* A pipeline is sent unasked, so that the daemon works while it is being built: after this many frames, each time
     * that their number has doubled, and whenever there are this many bytes. */
    FIRST_BATCH = 16,
    BATCH_BYTES = 16 << 10,
    MAX_UNPACKED_REPLY_BYTES = 128 << 20, /* A frame full of tiny outputs unpacks to many times its size. */
};

void td_connection_notify(td_client *c) {
    pthread_cond_broadcast(&c->changed);
    if (c->polling)
        eventfd_write(c->wake_fd, 1);
}

/* ---- Receiving ---- */

static bool take_descriptor(int *out, td_client *c) {
    if (td_stream_length(&c->descriptors) == 0)
        return false;
    memcpy(out, c->descriptors.data + c->descriptors.start, sizeof *out);
    td_stream_consume(&c->descriptors, sizeof *out);
    return true;
}

/* Callers are promised a td_code and one line of text, whatever is at the other end. */
static void tame_failure(Tensord__Reply *reply) {
    if (reply->code > TD_DATA_LOSS)
        reply->code = TD_UNKNOWN;
    if (*reply->message)
        td_text_blank_unprintable(reply->message);
}

static td_code dispatch(td_client *c, Tensord__Reply *reply, td_status *st) {
    tame_failure(reply);
    if (reply->id == 0) {
        c->farewell = reply->code == TD_OK ? TD_UNKNOWN : (td_code)reply->code;
        return td_fail(st, c->farewell, "%s", reply->message);
    }
    td_request *r = td_pending_find(&c->pending, reply->id);
    const bool greets = reply->id == TD_GREETING_ID && c->session.n_awaited > 0;
    if (!greets && (!r || r->is_held))
        return td_fail(st, TD_INTERNAL, "got a reply to request %" PRIu64 ", which awaits none", reply->id);
    c->urgent |= !TAILQ_EMPTY(&c->resend_queue);
    int fd = -1;
    if (reply->n_descriptors > 1 || (reply->n_descriptors == 1 && !take_descriptor(&fd, c)))
        return td_fail(st, TD_INTERNAL, "a reply lacks its %" PRIu32 " descriptors", reply->n_descriptors);
    const td_code code = greets ? td_session_take_reply(c, reply, st) : td_request_take_reply(r, reply, &fd, st);
    if (fd >= 0)
        close(fd);
    return code;
}

td_code td_reply_take(Tensord__Reply **out, td_stream *frames, td_arena *arena, td_status *st) {
    ProtobufCMessage *message;
    const td_code code = td_frame_take(&message, frames, &tensord__reply__descriptor, arena, st);
    *out = (Tensord__Reply *)message;
    return code;
}

static td_code dispatch_frames(td_client *c, td_status *st) {
    td_code code = TD_OK;
    for (bool more = true; more && code == TD_OK;) {
        alignas(max_align_t) char storage[2048];
        td_arena arena;
        td_arena_init(&arena, storage, sizeof storage, MAX_UNPACKED_REPLY_BYTES);
        Tensord__Reply *reply;
        code = td_reply_take(&reply, &c->in, &arena, st);
        more = reply != NULL;
        if (more)
            code = dispatch(c, reply, st);
        td_arena_deinit(&arena);
    }
    return code;
}

/* One read brings at most one descriptor: the daemon sends them singly, and a read ends with the send that has one. */
static void keep_descriptor(td_client *c, const struct msghdr *message) {
    const struct cmsghdr *header = CMSG_FIRSTHDR(message);
    int fd = -1;
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof fd))
        memcpy(&fd, CMSG_DATA(header), sizeof fd);
    else if (!(message->msg_flags & MSG_CTRUNC))
        return;
    memcpy(c->descriptors.data + c->descriptors.end, &fd, sizeof fd);
    c->descriptors.end += sizeof fd;
}

static td_code read_once(bool *got_bytes, td_client *c, td_status *st) {
    if (!td_stream_reserve(&c->in, RECEIVE_BYTES) || !td_stream_reserve(&c->descriptors, sizeof(int)))
        return td_fail_memory(st, "replies");
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct iovec room = {.iov_base = c->in.data + c->in.end, .iov_len = c->in.capacity - c->in.end};
    struct msghdr message = {
        .msg_iov = &room, .msg_iovlen = 1, .msg_control = control, .msg_controllen = CMSG_LEN(sizeof(int))};
    const ssize_t n = recvmsg(c->fd, &message, MSG_CMSG_CLOEXEC);
    if (n < 0 && errno == EAGAIN)
        return TD_OK;
    if (n <= 0)
        return td_fail(st, TD_UNAVAILABLE, "%s", n == 0 ? "the daemon closed it" : strerror(errno));
    *got_bytes = true;
    c->n_frames_in_a_row = 0;
    c->in.end += (size_t)n;
    keep_descriptor(c, &message);
    return dispatch_frames(c, st);
}

/* Returns whether there may be more to read. */
static bool receive(td_client *c) {
    td_status st;
    bool got_bytes = false;
    if (c->fd >= 0 && !c->dormant && read_once(&got_bytes, c, &st) != TD_OK) {
        td_session_lose(c, &st);
        return false;
    }
    if (got_bytes)
        td_connection_notify(c);
    return got_bytes;
}

void td_connection_receive(td_client *c) {
    while (receive(c)) {
    }
}

static void lose(td_client *c, td_code code, const char *cause) {
    td_status st;
    td_status_set(&st, code, "%s", cause);
    td_session_lose(c, &st);
}

/* ---- Sending ---- */

td_code td_connection_queue(td_client *c, Tensord__Request *request, td_status *st) {
    request->n_release = c->n_releases;
    request->release = c->releases;
    TD_TRY(td_frame_append(&c->out, &request->base, st));
    c->n_releases = 0;
    const size_t n = ++c->n_frames_in_a_row;
    c->urgent |=
        (n >= FIRST_BATCH && (n & (n - 1)) == 0) || td_stream_length(&c->out) - c->refused_bytes >= BATCH_BYTES;
    return TD_OK;
}

/* A frame with no op. Its senders cannot fail, so if it is lost, the next send ends the connection. */
static void queue_notice(td_client *c, Tensord__Request *notice) {
    if (c->fd < 0 || td_connection_queue(c, notice, NULL) == TD_OK)
        return;
    c->n_releases = 0;
    c->starved = c->urgent = true;
}

void td_connection_release(td_client *c, uint64_t handle, bool urgent) {
    c->urgent |= urgent;
    if (c->fd < 0)
        return;
    c->releases[c->n_releases++] = handle;
    if (c->n_releases == TD_MAX_RIDING_RELEASES) {
        queue_notice(c, &(Tensord__Request)TENSORD__REQUEST__INIT);
        c->urgent = true;
    }
}

void td_connection_acknowledge(td_client *c, uint64_t request) {
    Tensord__Request notice = TENSORD__REQUEST__INIT;
    notice.n_acknowledge = 1;
    notice.acknowledge = &request;
    queue_notice(c, &notice);
    c->urgent = true;
}

void td_connection_cancel(td_client *c, uint64_t request) {
    Tensord__Request notice = TENSORD__REQUEST__INIT;
    notice.n_cancel = 1;
    notice.cancel = &request;
    queue_notice(c, &notice);
    c->urgent = true;
}

/* Returns whether the socket took everything. */
static bool write_once(td_client *c) {
    if (c->n_releases)
        queue_notice(c, &(Tensord__Request)TENSORD__REQUEST__INIT);
    if (c->starved) {
        lose(c, TD_RESOURCE_EXHAUSTED, "out of memory for a message");
        return true;
    }
    const size_t length = td_stream_length(&c->out);
    if (length == 0)
        return true;
    const ssize_t n = send(c->fd, c->out.data + c->out.start, length, MSG_NOSIGNAL);
    if (n >= 0) {
        td_stream_consume(&c->out, (size_t)n);
        c->sent_bytes += (size_t)n;
    } else if (errno != EAGAIN) {
        const int error = errno;
        const uint64_t n_connections = c->n_connections;
        /* The daemon's last replies may say why. */
        td_connection_receive(c);
        if (c->n_connections == n_connections)
            lose(c, TD_UNAVAILABLE, strerror(error));
        return true;
    }
    return td_stream_length(&c->out) == 0;
}

static void wake(td_client *c) {
    td_status st;
    if (c->dormant && td_client_wake(c, &st) != TD_OK) {
        c->farewell = st.code;
        td_session_lose(c, &st);
    }
    c->dormant = false;
}

void td_connection_send(td_client *c) {
    wake(c);
    const bool was_refused = c->refused_bytes > 0;
    const uint64_t sent_before = c->sent_bytes;
    for (bool more = true; more && c->fd >= 0;) {
        const uint64_t n_connections = c->n_connections;
        if (!TAILQ_EMPTY(&c->resend_queue))
            td_resend_advance(c);
        /* The daemon stops reading from a client that does not read. */
        more = (!write_once(c) && receive(c)) || c->n_connections != n_connections;
    }
    c->refused_bytes = td_stream_length(&c->out);
    c->urgent = false;
    /* The polling thread must now watch for room too, or a thread may be waiting for these bytes to go. */
    if (was_refused ? c->sent_bytes != sent_before : c->refused_bytes > 0)
        td_connection_notify(c);
}

/* ---- Waiting ---- */

static short events(const td_client *c) { return td_stream_length(&c->out) ? POLLIN | POLLOUT : POLLIN; }

/* Returns 0 or an errno. */
static int spin_and_poll(td_spin *spin, struct pollfd fds[2], int64_t deadline) {
    int64_t now = td_now();
    int n_ready = 0;
    if (now < deadline && td_spin_begin(spin, now)) {
        while (n_ready == 0 && td_spin_may_go_on(spin, now)) {
            sched_yield();
            n_ready = poll(fds, 2, 0);
            now = td_now();
        }
        td_spin_end(spin, now);
    }
    const struct timespec left = td_timespec(deadline == TD_NEVER ? 0 : deadline - now);
    if (n_ready == 0)
        n_ready = ppoll(fds, 2, deadline == TD_NEVER ? NULL : &left, NULL);
    return n_ready < 0 ? errno : 0;
}

static void poll_socket(td_client *c, int64_t deadline) {
    struct pollfd fds[] = {{.fd = c->fd, .events = events(c)}, {.fd = c->wake_fd, .events = POLLIN}};
    c->polling = true;
    pthread_mutex_unlock(&c->lock);
    const int error = spin_and_poll(&c->spin, fds, deadline);
    td_client_lock(c);
    c->polling = false;

    if (fds[1].revents)
        eventfd_read(c->wake_fd, &(eventfd_t){0});
    if (fds[0].revents & ~POLLOUT)
        receive(c);
    if (error && error != EINTR && c->fd >= 0)
        lose(c, TD_INTERNAL, strerror(error));
    /* If this thread is done, another must take its place. */
    pthread_cond_broadcast(&c->changed);
}

static void sleep_until_changed(td_client *c, int64_t deadline) {
    const struct timespec until = td_timespec(deadline);
    if (deadline == TD_NEVER)
        pthread_cond_wait(&c->changed, &c->lock);
    else
        pthread_cond_timedwait(&c->changed, &c->lock, &until);
}

/* What has arrived is read first, since the program may have been away for long. */
static void expire_held_requests(td_client *c) {
    if (td_resend_deadline(c) == TD_NEVER || td_now() < td_resend_deadline(c))
        return;
    td_connection_receive(c);
    td_resend_expire(c);
}

bool td_connection_wait(td_client *c, bool (*done)(const void *subject), const void *subject, int64_t deadline) {
    while (!done(subject)) {
        td_connection_send(c);
        if (done(subject) || c->fd < 0)
            break;
        const int64_t until = deadline < td_resend_deadline(c) ? deadline : td_resend_deadline(c);
        if (c->polling)
            sleep_until_changed(c, until);
        else
            poll_socket(c, until);
        expire_held_requests(c);
        if (deadline != TD_NEVER && td_now() >= deadline)
            break;
    }
    return done(subject);
}

bool td_connection_wait_locked(td_client *c, bool (*done)(const void *subject), const void *subject, int64_t deadline) {
    for (td_connection_send(c); !done(subject) && c->fd >= 0 && td_now() < deadline; td_connection_send(c)) {
        const struct timespec left = td_timespec(deadline - td_now());
        ppoll(&(struct pollfd){.fd = c->fd, .events = events(c)}, 1, &left, NULL);
        receive(c);
    }
    return done(subject);
}

static bool is_drained(const void *client) { return td_stream_length(&((const td_client *)client)->out) == 0; }

void td_connection_send_releases(td_client *c) {
    if (!c->urgent)
        return;
    /* A daemon that is stopped costs one wait, not one for each release. */
    const bool was_refused = c->refused_bytes > 0;
    td_connection_send(c);
    /* A new daemon keeps what survived until it hears which handles are left. */
    if (c->session.restarting && td_session_reconnect(c, NULL) == TD_OK)
        td_connection_send(c);
    if (was_refused || c->refused_bytes == 0 || c->pending.n_requests > c->n_abandoned)
        return;
    c->refs++; /* The caller has just given up its own. */
    td_connection_wait(c, is_drained, c, td_deadline(TD_GRACE_MS, 0));
    c->refs--;
}

/* ---- Event loops ---- */

void td_connection_update_watch(td_client *c) {
    td_watch_set(&c->watch, c->fd, td_stream_length(&c->out) > 0, td_resend_deadline(c));
}

int td_client_fd(td_client *client) {
    td_client_lock(client);
    wake(client);
    const int error = client->ended ? EBADF : client->watch.fd >= 0 || td_watch_open(&client->watch) ? 0 : errno;
    const int fd = error ? -1 : client->watch.fd;
    td_client_unlock(client);
    if (error)
        errno = error;
    return fd;
}

static td_code poll_once(td_client *c, td_status *st) {
    const bool was_down = c->fd < 0;
    td_connection_receive(c);
    expire_held_requests(c);
    td_connection_send(c);
    /* A daemon that has just refused this client is not asked again at once, which would keep a loop spinning. */
    if (was_down || c->session.restarting) {
        TD_TRY(td_session_reconnect(c, st));
        td_connection_send(c);
    }
    return c->fd < 0 ? td_failure_report(c->session.outage, st) : TD_OK;
}

td_code td_poll(td_client *client, td_status *st) {
    td_client_lock(client);
    const td_code code = poll_once(client, st);
    td_client_unlock(client);
    return code;
}

/* ---- Ending ---- */

static void hang_up(int fd) {
    shutdown(fd, SHUT_RDWR);
    /* A descriptor that is left unread in the socket would keep its mark, and so the memory. */
    char unread[4096];
    while (recv(fd, unread, sizeof unread, 0) > 0) {
    }
}

void td_connection_drop(td_client *c) {
    td_prefetch_drop(c);
    /* Narrowing the leases first lets the daemon free everything else as soon as it sees the end. */
    td_mappings_end(c);
    for (int fd; take_descriptor(&fd, c);)
        if (fd >= 0)
            close(fd);
    td_watch_set(&c->watch, -1, false, TD_NEVER);
    if (c->fd >= 0) {
        hang_up(c->fd);
        close(c->fd);
    }
    c->fd = -1;
    c->n_connections++;
    td_stream_deinit(&c->in);
    td_stream_deinit(&c->out);
    td_stream_deinit(&c->descriptors);
    c->n_releases = c->refused_bytes = 0;
    c->dormant = c->starved = false;
    c->farewell = TD_OK;
    td_connection_notify(c);
}

void td_connection_close(td_client *c) {
    if (c->fd >= 0)
        close(c->fd);
    if (c->wake_fd >= 0)
        close(c->wake_fd);
    c->fd = c->wake_fd = -1;
    td_watch_close(&c->watch);
}
