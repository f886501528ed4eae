#include "daemon/device/host/segment.h"

#include "daemon/base/log.h"
#include "daemon/base/machine.h"
#include "proto/resources.h"
#include "proto/text.h"

#include <errno.h>
#include <fcntl.h>
#include <sanitizer/asan_interface.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1. */
#endif

static int change_pages(const segment *s, page_range pages, int mode) {
    while (fallocate(s->fd, mode, (off_t)(pages.first * s->page_bytes),
                     (off_t)((pages.end - pages.first) * s->page_bytes)) < 0)
        if (errno != EINTR)
            return errno;
    return 0;
}

/* A sandbox may refuse one of the two calls and allow the other. Returns 0 or an errno. */
static int punch(const segment *s, page_range pages) {
    if (change_pages(s, pages, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE) == 0)
        return 0;
    /* The punch has a mapping of its own, since the loop may unmap the segment meanwhile. */
    const size_t size_bytes = (pages.end - pages.first) * s->page_bytes;
    void *start =
        mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, s->fd, (off_t)(pages.first * s->page_bytes));
    if (start == MAP_FAILED)
        return errno;
    const int error = madvise(start, size_bytes, MADV_REMOVE) < 0 ? errno : 0;
    munmap(start, size_bytes);
    return error;
}

/* Tries to punch the page past the end, where there is nothing to lose. A want of memory is no refusal. */
static bool can_punch(const segment *s) {
    const size_t end = s->size_bytes / s->page_bytes;
    const int error = punch(s, (page_range){end, end + 1});
    return error == 0 || error == ENOMEM;
}

static bool examine(segment *s, bool may_shrink) {
    struct stat file;
    if (fstat(s->fd, &file) < 0)
        return false;
    /* A crash can come between the two steps of segment_cut. */
    if (file.st_size == 0 && ftruncate(s->fd, file.st_size = (off_t)s->page_bytes) < 0)
        return false;
    s->size_bytes = (size_t)file.st_size / s->page_bytes * s->page_bytes;
    s->inode = file.st_ino;
    s->frees = can_punch(s) ? FREES_ANY_PAGE : may_shrink ? FREES_ITS_END : FREES_NOTHING;
    s->wants_huge_pages = machine_allows_huge_pages();
    const size_t n_words = s->size_bytes / s->page_bytes / 64 + 1;
    for (int flag = 0; flag < PAGE_N_FLAGS; flag++)
        if (!(s->flags[flag] = calloc(n_words, sizeof(uint64_t))))
            return false;
    return true;
}

/* Sealed because a client that shrank the file would turn our next read into SIGBUS. The mode lets a client of another
 * user reopen its descriptor for a new lease, but not for writing. */
static bool create(segment *s, bool is_trusted) {
    s->fd = memfd_create("tensord", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return s->fd >= 0 && ftruncate(s->fd, (off_t)s->size_bytes) == 0 && fchmod(s->fd, 0644) == 0 &&
           examine(s, is_trusted) &&
           fcntl(s->fd, F_ADD_SEALS, (s->frees == FREES_ITS_END ? 0 : F_SEAL_SHRINK | F_SEAL_GROW) | F_SEAL_SEAL) == 0;
}

td_code segment_new(segment **out, uint64_t id, size_t size_bytes, bool is_trusted, td_status *st) {
    segment *s = malloc(sizeof *s);
    if (!s)
        return td_fail_memory(st, "a segment");
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    *s = (segment){.id = id, .fd = -1, .size_bytes = (size_bytes + page - 1) / page * page, .page_bytes = page};
    if (!create(s, is_trusted)) {
        const int error = errno;
        segment_free(s);
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "the daemon cannot create a shared memory segment of %s: %s",
                       TD_SIZE_TEXT(size_bytes), TD_ERROR_TEXT(error));
    }
    *out = s;
    return TD_OK;
}

