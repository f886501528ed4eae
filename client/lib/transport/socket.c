/* Sending, receiving and waiting on a connected Unix socket. */
#include "client/lib/base/deadline.h"
#include "client/lib/transport/transport.h"
#include "proto/text.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

enum { RECEIVE_BYTES = 64 << 10 };

void td_transport_init(td_transport *t) {
    *t = (td_transport){.fd = -1, .wake_fd = -1};
    td_watch_init(&t->watch);
}

int td_transport_send(td_transport *t) {
    td_stream *frames = &t->outbox.frames;
    if (td_stream_length(frames) == 0)
        return 0;
    const ssize_t n = send(t->fd, frames->data + frames->start, td_stream_length(frames), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (n < 0)
        return errno == EAGAIN ? 0 : errno;
    td_stream_consume(frames, (size_t)n);
    t->outbox.sent_bytes += (size_t)n;
    return 0;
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

td_code td_transport_receive(bool *got_bytes, td_transport *t, td_status *st) {
    *got_bytes = false;
    if (t->fd < 0 || t->is_dormant)
        return TD_OK;
    if (!td_stream_reserve(&t->inbox, RECEIVE_BYTES) || !td_stream_reserve(&t->descriptors, sizeof(int)))
        return td_fail_memory(st, "replies");
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct iovec room = {.iov_base = t->inbox.data + t->inbox.end, .iov_len = t->inbox.capacity - t->inbox.end};
    struct msghdr message = {
        .msg_iov = &room, .msg_iovlen = 1, .msg_control = control, .msg_controllen = CMSG_LEN(sizeof(int))};
    const ssize_t n = recvmsg(t->fd, &message, MSG_CMSG_CLOEXEC);
    if (n < 0 && errno == EAGAIN)
        return TD_OK;
    if (n <= 0)
        return td_fail(st, TD_UNAVAILABLE, "%s", n == 0 ? "the daemon closed it" : strerror(errno));
    *got_bytes = true;
    t->outbox.n_frames_in_a_row = 0;
    t->inbox.end += (size_t)n;
    keep_descriptor(t, &message);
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
    if (reply->n_descriptors > 1 || (reply->n_descriptors == 1 && !take_descriptor(fd, t)))
        return td_fail(st, TD_INTERNAL, "a reply lacks its %" PRIu32 " descriptors", reply->n_descriptors);
    return TD_OK;
}

/* ---- Waiting ---- */

static bool wants_room(const td_transport *t) { return td_stream_length(&t->outbox.frames) > 0; }

static struct pollfd socket_events(const td_transport *t) {
    return (struct pollfd){.fd = t->fd, .events = wants_room(t) ? POLLIN | POLLOUT : POLLIN};
}

/* Returns an errno. */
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
    return n_ready < 0 && errno != EINTR ? errno : 0;
}

int td_transport_wait(bool *is_readable, td_transport *t, pthread_mutex_t *lock, int64_t deadline) {
    struct pollfd fds[] = {socket_events(t), {.fd = t->wake_fd, .events = POLLIN}};
    pthread_mutex_unlock(lock);
    const int error = spin_and_poll(&t->spin, fds, deadline);
    pthread_mutex_lock(lock);
    if (fds[1].revents)
        eventfd_read(t->wake_fd, &(eventfd_t){0});
    *is_readable = fds[0].revents & ~POLLOUT;
    return error;
}

void td_transport_wait_locked(const td_transport *t, int64_t deadline) {
    struct pollfd events = socket_events(t);
    const struct timespec left = td_timespec(deadline - td_now());
    ppoll(&events, 1, &left, NULL);
}

void td_transport_interrupt(const td_transport *t) { eventfd_write(t->wake_fd, 1); }

void td_transport_update_watch(td_transport *t, int64_t deadline) {
    td_watch_set(&t->watch, t->fd, wants_room(t), deadline);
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
    td_watch_close(&t->watch);
}
