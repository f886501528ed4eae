/* Byte shuffles for so few planes that the transposing kernel's squares would be mostly empty. */
#include "kernels/cpu/vector/vector.h"

/* Interleaving n planes, or undoing it, permutes n * 16 bytes at a time, whatever the width of an element. Each strip
 * of a vector does one such permutation: output o is the OR, over the inputs i, of a byte shuffle by masks[o][i]. */
typedef struct {
    __m256i masks[CPU_FEW_PLANES][CPU_FEW_PLANES];
} permutation;

/* Byte b of the outputs, laid end to end, is byte from[b] of the inputs. */
CPU_INLINE void permutation_init(permutation *p, const char *from, size_t n) {
    EACH(o, n) {
        __m256i wanted = _mm256_broadcastsi128_si256(x86_load_128(from + o * STRIP_BYTES));
        EACH(i, n) {
            /* The saturating add sets the top bit, which selects zero, unless the byte is one of input i's. */
            __m256i within = _mm256_sub_epi8(wanted, _mm256_set1_epi8((char)(i * STRIP_BYTES)));
            p->masks[o][i] = _mm256_adds_epu8(within, _mm256_set1_epi8(0x70));
        }
    }
}

CPU_INLINE __m256i permute(const permutation *p, const __m256i *inputs, size_t n, size_t o) {
    __m256i output = _mm256_setzero_si256();
    EACH(i, n) output = _mm256_or_si256(output, _mm256_shuffle_epi8(inputs[i], p->masks[o][i]));
    return output;
}

/* Where byte b of plane c is in the packed form. The width is a power of two. */
CPU_INLINE size_t packed_offset(size_t b, size_t c, size_t n, size_t width) {
    return (b & -width) * n + c * width + (b & (width - 1));
}

/* In these two, the last step overlaps the one before it. */
CPU_INLINE void interleave_planes(char *packed, const char *const *planes, size_t width, size_t bytes, size_t n) {
    char from[CPU_FEW_PLANES * STRIP_BYTES];
    const char *src[CPU_FEW_PLANES];
    EACH(c, n) {
        src[c] = planes[c];
        for (size_t b = 0; b < STRIP_BYTES; b++)
            from[packed_offset(b, c, n, width)] = (char)(c * STRIP_BYTES + b);
    }
    permutation p;
    permutation_init(&p, from, n);
    for (size_t next = 0; next < bytes; next += VEC_BYTES) {
        const size_t at = cpu_min(next, bytes - VEC_BYTES);
        __m256i inputs[CPU_FEW_PLANES];
        __m128i strips[2 * CPU_FEW_PLANES];
        EACH(c, n) inputs[c] = vec_load(src[c] + at);
        EACH(o, n) {
            __m256i output = permute(&p, inputs, n, o);
            strips[o] = _mm256_castsi256_si128(output);
            strips[n + o] = _mm256_extracti128_si256(output, 1);
        }
        EACH(o, n)
        vec_store(packed + at * n + o * VEC_BYTES, _mm256_set_m128i(strips[2 * o + 1], strips[2 * o]), false);
    }
}

CPU_INLINE void deinterleave_planes(char *const *planes, const char *packed, size_t width, size_t bytes, size_t n) {
    char from[CPU_FEW_PLANES * STRIP_BYTES], *dst[CPU_FEW_PLANES];
    EACH(c, n) {
        dst[c] = planes[c];
        for (size_t b = 0; b < STRIP_BYTES; b++)
            from[c * STRIP_BYTES + b] = (char)packed_offset(b, c, n, width);
    }
    permutation p;
    permutation_init(&p, from, n);
    for (size_t next = 0; next < bytes; next += VEC_BYTES) {
        const size_t at = cpu_min(next, bytes - VEC_BYTES);
        const char *src = packed + at * n;
        __m256i inputs[CPU_FEW_PLANES];
        EACH(i, n) {
            inputs[i] =
                _mm256_set_m128i(x86_load_128(src + (n + i) * STRIP_BYTES), x86_load_128(src + i * STRIP_BYTES));
        }
        EACH(c, n) vec_store(dst[c] + at, permute(&p, inputs, n, c), false);
    }
}

/* Calls loop(..., n) with a constant n. */
#define WITH_PLANES(n, loop, ...)                                                                                      \
    ((n) == 2 ? loop(__VA_ARGS__, 2) : (n) == 3 ? loop(__VA_ARGS__, 3) : loop(__VA_ARGS__, 4))

static void interleave(char *packed, const char *const *planes, size_t n_planes, size_t width, size_t plane_bytes) {
    WITH_PLANES(n_planes, interleave_planes, packed, planes, width, plane_bytes);
}

static void deinterleave(char *const *planes, const char *packed, size_t n_planes, size_t width, size_t plane_bytes) {
    WITH_PLANES(n_planes, deinterleave_planes, planes, packed, width, plane_bytes);
}

const cpu_shuffle_kernels cpu_shuffle_avx2 = {interleave, deinterleave};
