#include "client/formats/source.h"

#include "client/formats/cleanup.h"
#include "client/formats/fail.h"
#include "proto/resources.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    CHUNK_BYTES = 1 << 20,
    MAX_THREADS = 4,
    THREAD_BYTES = 2 * CHUNK_BYTES, /* The least that is worth starting a thread for. */
};

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

/* ---- Files and pipes ---- */

static td_code pull_from_pipe(size_t *n_got, source *s, void *out, size_t n, td_status *st) {
    for (;;) {
        if (poll(&(struct pollfd){.fd = s->fd, .events = POLLIN}, 1, METER_POLL_MS) > 0) {
            const ssize_t got = read(s->fd, out, n);
            *n_got = (size_t)got;
            if (got >= 0)
                return TD_OK;
            if (errno != EINTR && errno != EAGAIN)
                return fail_errno(st, "read");
        }
        TD_TRY(meter_report(s->meter, st));
    }
}

static td_code pull_from_file(size_t *n_got, source *s, void *out, size_t n, td_status *st) {
    const ssize_t got = TEMP_FAILURE_RETRY(pread(s->fd, out, n, (off_t)s->offset));
    if (got < 0)
        return fail_errno(st, "read");
    s->offset += *n_got = (size_t)got;
    return TD_OK;
}

td_code source_init(source *s, const char *path, meter *m, td_status *st) {
    *s = (source){.pull = pull_from_pipe, .left_bytes = SOURCE_UNKNOWN_BYTES, .meter = m};
    /* A FIFO's writer is awaited by poll, which can be interrupted. */
    s->fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK) : fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    struct stat file;
    if (s->fd < 0 || fstat(s->fd, &file) < 0)
        return fail_errno(st, "read");
    const off_t at = lseek(s->fd, 0, SEEK_CUR);
    if (S_ISREG(file.st_mode) && at >= 0 && at < file.st_size) {
        s->pull = pull_from_file;
        s->offset = (uint64_t)at;
        s->left_bytes = (uint64_t)(file.st_size - at);
    }
    return TD_OK;
}

void source_deinit(source *s) {
    if (s->fd >= 0)
        close(s->fd);
}

td_code source_read_at(void *out, const source *s, uint64_t offset, size_t n, td_status *st) {
    source file = {.fd = s->fd, .offset = offset};
    for (size_t at = 0, got = 0; at < n; at += got) {
        TD_TRY(pull_from_file(&got, &file, (char *)out + at, n - at, st));
        if (got == 0)
            return fail_invalid(st, "the file was truncated while it was being read");
    }
    return TD_OK;
}

void source_skip(source *s, uint64_t n) {
    s->offset = s->offset - s->n_peeked + n;
    s->left_bytes -= n;
    s->n_peeked = 0;
}

/* ---- A large read of a file. One core cannot copy as fast as memory, or keep a fast disk busy ---- */

typedef struct {
    const source *from;
    char *out;
    size_t size_bytes;
    atomic_size_t next, done_bytes;
    atomic_bool failed;
    td_status failure; /* The first failure. */
} shared_read;

static void fail_read(shared_read *r, const td_status *st) {
    if (!atomic_exchange(&r->failed, true))
        r->failure = *st;
}

static bool read_chunk(shared_read *r) {
    const size_t at = atomic_fetch_add(&r->next, CHUNK_BYTES);
    if (at >= r->size_bytes || r->failed)
        return false;
    const size_t n = least(CHUNK_BYTES, r->size_bytes - at);
    td_status st;
    if (source_read_at(r->out + at, r->from, r->from->offset + at, n, &st) != TD_OK)
        fail_read(r, &st);
    r->done_bytes += n;
    return true;
}

static void *read_chunks(void *r) {
    while (read_chunk(r)) {
    }
    return NULL;
}

/* Returns how many threads it started. They block all signals, which are for the program's own threads. */
static size_t start_readers(pthread_t threads[MAX_THREADS - 1], shared_read *r) {
    const size_t n_wanted = least(least(td_cores_count(), MAX_THREADS), r->size_bytes / THREAD_BYTES);
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    size_t n = 0;
    while (n + 1 < n_wanted && pthread_create(&threads[n], NULL, read_chunks, r) == 0)
        n++;
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    return n;
}

static td_code read_in_parallel(char *out, source *s, size_t n, td_status *st) {
    shared_read r = {.from = s, .out = out, .size_bytes = n};
    pthread_t threads[MAX_THREADS - 1];
    const size_t n_threads = start_readers(threads, &r);
    size_t counted_bytes = 0;
    while (read_chunk(&r)) {
        const size_t done_bytes = r.done_bytes;
        td_status stopped;
        if (meter_advance(s->meter, done_bytes - counted_bytes, &stopped) != TD_OK)
            fail_read(&r, &stopped);
        counted_bytes = done_bytes;
    }
    for (size_t i = 0; i < n_threads; i++)
        pthread_join(threads[i], NULL);
    if (r.failed)
        return td_fail(st, r.failure.code, "%s", r.failure.message);
    s->offset += n;
    return meter_advance(s->meter, n - counted_bytes, st);
}

