#include "proto/text.h"
#include "tests/fuzz/fuzz.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void fuzz_fail(const char *file, int line, const char *claim, const char *detail) {
    fprintf(stderr, "%s:%d: failed: %s %s\n", file, line, claim, detail);
    abort();
}

void require_printable(const char *message) {
    bool printable = *message && td_text_is_valid(message, strlen(message));
    for (const uint8_t *c = (const uint8_t *)message; *c; c++)
        printable &= *c >= ' ' && *c != 0x7f && !(*c == 0xc2 && c[1] < 0xa0);
    if (!printable)
        fuzz_fail(__FILE__, __LINE__, "a message is printable:", TD_QUOTED(message));
}

/* ---- SplitMix64 ---- */

static uint64_t random_state;

void random_seed(uint64_t seed) { random_state = seed; }

uint64_t random_below(uint64_t limit) {
    uint64_t z = random_state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return limit ? (z ^ z >> 31) % limit : 0;
}

/* ---- Blobs ---- */

bool blob_splice(blob *b, size_t at, size_t n_old, const void *bytes, size_t n_new) {
    if (n_new > b->capacity - (b->size - n_old))
        return false;
    memmove(b->bytes + at + n_new, b->bytes + at + n_old, b->size - at - n_old);
    if (bytes)
        memcpy(b->bytes + at, bytes, n_new);
    else
        memset(b->bytes + at, 0, n_new);
    b->size = b->size - n_old + n_new;
    return true;
}

void blob_append(blob *b, const void *bytes, size_t n) {
    if (b->size + n >= b->capacity) {
        b->capacity = 2 * (b->size + n) + 64;
        b->bytes = realloc(b->bytes, b->capacity);
        REQUIRE(b->bytes);
    }
    blob_splice(b, b->size, 0, bytes, n);
}

bool blob_equal(const blob *a, const blob *b) {
    return a->size == b->size && (a->size == 0 || memcmp(a->bytes, b->bytes, a->size) == 0);
}

/* ---- Files ---- */

const char *fuzz_file(const void *bytes, size_t size) {
    static int fd;
    static char path[32];
    if (!*path) {
        fd = memfd_create("input", MFD_CLOEXEC);
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    }
    REQUIRE(pwrite(fd, bytes, size, 0) == (ssize_t)size && ftruncate(fd, (off_t)size) == 0);
    return path;
}

static char folder[64];
static void remove_folder(void) { rmdir(folder); }

const char *fuzz_folder(void) {
    if (!*folder) {
        REQUIRE(mkdtemp(strcpy(folder, "/tmp/tensord-fuzz-XXXXXX"))); /* NOLINT(clang-analyzer-security.*) */
        atexit(remove_folder);
    }
    return folder;
}

uint64_t fuzz_free_descriptors(void) {
    struct pollfd fds[64];
    for (size_t i = 0; i < COUNT(fds); i++)
        fds[i] = (struct pollfd){.fd = (int)i};
    REQUIRE(poll(fds, COUNT(fds), 0) >= 0);
    uint64_t mask = 0;
    for (size_t i = 0; i < COUNT(fds); i++)
        mask |= (uint64_t)(fds[i].revents == POLLNVAL) << i;
    return mask;
}
