/* What the *_avx2.c files share. */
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

/* ---- Arithmetic, on vectors of sums of any kind ---- */

#define EACH_VECTOR(v, n) _Pragma("GCC unroll 4") for (size_t v = 0; (v) < (n); (v)++)

#define AVX2_VECTOR(type) type __attribute__((vector_size(AVX2_BYTES)))
#define AVX2_OPERATE(type, a, operator, b) ((__m256i)((AVX2_VECTOR(type))(a) operator(AVX2_VECTOR(type))(b)))

CPU_INLINE size_t avx2_count(cpu_sum_kind kind) { return AVX2_BYTES / cpu_sum_bytes(kind); }

CPU_INLINE __m256i avx2_repeat(uint64_t bits, size_t bytes) {
    return _mm256_set1_epi64x((long long)cpu_repeat(bits, bytes));
}

/* The instructions give their second operand for two zeros or a NaN, so floats take both orders. */
CPU_INLINE __m256i avx2_maximum(scalar_type type, __m256i a, __m256i b) {
    const __m256 x = (__m256)a, y = (__m256)b;
    const __m256d u = (__m256d)a, v = (__m256d)b;
    switch (type) {
    case SCALAR_F32:
        return ((__m256i)_mm256_max_ps(x, y) & (__m256i)_mm256_max_ps(y, x)) |
               (__m256i)_mm256_cmp_ps(x, y, _CMP_UNORD_Q);
    case SCALAR_F64:
        return ((__m256i)_mm256_max_pd(u, v) & (__m256i)_mm256_max_pd(v, u)) |
               (__m256i)_mm256_cmp_pd(u, v, _CMP_UNORD_Q);
    case SCALAR_I8:
        return _mm256_max_epi8(a, b);
    case SCALAR_U8:
        return _mm256_max_epu8(a, b);
    case SCALAR_I16:
        return _mm256_max_epi16(a, b);
    case SCALAR_U16:
        return _mm256_max_epu16(a, b);
    case SCALAR_I32:
        return _mm256_max_epi32(a, b);
    case SCALAR_U32:
        return _mm256_max_epu32(a, b);
    case SCALAR_I64:
        return _mm256_blendv_epi8(b, a, _mm256_cmpgt_epi64(a, b));
    case SCALAR_U64:
        return _mm256_blendv_epi8(b, a, AVX2_OPERATE(uint64_t, a, >, b));
    default:
        __builtin_trap();
    }
}

CPU_INLINE __m256i avx2_minimum(scalar_type type, __m256i a, __m256i b) {
    if (type == SCALAR_F32)
        return (__m256i)_mm256_min_ps((__m256)a, (__m256)b) | (__m256i)_mm256_min_ps((__m256)b, (__m256)a);
    if (type == SCALAR_F64)
        return (__m256i)_mm256_min_pd((__m256d)a, (__m256d)b) | (__m256i)_mm256_min_pd((__m256d)b, (__m256d)a);
    return a ^ b ^ avx2_maximum(type, a, b);
}

/* Applies a reduction's function to two vectors. */
CPU_INLINE __m256i avx2_plus(cpu_sum_kind kind, __m256i a, __m256i b) {
    const scalar_type type = cpu_type(cpu_widened_kind(kind));
    if (cpu_function(kind) == JOB_MAXIMUM)
        return avx2_maximum(type, a, b);
    if (cpu_function(kind) == JOB_MINIMUM)
        return avx2_minimum(type, a, b);
    if (cpu_function(cpu_widened_kind(kind)) != JOB_ADD)
        __builtin_trap();
    return type == SCALAR_BOOL       ? (__m256i)(a | b)
           : type == SCALAR_F32      ? AVX2_OPERATE(float, a, +, b)
           : type == SCALAR_F64      ? AVX2_OPERATE(double, a, +, b)
           : SCALAR_BYTES(type) == 1 ? _mm256_add_epi8(a, b)
           : SCALAR_BYTES(type) == 2 ? _mm256_add_epi16(a, b)
           : SCALAR_BYTES(type) == 4 ? _mm256_add_epi32(a, b)
                                     : _mm256_add_epi64(a, b);
}

