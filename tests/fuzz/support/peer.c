#include "tests/fuzz/support/peer.h"

#include "proto/frame.h"
#include "proto/protocol.h"
#include "proto/spin.h"
#include "tests/fuzz/support/clock.h"
#include "tests/fuzz/support/message.h"
#include "tests/fuzz/support/scribble.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdalign.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_AWAITED = 64, MAX_SLEEPS = 100 * SCRIPT_MAX_STEPS };

static struct {
    const script_step *next, *end;
    int fd; /* 0 between connections. */
    bool is_away, offers_ring, has_scribbled;
    td_rings rings;
    td_stream in;
    const Tensord__Request *awaited[MAX_AWAITED];
    size_t n_awaited, n_sleeps;
} peer;

static void hang_up(void) {
    if (peer.fd)
        close(peer.fd);
    td_stream_deinit(&peer.in);
    td_rings_unmap(peer.rings.memory);
    peer.rings = (td_rings){0};
    peer.has_scribbled = false;
    peer.fd = 0;
    peer.n_awaited = 0;
}

static void receive(void) {
    for (ssize_t n = 1; peer.fd && n > 0;) {
        REQUIRE(td_stream_reserve(&peer.in, 1024));
        n = recv(peer.fd, peer.in.data + peer.in.end, peer.in.capacity - peer.in.end, 0);
        peer.in.end += td_rings_count_received(&peer.rings, n > 0 ? (size_t)n : 0);
    }
    if (peer.has_scribbled)
        return;
    if (peer.rings.reads && !peer.rings.writes)
        td_rings_begin_writing(&peer.rings);
    REQUIRE(!peer.rings.reads || td_rings_read(&peer.rings, &peer.in) == 0);
    for (uint32_t length; td_frame_is_ready(&peer.in); td_stream_consume(&peer.in, sizeof length + length)) {
        memcpy(&length, peer.in.data + peer.in.start, sizeof length);
        const uint8_t *bytes = peer.in.data + peer.in.start + sizeof length;
        const Tensord__Request *r = message_unpack(&tensord__request__descriptor, bytes, length);
        REQUIRE(r);
        if (r->op.len && peer.n_awaited < MAX_AWAITED)
            peer.awaited[peer.n_awaited++] = r;
    }
}

/* Its first words are 1, which a grant can have for its token. */
static int make_segment(void) {
    const int fd = memfd_create("segment", MFD_CLOEXEC);
    REQUIRE(ftruncate(fd, PEER_SEGMENT_BYTES) == 0 && write(fd, (uint64_t[]){1, 1, 1, 1}, 32) == 32);
    return fd;
}

/* Takes the descriptor, unless it is -1. */
static void send_bytes(const uint8_t *bytes, size_t size, int fd) {
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = "";
    struct iovec bell = {"", 1}, frames = {(void *)bytes, size};
    struct msghdr message = {.msg_iov = peer.rings.writes ? &bell : &frames, .msg_iovlen = 1};
    if (fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        *CMSG_FIRSTHDR(&message) = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &fd, sizeof fd);
    }
    if (sendmsg(peer.fd, &message, MSG_NOSIGNAL) > 0)
        peer.rings.socket_sent_bytes += size;
    if (fd >= 0)
        close(fd);
    td_stream copy = {0};
    if (peer.rings.writes && size && td_stream_append(&copy, bytes, size))
        td_rings_write(&peer.rings, &copy, size, false);
    td_stream_deinit(&copy);
}

static void send_frame(const uint8_t *bytes, size_t size, int fd) {
    uint8_t *frame = message_alloc(TD_FRAME_HEADER_BYTES + size, 1);
    memcpy(mempcpy(frame, &(uint32_t){(uint32_t)size}, TD_FRAME_HEADER_BYTES), bytes, size);
    send_bytes(frame, TD_FRAME_HEADER_BYTES + size, fd);
}

static void send_reply(Tensord__Reply *reply, int fd) {
    blob packed = {message_alloc(4 * SCRIPT_MAX_STEP_BYTES, 1), 0, 4 * SCRIPT_MAX_STEP_BYTES};
    message_pack(&packed, reply);
    send_frame(packed.bytes, packed.size, fd);
}

static void offer_ring(void) {
    Tensord__Reply offer = TENSORD__REPLY__INIT;
    offer.n_descriptors = 1;
    send_reply(&offer, td_rings_create(&peer.rings, peer.fd));
}