td_code segment_adopt(segment **out, uint64_t id, int fd, td_status *st) {
    segment *s = malloc(sizeof *s);
    if (!s) {
        close(fd);
        return td_fail_memory(st, "a segment");
    }
    *s = (segment){.id = id, .fd = fd, .page_bytes = (size_t)sysconf(_SC_PAGESIZE)};
    const int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !examine(s, !(seals & F_SEAL_SHRINK))) {
        const int error = errno;
        segment_free(s);
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "cannot take over a stored segment: %s", TD_ERROR_TEXT(error));
    }
    *out = s;
    return TD_OK;
}

void segment_charge_existing(segment *s) {
    off_t start, end = 0;
    while ((start = lseek(s->fd, end, SEEK_DATA)) >= 0 && (end = lseek(s->fd, start, SEEK_HOLE)) > start)
        segment_set(s, PAGE_CHARGED, segment_pages_covered(s, (size_t)start, (size_t)(end - start)), true);
}

/* Under RLIMIT_AS, segments must leave room for the daemon's own heap, or it could not even refuse a request. */
static bool leaves_address_space(size_t size_bytes) {
    enum { N_SPARE_MAPPINGS = 4 };
    const size_t mapping_bytes = td_rlimit_mapping_bytes();
    if (mapping_bytes == SIZE_MAX)
        return true;
    size_bytes += N_SPARE_MAPPINGS * mapping_bytes;
    void *room = mmap(NULL, size_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return room != MAP_FAILED && munmap(room, size_bytes) == 0;
}

td_code segment_map(segment *s, td_status *st) {
    if (s->base)
        return TD_OK;
    void *base = leaves_address_space(s->size_bytes) ? td_map_segment(s->fd, 0, s->size_bytes, PROT_READ | PROT_WRITE)
                                                     : MAP_FAILED;
    if (base == MAP_FAILED)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "the daemon cannot map a shared memory segment of %s: %s",
                       TD_SIZE_TEXT(s->size_bytes), TD_ERROR_TEXT(errno));
    s->base = base;
    /* A core dump would read every hole, which allocates it. */
    madvise(base, s->size_bytes, MADV_DONTDUMP);
    return TD_OK;
}

void segment_unmap(segment *s) {
    if (s->base) {
        ASAN_UNPOISON_MEMORY_REGION(s->base, s->n_touched_pages * s->page_bytes);
        munmap(s->base, s->size_bytes);
    }
    s->base = NULL;
}

void segment_free(segment *s) {
    segment_unmap(s);
    if (s->fd >= 0)
        close(s->fd);
    for (int flag = 0; flag < PAGE_N_FLAGS; flag++)
        free(s->flags[flag]);
    free(s);
}

page_range segment_pages_touched(const segment *s, size_t offset, size_t size) {
    const int shift = __builtin_ctzl(s->page_bytes);
    return (page_range){offset >> shift, (offset + size + s->page_bytes - 1) >> shift};
}

page_range segment_pages_covered(const segment *s, size_t offset, size_t size) {
    const size_t first = (offset + s->page_bytes - 1) / s->page_bytes, end = (offset + size) / s->page_bytes;
    return (page_range){first, end > first ? end : first};
}

/* The bits of one word that lie in a range which overlaps it. */
static uint64_t word_mask(size_t word, page_range pages) {
    uint64_t mask = UINT64_MAX;
    if (pages.first > word * 64)
        mask &= UINT64_MAX << pages.first % 64;
    if (pages.end < word * 64 + 64)
        mask &= ~(UINT64_MAX << pages.end % 64);
    return mask;
}

size_t segment_count(const segment *s, page_flag flag, page_range pages) {
    size_t count = 0;
    for (size_t word = pages.first / 64; word * 64 < pages.end; word++)
        count += (size_t)__builtin_popcountll(s->flags[flag][word] & word_mask(word, pages));
    return count;
}

void segment_set(segment *s, page_flag flag, page_range pages, bool value) {
    for (size_t word = pages.first / 64; word * 64 < pages.end; word++) {
        const uint64_t mask = word_mask(word, pages);
        s->flags[flag][word] = value ? s->flags[flag][word] | mask : s->flags[flag][word] & ~mask;
    }
    if (value && pages.end > s->n_touched_pages)
        s->n_touched_pages = pages.end;
}

