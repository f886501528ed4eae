#include "client/lib/base/copy.h"

#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum {
    BLOCK_BYTES = 64 << 10,
    STREAM_BYTES = 8 << 20, /* From here up, little of a copy would still be in a cache when it is read. */
};

/* Of data that has just been made, the end is what the core's own cache still has. */
static void copy_last_block_first(char *to, const char *from, size_t size_bytes) {
    for (; size_bytes > BLOCK_BYTES; size_bytes -= BLOCK_BYTES)
        memcpy(to + size_bytes - BLOCK_BYTES, from + size_bytes - BLOCK_BYTES, BLOCK_BYTES);
    memcpy(to, from, size_bytes);
}

#ifdef __x86_64__

enum { LINE_BYTES = 64, STEP_BYTES = 2 * LINE_BYTES, STEP_VECTORS = STEP_BYTES / sizeof(__m256i) };

__attribute__((target("avx"))) static inline void stream_step(char *to, const char *from) {
    __m256i vectors[STEP_VECTORS];
#pragma GCC unroll 4
    for (size_t i = 0; i < STEP_VECTORS; i++)
        vectors[i] = _mm256_loadu_si256((const void *)(from + i * sizeof *vectors));
#pragma GCC unroll 4
    for (size_t i = 0; i < STEP_VECTORS; i++)
        _mm256_stream_si256((void *)(to + i * sizeof *vectors), vectors[i]);
}

/* Non-temporal stores skip reading the destination, which nearly halves the time. glibc uses them only from a size that
 * it derives from the last-level cache, and that can be hundreds of MiB. Two runs at once keep more reads in flight. */
__attribute__((target("avx"))) static void stream(char *to, const char *from, size_t size_bytes) {
    const size_t head = -(uintptr_t)to % LINE_BYTES, half = (size_bytes - head) / 2 / STEP_BYTES * STEP_BYTES;
    memcpy(to, from, head);
    for (size_t at = head; at < head + half; at += STEP_BYTES) {
        stream_step(to + at, from + at);
        stream_step(to + at + half, from + at + half);
    }
    const size_t done = head + 2 * half;
    memcpy(to + done, from + done, size_bytes - done);
    _mm_sfence();
}

#endif

void td_copy(void *to, const void *from, size_t size_bytes) {
    if (size_bytes < STREAM_BYTES)
        copy_last_block_first(to, from, size_bytes);
#ifdef __x86_64__
    else if (__builtin_cpu_supports("avx"))
        stream(to, from, size_bytes);
#endif
    else
        memcpy(to, from, size_bytes);
}
