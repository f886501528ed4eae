#include "proto/ring.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* The end that does not move a cursor sets these in its word. */
#define SLEEPS (UINT64_C(1) << 63)
#define CLOSED (UINT64_C(1) << 62)

/* The bytes that a socket carries once its frames have moved. */
static const uint8_t BELL = 0, RETURN = 1;

static uint64_t cursor_of(uint64_t word) { return word & ~(SLEEPS | CLOSED); }
static size_t least(size_t a, size_t b) { return a < b ? a : b; }

/* ---- Setting up, and moving between the socket and the rings ---- */

static bool map(td_rings *r, int socket, int fd, bool is_daemon) {
    td_ring_memory *m = mmap(NULL, sizeof *m, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (m == MAP_FAILED)
        return false;
    if (madvise(m, sizeof *m, MADV_DONTFORK) < 0) {
        td_rings_unmap(m);
        return false;
    }
    r->memory = m;
    const td_ring requests = {&m->requests, m->request_bytes, sizeof m->request_bytes};
    const td_ring replies = {&m->replies, m->reply_bytes, sizeof m->reply_bytes};
    r->in = is_daemon ? requests : replies;
    r->out = is_daemon ? replies : requests;
    r->socket = socket;
    r->write_limit = r->out.size;
    return true;
}

/* The pages are allocated at once and the size is sealed, so that touching them never raises SIGBUS. */
int td_rings_create(td_rings *r, int socket) {
    const int fd = memfd_create("tensord-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -1;
    if (fallocate(fd, 0, 0, sizeof *r->memory) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0 || !map(r, socket, fd, true)) {
        close(fd);
        return -1;
    }
    /* The first write's bell makes its reader look at socket_bytes. */
    r->in.header->written = r->out.header->written = SLEEPS;
    return fd;
}

bool td_rings_join(td_rings *r, int socket, int fd) {
    struct stat file;
    return fstat(fd, &file) == 0 && file.st_size == sizeof *r->memory && map(r, socket, fd, false);
}

void td_rings_unmap(td_ring_memory *memory) {
    if (memory)
        munmap(memory, sizeof *memory);
}

size_t td_rings_count_received(td_rings *r, size_t n) {
    if (r->reads || r->has_returned)
        return r->reads ? 0 : n;
    const uint64_t before = r->socket_received_bytes, last = r->memory ? r->in.header->socket_bytes : 0;
    r->socket_received_bytes += n;
    r->reads = last && last <= before + n;
    return !r->reads ? n : last > before ? last - before : 0;
}

void td_rings_begin_writing(td_rings *r) {
    r->out.header->socket_bytes = r->socket_sent_bytes;
    r->writes = true;
}

bool td_rings_return_to_socket(td_rings *r) {
    r->writes = send(r->socket, &RETURN, 1, MSG_NOSIGNAL | MSG_DONTWAIT) != 1;
    return !r->writes;
}

int td_rings_follow_return(td_rings *r, td_stream *to, size_t n_bells) {
    const uint8_t *bells = to->data + to->end, *word = n_bells ? memchr(bells, RETURN, n_bells) : NULL;
    if (!word)
        return 0;
    r->reads = false;
    r->has_returned = true;
    const size_t n_before = (size_t)(word + 1 - bells);
    td_stream saved = {0}; /* The ring's bytes will overwrite the bells. */
    int error = td_stream_append(&saved, bells, n_bells) ? td_rings_read(r, to) : ENOMEM;
    if (!error && !td_stream_append(to, saved.data + n_before, n_bells - n_before))
        error = ENOMEM;
    td_stream_deinit(&saved);
    return error;
}

/* ---- Moving bytes ---- */

/* A socket that is full has bells in it already. */
static int ring_bell(const td_rings *r) {
    return send(r->socket, &BELL, 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1 || errno == EAGAIN ? 0 : errno;
}

static bool means_death(int error) { return error == EPIPE || error == ECONNRESET; }

int td_rings_read(td_rings *r, td_stream *to) {
    const uint64_t n = (r->is_closed ? r->read_limit : cursor_of(r->in.header->written)) - r->n_read;
    if (n == 0 || n > r->in.size)
        return n ? EPROTO : 0;
    if (!td_stream_reserve(to, n))
        return ENOMEM;
    const size_t at = r->n_read & (r->in.size - 1), n_first = least(n, r->in.size - at);
    memcpy(mempcpy(to->data + to->end, r->in.bytes + at, n_first), r->in.bytes, n - n_first);
    to->end += n;
    r->n_read += n;
    const int error = atomic_exchange(&r->in.header->read, r->n_read) & SLEEPS ? ring_bell(r) : 0;
    return means_death(error) ? 0 : error; /* The last words of an end that has gone still count. */
}

int td_rings_write(td_rings *r, td_stream *from, size_t most_bytes, bool always_ring) {
    if (r->write_limit - r->n_written < most_bytes) {
        const uint64_t n_unread = r->n_written - cursor_of(r->out.header->read);
        if (n_unread > r->out.size)
            return EPROTO;
        r->write_limit = r->n_written + r->out.size - n_unread;
    }
    const size_t n = least(most_bytes, r->write_limit - r->n_written);
    if (n == 0)
        return always_ring ? ring_bell(r) : 0;
    const size_t at = r->n_written & (r->out.size - 1), n_first = least(n, r->out.size - at);
    memcpy(r->out.bytes + at, from->data + from->start, n_first);
    memcpy(r->out.bytes, from->data + from->start + n_first, n - n_first);
    const uint64_t flags = atomic_exchange(&r->out.header->written, r->n_written + n);
    if (flags & CLOSED) {
        r->out.header->written = r->n_written | CLOSED;
        return EPIPE;
    }
    const int error = flags & SLEEPS || always_ring ? ring_bell(r) : 0;
    /* An end that has closed the ring since has these bytes. One that has died has only what it had read. */
    if (means_death(error) && !(r->out.header->written & CLOSED) && cursor_of(r->out.header->read) <= r->n_written)
        return error;
    r->n_written += n;
    td_stream_consume(from, n);
    return error;
}

void td_rings_close(td_rings *r) {
    if (r->memory && !r->is_closed)
        r->read_limit = cursor_of(atomic_fetch_or(&r->in.header->written, CLOSED));
    r->is_closed = true;
}

/* ---- Waiting ---- */

static bool has_bytes(const td_rings *r, uint64_t written) { return cursor_of(written) != r->n_read; }
static bool has_room(const td_rings *r, uint64_t read) { return cursor_of(read) + r->out.size != r->n_written; }

bool td_rings_have_news(const td_rings *r, td_ring_wants wants) {
    return (wants.bytes && r->reads && has_bytes(r, r->in.header->written)) ||
           (wants.room && r->writes && has_room(r, r->out.header->read));
}

static uint64_t ask_for_bell(_Atomic uint64_t *word) {
    const uint64_t seen = *word;
    return seen & SLEEPS ? seen : atomic_fetch_or(word, SLEEPS);
}

bool td_rings_may_sleep(const td_rings *r, td_ring_wants wants) {
    return !(wants.bytes && r->reads && has_bytes(r, ask_for_bell(&r->in.header->written))) &&
           !(wants.room && r->writes && has_room(r, ask_for_bell(&r->out.header->read)));
}

void td_rings_stay_awake(const td_rings *r) {
    if (r->reads && r->in.header->written & SLEEPS)
        atomic_fetch_and(&r->in.header->written, ~SLEEPS);
}
