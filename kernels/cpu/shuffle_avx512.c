/* Shuffles for up to 16 planes. With their number rounded up to a power of two, a vector is that many *shares*. One
 * permutation sorts some packed bytes into a share for each plane, and transposing as many such vectors as there are
 * shares then gives a vector of each plane. So the width of a unit changes only the permutation. */
#include "kernels/cpu/vector/squares.h"

#include <stdalign.h>

enum { MOST_PLANES = 16 };

/* How one vector of each plane, or all of it if that is less, lies on the packed side. */
typedef struct {
    vec indices;
    size_t n_planes, step_bytes;
    uint64_t plane_mask, packed_masks[MOST_PLANES];
} layout;

static uint64_t mask_of(size_t bytes) { return bytes ? UINT64_MAX >> (64 - bytes) : 0; }

CPU_INLINE void layout_init(layout *l, size_t n_planes, size_t width, size_t plane_bytes, bool packs, size_t n_shares) {
    const uint32_t n = (uint32_t)n_planes, share = (uint32_t)(VEC_BYTES / n_shares), per_row = 0x10000 / n + 1;
    const uint32_t within = (uint32_t)width - 1, shift = (uint32_t)__builtin_ctzl(width);
    alignas(VEC_BYTES) char indices[VEC_BYTES];
    for (uint32_t i = 0; i < VEC_BYTES; i++) {
        const uint32_t row = (i >> shift) * per_row >> 16, plane = (i >> shift) - row * n;
        const uint32_t from = packs ? plane * share + (row << shift) : (i % share & ~within) * n + (i / share << shift);
        indices[i] = (char)(from + (i & within));
    }
    l->indices = vec_load(indices);
    l->n_planes = n_planes;
    l->step_bytes = cpu_min(plane_bytes, VEC_BYTES);
    l->plane_mask = mask_of(l->step_bytes);
    for (size_t i = 0; i < n_shares; i++)
        l->packed_masks[i] = mask_of(n * cpu_min(share, l->step_bytes - cpu_min(l->step_bytes, i * share)));
}

CPU_INLINE void transpose_shares(vec *v, size_t n_shares) {
    if (n_shares > 2) {
        vec_transpose(v, VEC_BYTES / n_shares);
        return;
    }
    const vec low = _mm512_shuffle_i64x2(v[0], v[1], 0x44);
    v[1] = _mm512_shuffle_i64x2(v[0], v[1], 0xee);
    v[0] = low;
}

/* Masks are slower, so these two do without where that is harmless. */
CPU_INLINE vec load(const char *src, uint64_t mask, bool is_whole) {
    return is_whole ? vec_load(src) : _mm512_maskz_loadu_epi8(mask, src);
}

CPU_INLINE void store(char *dst, vec v, uint64_t mask, bool is_whole) {
    is_whole ? vec_store(dst, v, false) : _mm512_mask_storeu_epi8(dst, mask, v);
}

/* In these two, the last step overlaps the one before it. `is_whole` says that a plane fills a vector. */
CPU_INLINE void interleave_shares(cpu_matrices m, bool is_whole, size_t n_shares) {
    const size_t plane_bytes = m.n_columns * m.width, packed_step = VEC_BYTES / n_shares * m.n_rows;
    layout l;
    layout_init(&l, m.n_rows, m.width, plane_bytes, true, n_shares);
    for (size_t i = 0; i < m.count; i++, m.dst_at += m.dst_step, m.src_at += m.src_step)
        for (size_t next = 0; next < plane_bytes; next += VEC_BYTES) {
            const size_t at = cpu_min(next, plane_bytes - l.step_bytes);
            char *packed = m.columns[0] + m.dst_at + at * l.n_planes;
            vec v[MOST_PLANES];
            EACH(p, n_shares) {
                const bool exists = p <= n_shares / 2 || p < l.n_planes;
                v[p] = exists ? load(m.rows[p] + m.src_at + at, l.plane_mask, is_whole) : (vec){0};
            }
            transpose_shares(v, n_shares);
            EACH(s, n_shares)
            store(packed + s * packed_step, vec_pick(v[s], l.indices), l.packed_masks[s], is_whole && s + 1 < n_shares);
        }
}

CPU_INLINE void deinterleave_shares(cpu_matrices m, bool is_whole, size_t n_shares) {
    const size_t plane_bytes = m.n_rows * m.width, packed_step = VEC_BYTES / n_shares * m.n_columns;
    layout l;
    layout_init(&l, m.n_columns, m.width, plane_bytes, false, n_shares);
    for (size_t i = 0; i < m.count; i++, m.dst_at += m.dst_step, m.src_at += m.src_step)
        for (size_t next = 0; next < plane_bytes; next += VEC_BYTES) {
            const size_t at = cpu_min(next, plane_bytes - l.step_bytes);
            const char *packed = m.rows[0] + m.src_at + at * l.n_planes;
            vec v[MOST_PLANES];
            EACH(s, n_shares)
            v[s] = vec_pick(load(packed + s * packed_step, l.packed_masks[s], is_whole && s + 1 < n_shares), l.indices);
            transpose_shares(v, n_shares);
            EACH(p, n_shares) {
                if (p <= n_shares / 2 || p < l.n_planes)
                    store(m.columns[p] + m.dst_at + at, v[p], l.plane_mask, is_whole);
            }
        }
}

/* Calls loop(..., n_shares) with a constant n_shares. */
#define WITH_SHARES(n_planes, loop, ...)                                                                               \
    ((n_planes) == 2   ? loop(__VA_ARGS__, 2)                                                                          \
     : (n_planes) <= 4 ? loop(__VA_ARGS__, 4)                                                                          \
     : (n_planes) <= 8 ? loop(__VA_ARGS__, 8)                                                                          \
                       : loop(__VA_ARGS__, 16))

static void interleave(const cpu_matrices *m) {
    if (m->n_columns * m->width >= VEC_BYTES)
        WITH_SHARES(m->n_rows, interleave_shares, *m, true);
    else
        WITH_SHARES(m->n_rows, interleave_shares, *m, false);
}

static void deinterleave(const cpu_matrices *m) {
    if (m->n_rows * m->width >= VEC_BYTES)
        WITH_SHARES(m->n_columns, deinterleave_shares, *m, true);
    else
        WITH_SHARES(m->n_columns, deinterleave_shares, *m, false);
}

const cpu_shuffle_kernels cpu_shuffle_avx512 = {interleave, deinterleave, MOST_PLANES, .least_plane_bytes = 1};
