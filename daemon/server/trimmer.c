/* Gives the daemon's freed heap back to the system, once the daemon is idle or holds far less than it did. After that
 * the trimmer sleeps until something happens. */
#include "daemon/server/server.h"
#include "proto/free_list.h"

#include <limits.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    PERIOD_MS = 1000,
    WORTHWHILE_BYTES = 4 << 20, /* The least fall in bookkeeping for which a busy daemon trims. */
    /* A trim visits every free block. With millions of them, it must not take more than a small share of the time. */
    REST_FACTOR = 50,
    QUICK_HEAP_BYTES = 16 << 20, /* A heap of this size is trimmed within a millisecond or two. */
    PIECE_BYTES = 256 << 10,
    LEAST_MAPPED_BYTES = 16 << 20, /* Smaller blocks reuse the heap's pages, and calloc has to clear them. */
};

/* malloc_trim would give back all the free pages without a pause, which takes 20 ms for a million slots. So this first
 * allocates the heap's large free blocks, a piece at a time, and gives back the pages of each. */
static void discard_free_pages(const trimmer *t) {
    const uintptr_t end = (uintptr_t)sbrk(0), page_bytes = (uintptr_t)sysconf(_SC_PAGESIZE);
    void **last = NULL;
    for (bool is_in_heap = end > t->heap_start + QUICK_HEAP_BYTES; is_in_heap; chore_pause_if_due()) {
        void **piece = malloc(PIECE_BYTES);
        if (!piece)
            break;
        *piece = last;
        last = piece;
        is_in_heap = (uintptr_t)piece >= t->heap_start && (uintptr_t)piece < end;
        char *pages = (char *)(piece + 1) + -(uintptr_t)(piece + 1) % page_bytes;
        (void)madvise(pages, PIECE_BYTES - page_bytes, MADV_DONTNEED);
    }
    for (void **next; last; last = next, chore_pause()) {
        next = *last;
        free(last);
    }
}

static void trim(void *context) {
    trimmer *t = context;
    t->rest_until_ns = UINT64_MAX;
    while (journal_trim())
        chore_pause_if_due();
    td_free_list_empty_listed();
    discard_free_pages(t);
    const uint64_t start_ns = uv_hrtime();
    malloc_trim(0);
    t->peak_bytes = bookkeeping.used_bytes;
    t->rest_until_ns = start_ns + REST_FACTOR * (uv_hrtime() - start_ns);
}

/* A load that rises and falls within each period keeps its heap, which it is about to use again. */
static void end_period(uv_timer_t *timer) {
    trimmer *t = container_of(timer, trimmer, timer);
    const bool has_shrunk = t->peak_bytes > 2 * t->period_peak_bytes + WORTHWHILE_BYTES;
    if ((!t->is_busy || has_shrunk) && uv_hrtime() >= t->rest_until_ns) {
        chore_run(trim, t);
        if (!t->is_busy)
            uv_timer_stop(timer);
    }
    t->is_busy = false;
    t->period_peak_bytes = 0;
}

/* Expiries and the ends of leases free memory too, with no request. */
static void before_poll(uv_prepare_t *watch) {
    trimmer *t = container_of(watch, trimmer, watch);
    t->is_busy |= bookkeeping.used_bytes != t->last_bytes;
    t->last_bytes = bookkeeping.used_bytes;
    if (t->last_bytes > t->period_peak_bytes)
        t->period_peak_bytes = t->last_bytes;
    if (t->last_bytes > t->peak_bytes)
        t->peak_bytes = t->last_bytes;
    if (t->is_busy && !uv_is_active((uv_handle_t *)&t->timer))
        uv_timer_start(&t->timer, end_period, PERIOD_MS, PERIOD_MS);
}

void trimmer_start(trimmer *t, uv_loop_t *loop) {
    /* glibc merges all the blocks in its fast bins at once, which takes 100 ms after a million handles have ended. */
    mallopt(M_MXFAST, 0);
    /* Otherwise one call of free could shrink the heap by gigabytes. Setting one threshold fixes the other. */
    mallopt(M_TRIM_THRESHOLD, INT_MAX);
    mallopt(M_MMAP_THRESHOLD, LEAST_MAPPED_BYTES);
    t->heap_start = (uintptr_t)sbrk(0) - mallinfo2().arena;
    uv_timer_init(loop, &t->timer);
    uv_prepare_init(loop, &t->watch);
    uv_prepare_start(&t->watch, before_poll);
}
