/* The casts to and from float32 that AVX2 and F16C have instructions for. */
#include "kernels/cpu/vector/numbers.h"

enum { N_FLOATS = VEC_BYTES / sizeof(float) };

CPU_INLINE __m256i load_floats(scalar_type from, const char *src) {
    switch (from) {
    case SCALAR_U8:
        return (__m256i)_mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(src)));
    case SCALAR_I8:
        return (__m256i)_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(src)));
    case SCALAR_U16:
        return (__m256i)_mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(x86_load_128(src)));
    case SCALAR_I16:
        return (__m256i)_mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(x86_load_128(src)));
    case SCALAR_I32:
        return (__m256i)_mm256_cvtepi32_ps(vec_load(src));
    case SCALAR_F32:
        return vec_load(src);
    case SCALAR_F64:
        return (__m256i)_mm256_set_m128(_mm256_cvtpd_ps((__m256d)vec_load(src + VEC_BYTES)),
                                        _mm256_cvtpd_ps((__m256d)vec_load(src)));
    case SCALAR_F16:
    case SCALAR_BF16:
        return vec_from_halves(from, vec_load_low(src, VEC_BYTES / 2));
    default:
        __builtin_trap();
    }
}

/* As scalar_saturate_float, for int32. The instruction gives the least integer for anything that does not fit. */
CPU_INLINE __m256i saturate(__m256i floats) {
    const __m256 x = (__m256)floats;
    const __m256i too_large = (__m256i)_mm256_cmp_ps(x, _mm256_set1_ps(0x1p31F), _CMP_GE_OQ);
    return (_mm256_cvttps_epi32(x) ^ too_large) & (__m256i)_mm256_cmp_ps(x, x, _CMP_ORD_Q);
}

/* One vector of results. */
CPU_INLINE __m256i cast_vector(scalar_type from, scalar_type to, const char *src) {
    if (to == SCALAR_F64)
        return (__m256i)_mm256_cvtps_pd((__m128)x86_load_128(src));
    __m256i v[sizeof(float)];
    const size_t n_vectors = sizeof(float) / SCALAR_BYTES(to);
    EACH(i, n_vectors) {
        v[i] = load_floats(from, src + i * N_FLOATS * SCALAR_BYTES(from));
        v[i] = SCALAR_IS_INTEGER(to) ? saturate(v[i]) : v[i];
    }
    if (SCALAR_BYTES(to) == sizeof(float))
        return v[0];
    if (to == SCALAR_F16)
        return _mm256_set_m128i(X86_TO_128(vec_to_float16(v[1])), X86_TO_128(vec_to_float16(v[0])));
    if (to == SCALAR_BF16)
        return _mm256_permute4x64_epi64(
            _mm256_packus_epi32(vec_round_to_bfloat(vec_quiet_nans(v[0])), vec_round_to_bfloat(vec_quiet_nans(v[1]))),
            0xd8);
    /* The packs saturate, and work within each half of a vector. */
    const __m256i low = to == SCALAR_U16 ? _mm256_packus_epi32(v[0], v[1]) : _mm256_packs_epi32(v[0], v[1]);
    if (SCALAR_BYTES(to) == 2)
        return _mm256_permute4x64_epi64(low, 0xd8);
    const __m256i high = _mm256_packs_epi32(v[2], v[3]);
    return _mm256_permutevar8x32_epi32(to == SCALAR_U8 ? _mm256_packus_epi16(low, high) : _mm256_packs_epi16(low, high),
                                       _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

CPU_INLINE void cast(scalar_type from, scalar_type to, char *dst, const char *src, size_t count, bool stream) {
    const size_t step = CPU_LINE_BYTES / SCALAR_BYTES(to), src_bytes = step * SCALAR_BYTES(from);
    stream &= cpu_bytes_to_line(dst) == 0;
    for (; count >= step; count -= step, dst += CPU_LINE_BYTES, src += src_bytes) {
        for (size_t at = 0; at < src_bytes; at += CPU_LINE_BYTES)
            vec_read_ahead(src + at);
        const __m256i low = cast_vector(from, to, src), high = cast_vector(from, to, src + src_bytes / 2);
        vec_store(dst, low, stream);
        vec_store(dst + VEC_BYTES, high, stream);
    }
    if (count > 0)
        cpu_cast_c(from, to)(dst, src, count, false);
}

#define WITH_F32(X, type) X(F32, type) X(type, F32)
/* clang-format off */
#define CASTS(X)                                                                                                       \
    WITH_F32(X, U8) WITH_F32(X, I8) WITH_F32(X, U16) WITH_F32(X, I16) WITH_F32(X, I32)                                 \
    WITH_F32(X, F16) WITH_F32(X, BF16) WITH_F32(X, F64)
/* clang-format on */

CASTS(CPU_DEFINE_CAST)

cpu_cast_kernel *cpu_cast_avx2(scalar_type from, scalar_type to) {
    switch (CPU_CAST_KEY(from, to)) {
        CASTS(CPU_LIST_CAST)
    default:
        return cpu_cast_c(from, to);
    }
}
