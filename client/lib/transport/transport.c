/* Sending and receiving on a connection, through its socket or its request ring. */
#include "client/lib/transport/transport.h"
#include "client/lib/base/deadline.h"
#include "proto/text.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    RECEIVE_BYTES = 64 << 10,
    /* A daemon that was killed while awake asks for no bell, and only a bell that fails shows that a write never
     * reached it. This bounds the time for which such writes have an unknown outcome. */
    BELL_PERIOD_NS = 200000,
};

void td_transport_init(td_transport *t) {
    *t = (td_transport){.fd = -1, .wake_fd = -1};
    td_watch_init(&t->watch);
}

void td_transport_join_ring(td_transport *t, int fd) {
    if (!t->rings.memory && fd >= 0 && td_rings_join(&t->rings, t->fd, fd))
        td_rings_begin_writing(&t->rings);
}

/* ---- Sending ---- */

static int write_socket(td_transport *t, td_stream *frames) {
    const ssize_t n = send(t->fd, frames->data + frames->start, td_stream_length(frames), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (n < 0)
        return errno == EAGAIN ? 0 : errno;
    td_stream_consume(frames, (size_t)n);
    t->rings.socket_sent_bytes += (size_t)n;
    return 0;
}

static int write_ring(td_transport *t, td_stream *frames) {
    const int64_t now = td_now();
    const bool is_bell_due = now >= t->next_bell_ns;
    if (is_bell_due)
        t->next_bell_ns = now + BELL_PERIOD_NS;
    return td_rings_write(&t->rings, frames, td_stream_length(frames), is_bell_due);
}

int td_transport_send(td_transport *t) {
    td_stream *frames = &t->outbox.frames;
    const size_t unsent_bytes = td_stream_length(frames);
    if (unsent_bytes == 0)
        return 0;
    const int error = t->rings.writes ? write_ring(t, frames) : write_socket(t, frames);
    const size_t n_sent = unsent_bytes - td_stream_length(frames);
    t->outbox.sent_bytes += n_sent;
    t->has_traffic |= n_sent > 0;
    return error;
}

/* ---- Receiving ---- */

/* One read brings at most one descriptor: the daemon sends them singly, and a read ends with the send that has one. */
static void keep_descriptor(td_transport *t, const struct msghdr *message) {
    const struct cmsghdr *header = CMSG_FIRSTHDR(message);
    int fd = -1;
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof fd))
        memcpy(&fd, CMSG_DATA(header), sizeof fd);
    else if (!(message->msg_flags & MSG_CTRUNC))
        return;
    memcpy(t->descriptors.data + t->descriptors.end, &fd, sizeof fd);
    t->descriptors.end += sizeof fd;
}

static bool take_descriptor(int *out, td_transport *t) {
    if (td_stream_length(&t->descriptors) == 0)
        return false;
    memcpy(out, t->descriptors.data + t->descriptors.start, sizeof *out);
    td_stream_consume(&t->descriptors, sizeof *out);
    return true;
}

static td_code check_ring_read(int error, td_status *st) {
    if (error == ENOMEM)
        return td_fail_memory(st, "replies");
    if (error == EPROTO)
        return td_fail(st, TD_INTERNAL, "a cursor of the request ring is out of range");
    return error ? td_fail(st, TD_UNAVAILABLE, "%s", strerror(error)) : TD_OK;
}

static td_code read_socket(bool *got_bytes, td_transport *t, td_status *st) {
    if (!td_stream_reserve(&t->inbox, RECEIVE_BYTES) || !td_stream_reserve(&t->descriptors, sizeof(int)))
        return td_fail_memory(st, "replies");
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct iovec room = {.iov_base = t->inbox.data + t->inbox.end, .iov_len = t->inbox.capacity - t->inbox.end};
    struct msghdr message = {
        .msg_iov = &room, .msg_iovlen = 1, .msg_control = control, .msg_controllen = CMSG_LEN(sizeof(int))};
    const ssize_t n = recvmsg(t->fd, &message, MSG_CMSG_CLOEXEC);
    const size_t frame_bytes = td_rings_count_received(&t->rings, n > 0 ? (size_t)n : 0);
    t->inbox.end += frame_bytes;
    if (n < 0 && errno == EAGAIN)
        return TD_OK;
    if (n <= 0)
        return td_fail(st, TD_UNAVAILABLE, "%s", n == 0 ? "the daemon closed it" : strerror(errno));
    *got_bytes = true;
    keep_descriptor(t, &message);
    return check_ring_read(td_rings_follow_return(&t->rings, &t->inbox, (size_t)n - frame_bytes), st);
}

