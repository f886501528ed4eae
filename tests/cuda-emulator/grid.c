/* Running a kernel. Blocks run one after another, and in a block each thread runs until it ends or meets a barrier.
 * Threads that meet none share a fiber. */
#include "tests/cuda-emulator/dialect.h"
#include "tests/cuda-emulator/fiber.h"

#include <stdlib.h>

enum { MAX_THREADS = 1024, WARP = 32, MAX_WATCHED = 64, ENDED = 0 };

typedef struct {
    fiber fiber;
    uint32_t thread;
    int line; /* Of the barrier where it stands, or ENDED. */
} runner;

/* The first accesses of each thread in one block, to tell how well a warp's would coalesce. */
typedef struct {
    size_t n[MAX_THREADS];
    struct {
        uintptr_t address;
        size_t size;
    } seen[MAX_THREADS][MAX_WATCHED];
} watch;

uint32_t grid_thread, grid_block;

static struct {
    CUfunction kernel;
    const void *args;
    uint32_t n_threads, n_started, n_ended;
    bool is_backward, is_watched;
    void *shared;
    fiber scheduler;
    runner *running;
} grid;

static runner runners[MAX_THREADS];
static watch loads, stores;

static uint32_t in_order(uint32_t i, uint32_t n) { return grid.is_backward ? n - 1 - i : i; }

static void run_threads(void) {
    fiber_arrive();
    for (runner *self = grid.running;; fiber_switch(&self->fiber, &grid.scheduler)) {
        while (grid.n_started < grid.n_threads) {
            grid_thread = self->thread = in_order(grid.n_started++, grid.n_threads);
            grid.kernel->thread(grid.args);
            grid.n_ended++;
        }
        self->line = ENDED;
    }
}

static void resume(runner *r) {
    if (!r->fiber.bottom)
        fiber_init(&r->fiber, run_threads);
    grid.running = r;
    grid_thread = r->thread;
    fiber_switch(&grid.scheduler, &r->fiber);
}

void grid_barrier(int line) {
    grid.running->line = line;
    fiber_switch(&grid.running->fiber, &grid.scheduler);
}

static bool stand_together(size_t n_runners) {
    for (size_t i = 1; i < n_runners; i++)
        if (runners[i].line != runners[0].line)
            return false;
    return grid.n_ended == 0;
}

static void run_block(void) {
    size_t n_runners = 0;
    grid.n_started = grid.n_ended = 0;
    while (grid.n_started < grid.n_threads)
        resume(&runners[n_runners++]);
    while (grid.n_ended < grid.n_threads) {
        if (!stand_together(n_runners) && !current->sticky)
            complain(ERROR_LAUNCH_FAILED, "%s: not every thread of block %u meets the same barrier", grid.kernel->name,
                     grid_block);
        for (size_t i = 0; i < n_runners; i++)
            if (runners[i].line != ENDED)
                resume(&runners[i]);
    }
    free(grid.shared);
    grid.shared = NULL;
}

void *grid_shared(size_t size) {
    if (!grid.shared) {
        if (!(grid.shared = malloc(size)))
            abort();
        memset(grid.shared, 0xff, size);
    }
    return grid.shared;
}

void *grid_access(const void *address, size_t size, size_t alignment, bool is_store) {
    watch *w = is_store ? &stores : &loads;
    if (grid.is_watched && w->n[grid_thread] < MAX_WATCHED) {
        w->seen[grid_thread][w->n[grid_thread]].address = (uintptr_t)address;
        w->seen[grid_thread][w->n[grid_thread]++].size = size;
    }
    const bool is_aligned = ((uintptr_t)address & (alignment - 1)) == 0;
    void *bytes = memory_behind((uintptr_t)address, size);
    const bool is_allowed = bytes && !(is_store && memory_is_read_only((uintptr_t)address));
    if (is_allowed && is_aligned)
        return bytes;
    if (!current->sticky)
        complain(is_allowed ? ERROR_MISALIGNED_ADDRESS : ERROR_ILLEGAL_ADDRESS,
                 "%s: thread %u of block %u %s %zu bytes %s", grid.kernel->name, grid_thread, grid_block,
                 is_store ? "stores" : "loads", size,
                 is_allowed ? "at a misaligned address"
                 : bytes    ? "in read-only memory"
                            : "outside device memory");
    static vec harmless[16];
    return memset(harmless, 0, sizeof harmless);
}

/* Compares each thread's nth access with that of the thread before it in its warp. Gives the share that start where
 * the neighbour's ends. */
static double share_adjacent(const watch *w) {
    size_t n_pairs = 0, n_adjacent = 0;
    for (uint32_t t = 1; t < grid.n_threads; t++) {
        for (size_t i = 0; t % WARP != 0 && i < w->n[t] && i < w->n[t - 1]; i++, n_pairs++)
            n_adjacent += w->seen[t][i].address == w->seen[t - 1][i].address + w->seen[t - 1][i].size;
    }
    return n_pairs ? (double)n_adjacent / (double)n_pairs : 0;
}

static double mean_size(const watch *w) {
    size_t n = 0, total = 0;
    for (uint32_t t = 0; t < grid.n_threads; t++)
        for (size_t i = 0; i < w->n[t]; i++, n++)
            total += w->seen[t][i].size;
    return n ? (double)total / (double)n : 0;
}

void grid_run(CUfunction kernel, unsigned n_blocks, unsigned n_threads, const void *args) {
    const char *order = SETTING("ORDER");
    const bool is_traced = SETTING("TRACE") != NULL;
    grid.kernel = kernel;
    grid.args = args;
    grid.n_threads = n_threads;
    grid.is_backward = order && strcmp(order, "backward") == 0;
    memset(loads.n, 0, sizeof loads.n);
    memset(stores.n, 0, sizeof stores.n);
    for (uint32_t i = 0; i < n_blocks && !current->sticky; i++) {
        grid_block = in_order(i, n_blocks);
        grid.is_watched = is_traced && grid_block == (n_blocks - 1) / 2;
        run_block();
    }
    if (is_traced)
        trace("launch",
              "\"kernel\": \"%s\", \"blocks\": %u, \"load_bytes\": %.2f, \"store_bytes\": %.2f, \"loads_adjacent\": "
              "%.2f, "
              "\"stores_adjacent\": %.2f",
              kernel->name, n_blocks, mean_size(&loads), mean_size(&stores), share_adjacent(&loads),
              share_adjacent(&stores));
}
