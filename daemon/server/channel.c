#include "daemon/server/channel.h"

#include "daemon/base/log.h"
#include "proto/protocol.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uv.h>

enum {
    READ_BYTES = 64 << 10,
    /* Past this much unsent, a client's requests wait until it reads. */
    BACKLOG_BYTES = 256 << 10,
    /* Unread descriptors count against the daemon's own limit, whichever client they are for. */
    MAX_UNREAD_DESCRIPTORS = 64,
};

/* ---- Sending ---- */

void channel_queue(channel *c, const Tensord__Reply *reply, int descriptor) {
    if (descriptor >= 0) {
        c->descriptor = descriptor;
        c->bytes_before_descriptor = td_stream_length(&c->out);
        c->n_maybe_unread++;
    }
    td_status st;
    if (!c->is_broken && td_frame_append(&c->out, &reply->base, &st) != TD_OK) {
        log_warning("cannot answer %s: %s", c->title, st.message);
        c->is_broken = true;
    }
}

td_code channel_check_room_for_descriptor(channel *c, td_status *st) {
    int unread_bytes;
    if (c->rings.writes || (ioctl(c->fd, SIOCOUTQ, &unread_bytes) == 0 && unread_bytes == 0))
        c->n_maybe_unread = 0;
    if (c->n_maybe_unread >= MAX_UNREAD_DESCRIPTORS)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "a connection may have %d descriptors unread; read the replies first",
                       MAX_UNREAD_DESCRIPTORS);
    return TD_OK;
}

static bool descriptor_is_next(const channel *c) { return c->descriptor >= 0 && c->bytes_before_descriptor == 0; }

/* The descriptor goes with its frame's first byte, or with a bell ahead of a frame in the ring. */
static ssize_t send_descriptor(channel *c) {
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {.header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &c->descriptor, sizeof c->descriptor);
    struct iovec bell = {"", 1}, frames = {c->out.data + c->out.start, td_stream_length(&c->out)};
    const struct msghdr message = {.msg_iov = c->rings.writes ? &bell : &frames,
                                   .msg_iovlen = 1,
                                   .msg_control = &control,
                                   .msg_controllen = sizeof control};
    const ssize_t n = sendmsg(c->fd, &message, MSG_NOSIGNAL);
    if (n > 0) {
        close(c->descriptor);
        c->descriptor = -1;
    }
    return n;
}

/* Returns an errno, which is EAGAIN if there is no room. */
static int send_some(channel *c) {
    const size_t unsent_bytes = td_stream_length(&c->out);
    const size_t length = c->descriptor >= 0 ? c->bytes_before_descriptor : unsent_bytes;
    if (c->rings.writes && c->has_hung_up)
        return EPIPE;
    if (c->rings.writes && length) {
        const int error = td_rings_write(&c->rings, &c->out, length, false);
        const size_t n = unsent_bytes - td_stream_length(&c->out);
        c->bytes_before_descriptor -= c->descriptor >= 0 ? n : 0;
        return error ? error : n ? 0 : EAGAIN;
    }
    const ssize_t n = length ? send(c->fd, c->out.data + c->out.start, length, MSG_NOSIGNAL) : send_descriptor(c);
    if (n < 0)
        return errno;
    if (!c->rings.writes) {
        td_stream_consume(&c->out, (size_t)n);
        c->rings.socket_sent_bytes += (size_t)n;
        c->bytes_before_descriptor -= c->descriptor >= 0 ? (size_t)n : 0;
    }
    return 0;
}

void channel_flush(channel *c) {
    int error = 0;
    while (!error && !c->is_broken && td_stream_length(&c->out))
        error = send_some(c);
    if (!error || error == EAGAIN || error == EINTR)
        return;
    c->is_broken = true;
    if (error != EPIPE && error != ECONNRESET)
        log_warning("cannot answer %s: %s", c->title,
                    error == EPROTO ? "a cursor of its request ring is out of range" : strerror(error));
}

/* A client that missed its last replies would not know the outcome of its writes. */
void channel_flush_last(channel *c) {
    channel_flush(c);
    if (c->rings.writes && !c->is_broken && td_stream_length(&c->out) &&
        setsockopt(c->fd, SOL_SOCKET, SO_SNDBUF, &(int){BACKLOG_BYTES}, sizeof(int)) == 0 &&
        td_rings_return_to_socket(&c->rings))
        channel_flush(c);
}

bool channel_is_backlogged(const channel *c) { return c->descriptor >= 0 || td_stream_length(&c->out) > BACKLOG_BYTES; }

void channel_offer_ring(channel *c) {
    const int fd = td_rings_create(&c->rings, c->fd);
    if (fd < 0) {
        log_debug("%s goes on without a request ring: %s", c->title, strerror(errno));
        return;
    }
    Tensord__Reply offer = TENSORD__REPLY__INIT;
    offer.n_descriptors = 1;
    channel_queue(c, &offer, fd);
    channel_flush(c);
}

