/* Loads and stores for the *_avx2.c files. */
#ifndef KERNELS_CPU_AVX2_H
#define KERNELS_CPU_AVX2_H

#include "kernels/cpu/kernels.h"

#include <immintrin.h>

enum { AVX2_BYTES = 32 };

CPU_INLINE __m128i avx2_load_half(const char *src) { return _mm_loadu_si128((const __m128i_u *)src); }
CPU_INLINE __m256i avx2_load(const char *src) { return _mm256_loadu_si256((const __m256i_u *)src); }

/* A streaming store must be aligned, and is only fast if the rest of its cache line follows at once. */
CPU_INLINE void avx2_store(char *dst, __m256i value, bool stream) {
    if (__builtin_expect(stream, false)) /* Streaming waits for memory anyway. */
        _mm256_stream_si256((__m256i *)dst, value);
    else
        _mm256_storeu_si256((__m256i_u *)dst, value);
}

/* The hardware prefetchers stop at the end of each page. */
CPU_INLINE void avx2_read_ahead(const char *src) { __builtin_prefetch(src + 2048); }

#endif