/* The end of the last page in the range that is (or is not) a candidate; pages.first if there is none. */
static size_t search_down(const segment *s, page_range pages, bool spare_recent, bool candidate) {
    for (size_t word = (pages.end + 63) / 64; pages.first < pages.end && word-- > pages.first / 64;) {
        const uint64_t bits = s->flags[PAGE_CHARGED][word] & ~(spare_recent ? s->flags[PAGE_RECENT][word] : 0);
        const uint64_t found = (candidate ? bits : ~bits) & word_mask(word, pages);
        if (found)
            return word * 64 + 64 - (size_t)__builtin_clzll(found);
    }
    return pages.first;
}

page_range segment_last_charged(const segment *s, page_range pages, bool spare_recent) {
    if (pages.end > s->n_touched_pages)
        pages.end = s->n_touched_pages;
    pages.end = search_down(s, pages, spare_recent, true);
    pages.first = search_down(s, pages, spare_recent, false);
    return pages;
}

/* Unlike a mount option or MADV_HUGEPAGE, MADV_COLLAPSE needs no setting of the system's, and never allocates more than
 * is asked for. It fills holes with zeros, but refuses a range that is nothing else. */
static void try_huge_page(const segment *s, char *start) {
    enum { SKIPS_AFTER_REFUSAL = 64 }; /* Where memory is fragmented, a refusal comes after a costly search. */
    static atomic_int n_to_skip;
    if (n_to_skip > 0)
        n_to_skip--;
    else if (madvise(start, s->page_bytes, MADV_POPULATE_WRITE) < 0 ||
             (madvise(start, TD_HUGE_PAGE_BYTES, MADV_COLLAPSE) < 0 && errno != EAGAIN))
        n_to_skip = SKIPS_AFTER_REFUSAL;
}

int segment_populate(const segment *s, page_range pages) {
    char *start = s->base + pages.first * s->page_bytes;
    const size_t size_bytes = (pages.end - pages.first) * s->page_bytes;
    if (s->wants_huge_pages && size_bytes == TD_HUGE_PAGE_BYTES && (uintptr_t)start % TD_HUGE_PAGE_BYTES == 0)
        try_huge_page(s, start);
    /* This also maps the pages, and takes no lock that other workers want. Before Linux 5.14 it is refused, and when
     * memory is short fallocate has the better errno. */
    if (madvise(start, size_bytes, MADV_POPULATE_WRITE) == 0)
        return 0;
    return change_pages(s, pages, 0);
}

void segment_punch(const segment *s, page_range pages) {
    const int error = punch(s, pages);
    if (error)
        log_warning("cannot give idle pages back to the system: errno %d", error);
}

bool segment_cut(const segment *s, size_t first_page) {
    if (ftruncate(s->fd, (off_t)(first_page * s->page_bytes)) < 0)
        return false;
    /* If this fails, segment_populate extends the file as it goes. */
    if (ftruncate(s->fd, (off_t)s->size_bytes) < 0)
        log_warning("cannot restore a segment's size: %s", TD_ERROR_TEXT(errno));
    return true;
}

td_code segment_share(int *out, const segment *s, int64_t mark, bool writable, td_status *st) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", s->fd);
    const int fd = open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = mark, .l_len = 1};
    if (fd < 0 || fcntl(fd, F_OFD_SETLK, &lock) < 0) {
        const int error = errno;
        if (fd >= 0)
            close(fd);
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "the daemon cannot reopen a segment through %s: %s", path,
                       strerror(error));
    }
    *out = fd;
    return TD_OK;
}

bool segment_find_lock(const segment *s, byte_range *bytes) {
    struct flock lock = {
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = bytes->start, .l_len = bytes->end - bytes->start};
    if (fcntl(s->fd, F_OFD_GETLK, &lock) < 0)
        return true; /* In doubt, the memory is left alone. */
    if (lock.l_type == F_UNLCK)
        return false;
    *bytes = (byte_range){lock.l_start, lock.l_len ? lock.l_start + lock.l_len : INT64_MAX};
    return true;
}
