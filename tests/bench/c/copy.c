/* copy BYTES: the time of the fastest of several ways to copy that much on every core, between buffers that exist. */
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "tests/bench/c/measure.h"

enum { N_UNTIMED = 2, N_TIMED = 5, LINE_BYTES = 64, MOST_RUNS = 4 };

typedef struct {
    size_t n_threads, share_bytes;
    atomic_size_t n_arrivals;
} team;

#ifdef __x86_64__
/* Reading distant runs in turn keeps more loads in flight than reading one does. */
__attribute__((target("avx2"))) static void stream(char *to, const char *from, size_t size, size_t n_runs) {
    const size_t run_bytes = size / n_runs;
    for (size_t line = 0; line < run_bytes; line += LINE_BYTES)
        for (size_t at = line; at < size; at += run_bytes) {
            _mm256_stream_si256((__m256i *)(to + at), _mm256_load_si256((const __m256i *)(from + at)));
            _mm256_stream_si256((__m256i *)(to + at) + 1, _mm256_load_si256((const __m256i *)(from + at) + 1));
        }
    _mm_sfence();
}
#endif

/* With non-temporal stores, unless n_runs is 0 or the processor lacks AVX2. */
static void copy(char *to, const char *from, size_t size, size_t n_runs) {
#ifdef __x86_64__
    if (n_runs > 0 && __builtin_cpu_supports("avx2")) {
        stream(to, from, size, n_runs);
        return;
    }
#endif
    (void)n_runs;
    memcpy(to, from, size);
}

/* It spins, so that no time goes on waking a thread. */
static void meet(team *t) {
    const size_t goal = (atomic_fetch_add(&t->n_arrivals, 1) / t->n_threads + 1) * t->n_threads;
    while (atomic_load(&t->n_arrivals) < goal)
        sched_yield();
}

static double time_on_pages(team *t, int advice) {
    const size_t size = t->share_bytes;
    char *from = mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(from != MAP_FAILED, "out of memory");
    madvise(from, 2 * size, advice); /* A kernel without huge pages refuses, and gives plain ones. */
    char *to = from + size;
    double best = INFINITY;
    for (size_t n_runs = 0; n_runs <= MOST_RUNS; n_runs = n_runs ? 2 * n_runs : 1) {
        memset(from, (int)n_runs + 1, size);
        double seconds[N_UNTIMED + N_TIMED];
        for (size_t i = 0; i < N_UNTIMED + N_TIMED; i++) {
            meet(t);
            const double start = now_seconds();
            copy(to, from, size, n_runs);
            meet(t);
            seconds[i] = now_seconds() - start;
        }
        require(memcmp(to, from, size) == 0, "wrong result");
        best = fmin(best, quantile(seconds + N_UNTIMED, N_TIMED, 0.5));
    }
    munmap(from, 2 * size);
    return best;
}

static double time_share(team *t) {
    const double plain = time_on_pages(t, MADV_NOHUGEPAGE);
    return fmin(plain, time_on_pages(t, MADV_HUGEPAGE));
}

static void *help(void *t) {
    time_share(t);
    return NULL;
}

int main(int argc, char **argv) {
    require(argc == 2, "usage: copy BYTES");
    cpu_set_t cores;
    require(sched_getaffinity(0, sizeof cores, &cores) == 0, "cannot count the cores");
    const size_t n_threads = (size_t)CPU_COUNT(&cores), grain = MOST_RUNS * LINE_BYTES;
    team t = {.n_threads = n_threads, .share_bytes = (size_t)positive(argv[1]) / n_threads / grain * grain};

    pthread_t threads[CPU_SETSIZE];
    for (size_t i = 1; i < n_threads; i++)
        require(pthread_create(&threads[i], NULL, help, &t) == 0, "cannot start a thread");
    printf("%g\n", time_share(&t));
    for (size_t i = 1; i < n_threads; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
