/* Byte shuffles for so few planes that the transposing kernel's squares would be mostly empty. */
#include "kernels/cpu/vector/vector.h"

enum { MOST_PLANES = 4 };

/* Interleaving n planes, or undoing it, permutes n * 16 bytes at a time, whatever the width of an element. Each strip
 * of a vector does one such permutation: output o is the OR, over the inputs i, of a byte shuffle by masks[o][i]. */
typedef struct {
    __m256i masks[MOST_PLANES][MOST_PLANES];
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
CPU_INLINE void interleave_planes(cpu_matrices m, size_t n) {
    const size_t bytes = m.n_columns * m.width;
    char from[MOST_PLANES * STRIP_BYTES], *const first = m.columns[0];
    const char *planes[MOST_PLANES];
    EACH(c, n) {
        planes[c] = m.rows[c];
        for (size_t b = 0; b < STRIP_BYTES; b++)
            from[packed_offset(b, c, n, m.width)] = (char)(c * STRIP_BYTES + b);
    }
    permutation p;
    permutation_init(&p, from, n);
    for (size_t i = 0; i < m.count; i++, m.dst_at += m.dst_step, m.src_at += m.src_step)
        for (size_t next = 0; next < bytes; next += VEC_BYTES) {
            const size_t at = cpu_min(next, bytes - VEC_BYTES);
            char *packed = first + m.dst_at + at * n;
            __m256i inputs[MOST_PLANES];
            __m128i strips[2 * MOST_PLANES];
            EACH(c, n) inputs[c] = vec_load(planes[c] + m.src_at + at);
            EACH(o, n) {
                __m256i output = permute(&p, inputs, n, o);
                strips[o] = _mm256_castsi256_si128(output);
                strips[n + o] = _mm256_extracti128_si256(output, 1);
            }
            EACH(o, n) vec_store(packed + o * VEC_BYTES, _mm256_set_m128i(strips[2 * o + 1], strips[2 * o]), false);
        }
}

CPU_INLINE void deinterleave_planes(cpu_matrices m, size_t n) {
    const size_t bytes = m.n_rows * m.width;
    char from[MOST_PLANES * STRIP_BYTES], *planes[MOST_PLANES];
    const char *const first = m.rows[0];
    EACH(c, n) {
        planes[c] = m.columns[c];
        for (size_t b = 0; b < STRIP_BYTES; b++)
            from[c * STRIP_BYTES + b] = (char)packed_offset(b, c, n, m.width);
    }
    permutation p;
    permutation_init(&p, from, n);
    for (size_t i = 0; i < m.count; i++, m.dst_at += m.dst_step, m.src_at += m.src_step)
        for (size_t next = 0; next < bytes; next += VEC_BYTES) {
            const size_t at = cpu_min(next, bytes - VEC_BYTES);
            const char *packed = first + m.src_at + at * n;
            __m256i inputs[MOST_PLANES];
            EACH(s, n) {
                inputs[s] = _mm256_set_m128i(x86_load_128(packed + (n + s) * STRIP_BYTES),
                                             x86_load_128(packed + s * STRIP_BYTES));
            }
            EACH(c, n) vec_store(planes[c] + m.dst_at + at, permute(&p, inputs, n, c), false);
        }
}

/* Calls loop(m, n) with a constant n. */
#define WITH_PLANES(n, loop, m) ((n) == 2 ? loop(m, 2) : (n) == 3 ? loop(m, 3) : loop(m, 4))

static void interleave(const cpu_matrices *m) { WITH_PLANES(m->n_rows, interleave_planes, *m); }
static void deinterleave(const cpu_matrices *m) { WITH_PLANES(m->n_columns, deinterleave_planes, *m); }

const cpu_shuffle_kernels cpu_shuffle_avx2 = {interleave, deinterleave, MOST_PLANES, VEC_BYTES};
