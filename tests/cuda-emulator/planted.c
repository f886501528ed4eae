/* Kernels that can be given a bug, to show that the emulator catches it. */
#include "tests/cuda-emulator/dialect.h"

enum { N_THREADS = 256 };
enum { NO_BUG, NO_BARRIER, DIVERGENT_BARRIER, SHARED_OVERRUN };

typedef struct {
    uint64_t dst, src, bug;
} planted_args;

/* dst[i] = src[i - 1], through shared memory. Without the barrier it is still right if threads run in rising order. */
KERNEL(planted_shift, planted_args) {
    SHARED(uint32_t, words, N_THREADS);
    words[THREAD + (args->bug == SHARED_OVERRUN)] = LOAD(uint32_t, MEMORY(args->src) + 4 * THREAD);
    if (args->bug != NO_BARRIER && (args->bug != DIVERGENT_BARRIER || THREAD % 2))
        BARRIER();
    STORE(uint32_t, MEMORY(args->dst) + 4 * THREAD, THREAD ? words[THREAD - 1] : 0);
}

/* Copies a vector for each thread. With a bug, neighbouring threads take distant vectors. */
KERNEL(planted_copy, planted_args) {
    const uint32_t i = args->bug ? THREAD % 16 * 16 + THREAD / 16 : THREAD;
    STORE(vec, MEMORY(args->dst) + i * sizeof(vec), LOAD(vec, MEMORY(args->src) + i * sizeof(vec)));
}