static bool ring_has_bytes(const td_transport *t) {
    return td_rings_have_news(&t->rings, (td_ring_wants){.bytes = true});
}

td_code td_transport_receive(bool *got_bytes, td_transport *t, td_status *st) {
    *got_bytes = false;
    if (t->fd < 0 || t->is_dormant)
        return TD_OK;
    td_code code = ring_has_bytes(t) ? TD_OK : read_socket(got_bytes, t, st);
    /* The daemon's last replies may be in the ring when its socket has closed. */
    if ((code == TD_OK || code == TD_UNAVAILABLE) && ring_has_bytes(t)) {
        code = check_ring_read(td_rings_read(&t->rings, &t->inbox), st);
        *got_bytes = true;
    }
    if (*got_bytes) {
        t->outbox.n_frames_in_a_row = 0;
        t->has_traffic = true;
    }
    if (td_transport_has_reply(t) && !t->is_spinning && td_spin_is_discouraged(&t->spin))
        td_spin_note_message(&t->spin, td_now());
    td_transport_renew_poll(t);
    return code;
}

/* The descriptor of a reply in the ring was sent before it, and may be behind bells. */
static td_code receive_descriptor(int *out, td_transport *t, td_status *st) {
    for (bool got_bytes = t->rings.reads; !take_descriptor(out, t);) {
        if (!got_bytes)
            return td_fail(st, TD_INTERNAL, "a reply lacks its descriptors");
        got_bytes = false;
        TD_TRY(read_socket(&got_bytes, t, st));
        td_transport_renew_poll(t);
    }
    return TD_OK;
}

td_code td_transport_take_reply(Tensord__Reply **out, int *fd, td_transport *t, td_arena *arena, td_status *st) {
    ProtobufCMessage *message;
    *fd = -1;
    TD_TRY(td_frame_take(&message, &t->inbox, &tensord__reply__descriptor, arena, st));
    Tensord__Reply *reply = *out = (Tensord__Reply *)message;
    /* Callers are promised a td_code and one line of text, whatever is at the other end. */
    if (reply->code > TD_DATA_LOSS)
        reply->code = TD_UNKNOWN;
    if (*reply->message)
        td_text_blank_unprintable(reply->message);
    if (reply->n_descriptors > 1)
        return td_fail(st, TD_INTERNAL, "a reply lacks its %" PRIu32 " descriptors", reply->n_descriptors);
    return reply->n_descriptors ? receive_descriptor(fd, t, st) : TD_OK;
}

/* ---- Ending ---- */

void td_transport_hang_up(td_transport *t) {
    for (int fd; take_descriptor(&fd, t);)
        if (fd >= 0)
            close(fd);
    td_watch_set(&t->watch, -1, false, TD_NEVER);
    if (t->fd >= 0) {
        shutdown(t->fd, SHUT_RDWR);
        /* A descriptor that is left unread in the socket would keep its mark, and so the memory. */
        char unread[4096];
        while (recv(t->fd, unread, sizeof unread, 0) > 0) {
        }
        close(t->fd);
    }
    t->fd = -1;
    t->is_dormant = false;
    if (t->rings.memory != t->watched_memory)
        td_rings_unmap(t->rings.memory);
    t->rings = (td_rings){0};
    td_stream_deinit(&t->inbox);
    td_stream_deinit(&t->descriptors);
    td_outbox_close(&t->outbox);
}

void td_transport_close(td_transport *t) {
    if (t->fd >= 0)
        close(t->fd);
    if (t->wake_fd >= 0)
        close(t->wake_fd);
    t->fd = t->wake_fd = -1;
    /* A forked child has neither the ring nor the threads that waited on it. */
    t->rings = (td_rings){0};
    t->watched_memory = NULL;
    t->is_spinning = t->is_polling = false;
    td_watch_close(&t->watch);
}