CPU_INLINE __m256i avx2_widen_halves(scalar_type type, __m128i halves) {
    return type == SCALAR_F16 ? (__m256i)_mm256_cvtph_ps(halves) : _mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16);
}

CPU_INLINE __m256i avx2_widen_to_64(scalar_type type, const char *src) {
    const bool is_signed = SCALAR_KIND(type) == SCALAR_SIGNED;
    if (SCALAR_BYTES(type) == 1)
        return is_signed ? _mm256_cvtepi8_epi64(_mm_loadu_si32(src)) : _mm256_cvtepu8_epi64(_mm_loadu_si32(src));
    if (SCALAR_BYTES(type) == 2)
        return is_signed ? _mm256_cvtepi16_epi64(_mm_loadu_si64(src)) : _mm256_cvtepu16_epi64(_mm_loadu_si64(src));
    return is_signed ? _mm256_cvtepi32_epi64(avx2_load_half(src)) : _mm256_cvtepu32_epi64(avx2_load_half(src));
}

/* The v-th vector of sums from these elements. */
CPU_INLINE __m256i avx2_widen(cpu_sum_kind kind, const char *elements, size_t v) {
    elements += v * avx2_count(kind) * cpu_element_bytes(kind);
    if (cpu_is_half(cpu_type(kind)))
        return avx2_widen_halves(cpu_type(kind), avx2_load_half(elements));
    return cpu_function(kind) == JOB_MEAN ? avx2_widen_to_64(cpu_type(kind), elements) : avx2_load(elements);
}

CPU_INLINE __m256i avx2_round_to_bfloat(__m256i floats) {
    __m256i odd = _mm256_srli_epi32(floats, 16) & _mm256_set1_epi32(1);
    __m256i rounded = _mm256_add_epi32(_mm256_add_epi32(floats, odd), _mm256_set1_epi32(0x7fff));
    __m256i is_nan = (__m256i)_mm256_cmp_ps((__m256)floats, (__m256)floats, _CMP_UNORD_Q);
    return _mm256_srli_epi32(_mm256_blendv_epi8(rounded, floats | _mm256_set1_epi32(0x00400000), is_nan), 16);
}

/* Two vectors of floats as one of halves. */
CPU_INLINE __m256i avx2_narrow_to_halves(scalar_type type, __m256i low, __m256i high) {
    if (type == SCALAR_F16)
        return _mm256_set_m128i(_mm256_cvtps_ph((__m256)high, _MM_FROUND_TO_NEAREST_INT),
                                _mm256_cvtps_ph((__m256)low, _MM_FROUND_TO_NEAREST_INT));
    return _mm256_permute4x64_epi64(_mm256_packus_epi32(avx2_round_to_bfloat(low), avx2_round_to_bfloat(high)), 0xd8);
}

/* Stores sums as elements. n_vectors is 1 or even. */
CPU_INLINE void avx2_narrow(cpu_sum_kind kind, char *elements, const __m256i *sums, size_t n_vectors, bool stream) {
    const scalar_type type = cpu_type(kind);
    if (cpu_widened_kind(kind) == kind) {
        EACH_VECTOR(v, n_vectors) avx2_store(elements + v * AVX2_BYTES, sums[v], stream);
    } else if (!cpu_is_half(type)) {
        cpu_narrow(kind, elements, sums, n_vectors * avx2_count(kind));
    } else if (n_vectors == 1) {
        _mm_storeu_si128((__m128i_u *)elements, _mm256_castsi256_si128(avx2_narrow_to_halves(type, sums[0], sums[0])));
    } else {
        EACH_VECTOR(v, n_vectors / 2) {
            avx2_store(elements + v * AVX2_BYTES, avx2_narrow_to_halves(type, sums[2 * v], sums[2 * v + 1]), stream);
        }
    }
}

#endif