static void answer(size_t i, Tensord__Reply *reply) {
    reply->id = peer.awaited[i]->id;
    send_reply(reply, reply->n_descriptors % 2 ? make_segment() : -1);
    if (peer.offers_ring && peer.awaited[i]->takes_ring && !peer.rings.memory)
        offer_ring();
    if (!reply->more)
        memmove(peer.awaited + i, peer.awaited + i + 1, (--peer.n_awaited - i) * sizeof *peer.awaited);
}

static bool has_op(const Tensord__Request *r, const char *op) {
    return r->op.len == strlen(op) && memcmp(r->op.data, op, r->op.len) == 0;
}

static Tensord__Reply *own_reply(const Tensord__Request *r) {
    Tensord__Reply *reply = message_new(&tensord__reply__descriptor);
    if (has_op(r, "Hello")) {
        reply->welcome = message_new(&tensord__welcome__descriptor);
        reply->welcome->protocol = TD_PROTOCOL_VERSION;
        reply->welcome->inline_bytes = PEER_INLINE_BYTES;
        reply->welcome->device = "cpu";
        reply->welcome->session = 1;
    } else if (has_op(r, "MapSegment")) {
        reply->number = PEER_SEGMENT_BYTES;
        reply->n_descriptors = 1;
    } else if (!has_op(r, "Resume")) {
        reply->code = TD_NOT_FOUND;
        reply->message = "the script has no answer";
    }
    return reply;
}

static void scribble_on_ring(const script_step *step) {
    scribble(peer.rings.memory, step->bytes, step->size);
    peer.has_scribbled = true;
}

static void take_step(const script_step *step) {
    Tensord__Reply *reply = message_check_codec(&tensord__reply__descriptor, step->bytes, step->size);
    if (step->action <= PEER_ANSWER_NEWEST && reply && peer.n_awaited)
        answer(step->action == PEER_ANSWER_NEWEST ? peer.n_awaited - 1 : 0, reply);
    else if (step->action == PEER_SEND_FRAME && peer.fd)
        send_frame(step->bytes, step->size, step->size % 4 == 0 ? make_segment() : -1);
    else if (step->action == PEER_SEND_BYTES && peer.rings.memory && step->size % 3 == 0)
        scribble_on_ring(step);
    else if (step->action == PEER_SEND_BYTES && peer.fd)
        send_bytes(step->bytes, step->size, -1);
    else if (step->action == PEER_HANG_UP || step->action == PEER_GO_AWAY)
        hang_up();
    else if (step->action == PEER_STALL)
        clock_advance_ms(40000);
    peer.is_away |= step->action == PEER_GO_AWAY;
}

static bool has_step(void) { return peer.next < peer.end && peer.next->action < PEER_N_ACTIONS; }

static void act(void) {
    receive();
    Tensord__Reply *own = peer.n_awaited ? own_reply(peer.awaited[0]) : NULL;
    if (has_step() && !(peer.next->action == PEER_ANSWER && own && own->code == TD_OK))
        take_step(peer.next++);
    else if (own)
        answer(0, own);
    else
        hang_up();
}

const script_step *peer_next_call(void) {
    while (has_step())
        act();
    return peer.next < peer.end ? peer.next++ : NULL;
}

void peer_begin(const script *s) {
    clock_reset();
    memset(&peer, 0, sizeof peer);
    peer.next = s->steps;
    peer.end = s->steps + s->n;
    peer.offers_ring = s->n % 2;
}

void peer_end(void) { hang_up(); }

/* ---- libtensord's side. Whatever the address, it gets one end of a socket pair ---- */

WRAP(int, connect, (int fd, const struct sockaddr *address, socklen_t length)) {
    int ends[2];
    (void)address, (void)length;
    hang_up();
    if (peer.is_away) {
        peer.is_away = false;
        errno = ECONNREFUSED;
        return -1;
    }
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    REQUIRE(dup3(ends[0], fd, O_CLOEXEC) == fd && close(ends[0]) == 0);
    peer.fd = ends[1];
    return 0;
}

WRAP(int, ppoll, (struct pollfd * fds, nfds_t n, const struct timespec *timeout, const sigset_t *signals)) {
    (void)timeout, (void)signals;
    REQUIRE(++peer.n_sleeps < MAX_SLEEPS);
    act();
    return poll(fds, n, 0);
}

WRAP(bool, td_spin_begin, (td_spin * spin, int64_t now_ns)) {
    (void)spin, (void)now_ns;
    return false;
}