/* ---- Any source ---- */

/* Pulls until *n_filled is n or the source ends. */
static td_code fill(void *bytes, size_t *n_filled, size_t n, source *s, td_status *st) {
    for (size_t got = 1; got > 0 && *n_filled < n; *n_filled += got) {
        TD_TRY(s->pull(&got, s, (char *)bytes + *n_filled, least(n - *n_filled, CHUNK_BYTES), st));
        TD_TRY(meter_advance(s->meter, got, st));
    }
    return TD_OK;
}

td_code source_peek(source *s, td_status *st) {
    TD_TRY(fill(s->peeked, &s->n_peeked, least(SOURCE_PEEK_BYTES, s->left_bytes), s, st));
    s->peeked[s->n_peeked] = '\0';
    return TD_OK;
}

static td_code read_up_to(size_t *n_got, void *out, source *s, size_t n, td_status *st) {
    n = least(n, s->left_bytes);
    *n_got = least(n, s->n_peeked);
    memcpy(out, s->peeked, *n_got);
    s->n_peeked -= *n_got;
    memmove(s->peeked, s->peeked + *n_got, s->n_peeked);
    if (s->pull == pull_from_file && n >= 2 * THREAD_BYTES) {
        TD_TRY(read_in_parallel((char *)out + *n_got, s, n - *n_got, st));
        *n_got = n;
    }
    TD_TRY(fill(out, n_got, n, s, st));
    if (s->left_bytes != SOURCE_UNKNOWN_BYTES)
        s->left_bytes -= *n_got;
    return TD_OK;
}

static td_code check_enough(uint64_t expected, uint64_t got, const char *what, td_status *st) {
    if (got < expected)
        return fail_invalid(st, "the file is truncated: expected %" PRIu64 " bytes of %s, got %" PRIu64, expected, what,
                            got);
    return TD_OK;
}

td_code source_expect(const source *s, uint64_t n, const char *what, td_status *st) {
    return check_enough(n, s->left_bytes, what, st);
}

td_code source_read(void *out, source *s, size_t n, const char *what, td_status *st) {
    size_t n_got;
    TD_TRY(source_expect(s, n, what, st));
    TD_TRY(read_up_to(&n_got, out, s, n, st));
    return check_enough(n, n_got, what, st);
}

td_code source_read_all(char **out, size_t *length, source *s, size_t most_bytes, const char *what, td_status *st) {
    const size_t known_bytes = s->left_bytes == SOURCE_UNKNOWN_BYTES ? 0 : s->left_bytes;
    size_t size_bytes = 0, capacity = 0, n_got;
    /* There is always room for a byte more than is expected, so a full buffer means that there may be more. */
    for (; size_bytes == capacity; size_bytes += n_got) {
        if (known_bytes > most_bytes || size_bytes > most_bytes)
            return fail_invalid(st, "expected at most %s of %s, got more", TD_SIZE_TEXT(most_bytes), what);
        capacity = 1 + (known_bytes ? known_bytes : least(2 * capacity + CHUNK_BYTES, most_bytes));
        char *grown = realloc(*out, capacity);
        if (!grown)
            return td_fail_memory(st, what);
        *out = grown;
        TD_TRY(read_up_to(&n_got, grown + size_bytes, s, capacity - size_bytes, st));
    }
    (*out)[size_bytes] = '\0';
    *length = size_bytes;
    return TD_OK;
}

static int open_scratch_file(void) {
    const char *folder = secure_getenv("TMPDIR");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/tensord-XXXXXX", folder && *folder ? folder : "/tmp");
    const int fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0)
        unlink(path);
    return fd;
}

td_code source_make_seekable(source *s, uint64_t most_bytes, td_status *st) {
    if (s->pull == pull_from_file)
        return TD_OK;
    FREED char *chunk = cleanup_alloc(CHUNK_BYTES, 1);
    if (!chunk)
        return td_fail_memory(st, "a pipe's contents");
    __attribute__((cleanup(source_deinit)))
    source copy = {.pull = pull_from_file, .fd = open_scratch_file(), .meter = s->meter};
    if (copy.fd < 0)
        return fail_errno(st, "make a temporary file");
    for (size_t n = CHUNK_BYTES; n == CHUNK_BYTES;) {
        TD_TRY(read_up_to(&n, chunk, s, CHUNK_BYTES, st));
        if ((copy.left_bytes += n) > most_bytes)
            return td_fail(st, TD_RESOURCE_EXHAUSTED, "no room for it: the pipe has brought over %s",
                           TD_SIZE_TEXT(most_bytes));
        for (ssize_t at = 0, written; at < (ssize_t)n; at += written)
            if ((written = TEMP_FAILURE_RETRY(write(copy.fd, chunk + at, n - (size_t)at))) < 0)
                return fail_errno(st, "write a temporary file");
    }
    source_deinit(s);
    *s = copy;
    copy.fd = -1;
    return TD_OK;
}