/* ---- Receiving ---- */

/* A socket pair's peer is the daemon that made it, so a forked child is known by the credentials of its first bytes.
 * The control buffer has room only for those. */
static ssize_t receive_with_pid(channel *c, struct iovec *into) {
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(struct ucred))];
    } control;
    struct msghdr message = {
        .msg_iov = into, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    const ssize_t n = recvmsg(c->fd, &message, 0);
    if (n > 0 && CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_CREDENTIALS) {
        memcpy(c->pid_wanted, CMSG_DATA(&control.header) + offsetof(struct ucred, pid), sizeof(pid_t));
        if (setsockopt(c->fd, SOL_SOCKET, SO_PASSCRED, &(int){0}, sizeof(int)) == 0)
            c->pid_wanted = NULL;
    }
    return n;
}

static void run_out_of_memory(channel *c) {
    log_warning("out of memory for the requests of %s", c->title);
    c->is_broken = true;
}

/* Bells hide how many descriptors are unread, so the socket gets the least buffer, which holds only a few of either. */
static void follow_to_ring(channel *c) {
    td_rings_begin_writing(&c->rings);
    c->is_broken |= setsockopt(c->fd, SOL_SOCKET, SO_SNDBUF, &(int){0}, sizeof(int)) < 0;
}

/* Returns how many bytes came. With no control buffer, the kernel closes any descriptors that a client sends. */
static size_t read_socket(channel *c) {
    if (!td_stream_reserve(&c->in, READ_BYTES)) {
        run_out_of_memory(c);
        return 0;
    }
    struct iovec into = {c->in.data + c->in.end, READ_BYTES};
    const ssize_t n = c->pid_wanted ? receive_with_pid(c, &into) : recv(c->fd, into.iov_base, into.iov_len, 0);
    c->has_hung_up |= n == 0 || (n < 0 && errno != EAGAIN && errno != EINTR);
    c->in.end += td_rings_count_received(&c->rings, n > 0 ? (size_t)n : 0);
    if (c->rings.reads && !c->rings.writes)
        follow_to_ring(c);
    return n > 0 ? (size_t)n : 0;
}

static td_code read_ring(channel *c, td_status *st) {
    const int error = td_rings_read(&c->rings, &c->in);
    if (error == EPROTO)
        return td_fail(st, TD_INVALID_ARGUMENT, "a cursor of the request ring is out of range");
    if (error == ENOMEM)
        run_out_of_memory(c);
    c->is_broken |= error != 0;
    return TD_OK;
}

static bool wants_bytes(const channel *c) {
    return td_stream_length(&c->in) < TD_PREVIEW_BYTES || !td_frame_is_ready(&c->in);
}

static bool listens_to_socket(const channel *c) { return !c->has_hung_up && (c->rings.reads || wants_bytes(c)); }

td_code channel_receive(channel *c, td_status *st) {
    /* A full read may have left a retraction in the socket. Bells get one read, so that a flood of them ends the turn.
     */
    while (c->is_readable && listens_to_socket(c) && read_socket(c) == READ_BYTES && !c->rings.reads) {
    }
    c->is_readable = false;
    return c->rings.reads && wants_bytes(c) ? read_ring(c, st) : TD_OK;
}

bool channel_is_at_end(const channel *c) {
    return c->has_hung_up && !td_rings_have_news(&c->rings, (td_ring_wants){.bytes = true});
}

int channel_events(const channel *c) {
    const bool wants_room = c->rings.writes ? descriptor_is_next(c) : td_stream_length(&c->out) > 0;
    return (listens_to_socket(c) ? UV_READABLE : 0) | (wants_room ? UV_WRITABLE : 0);
}

td_ring_wants channel_wants(const channel *c) {
    return (td_ring_wants){.bytes = wants_bytes(c), .room = td_stream_length(&c->out) && !descriptor_is_next(c)};
}

/* ---- Ending ---- */

/* The ring closes first: a client that finds the socket shut and the ring open takes the daemon to be dead. */
void channel_stop_receiving(channel *c) {
    td_rings_close(&c->rings);
    shutdown(c->fd, SHUT_RD);
}

bool channel_receive_rest(channel *c) {
    if (!c->rings.reads && read_socket(c))
        return true;
    const size_t n_before = td_stream_length(&c->in);
    return c->rings.reads && read_ring(c, NULL) == TD_OK && td_stream_length(&c->in) > n_before;
}

void channel_close(channel *c) {
    close(c->fd);
    c->fd = -1;
    if (c->descriptor >= 0)
        close(c->descriptor);
    td_rings_unmap(c->rings.memory);
    c->rings = (td_rings){0};
    td_stream_deinit(&c->in);
    td_stream_deinit(&c->out);
}
