/* The kernel that transposes by squares. A *block* is as many squares as vectors take at once. */
#include "kernels/cpu/vector/squares.h"

typedef enum {
    FULL,   /* A vector of each row, and of each column. */
    TALL,   /* A strip of each row, and a vector of each column. */
    WIDE,   /* A vector of each row, and a strip of each column. */
    SINGLE, /* One square. */
} block_shape;

typedef struct {
    const char *const *rows;
    char *const *columns;
    ptrdiff_t src_at, dst_at;
    size_t n_rows, n_columns; /* At most a square's side, and less only if the whole matrix has so few. */
} block;

CPU_INLINE void transpose_full(const block *b, size_t width) {
    const size_t n = STRIP_BYTES / width;
    vec v[N_STRIPS][STRIP_BYTES];
    EACH(i, n) {
        vec strips[N_STRIPS];
        EACH(s, N_STRIPS) strips[s] = vec_load(b->rows[s * n + i] + b->src_at);
        vec_transpose_strips(strips);
        EACH(s, N_STRIPS) v[s][i] = strips[s];
    }
    EACH(s, N_STRIPS) {
        vec_transpose_squares(v[s], width);
        EACH(i, n) vec_store(b->columns[s * n + i] + b->dst_at, v[s][i], false);
    }
}

CPU_INLINE void transpose_tall(const block *b, size_t width) {
    const size_t n = STRIP_BYTES / width;
    vec v[STRIP_BYTES];
    EACH(i, n) {
        vec strips = {0};
        EACH(s, N_STRIPS) strips = vec_load_strip(strips, s, b->rows[s * n + i] + b->src_at);
        v[i] = strips;
    }
    vec_transpose_squares(v, width);
    EACH(i, n) {
        if (i < b->n_columns)
            vec_store(b->columns[i] + b->dst_at, v[i], false);
    }
}

CPU_INLINE void transpose_wide(const block *b, size_t width, size_t n_strips) {
    const size_t n = STRIP_BYTES / width;
    vec v[STRIP_BYTES];
    EACH(i, n) v[i] = i < b->n_rows ? vec_load_low(b->rows[i] + b->src_at, n_strips * STRIP_BYTES) : (vec){0};
    vec_transpose_squares(v, width);
    EACH(s, n_strips) EACH(i, n) {
        if (n_strips > 1 || i < b->n_columns)
            vec_store_low(b->columns[s * n + i] + b->dst_at, vec_strip(v[i], s), STRIP_BYTES, false);
    }
}

/* Reading along the rows writes a line of every column in turn. Those evict each other if many fall in one set of the
 * first cache, and it is then better to go down a few columns at a time. */
static bool columns_collide(const cpu_matrices *m) {
    enum { N_SETS = 64, MOST_IN_SET = 8 };
    uint64_t sets = 0;
    for (size_t c = 0; c < m->n_columns; c++)
        sets |= (uint64_t)1 << (uintptr_t)m->columns[c] / CPU_LINE_BYTES % N_SETS;
    return m->n_columns > MOST_IN_SET * (size_t)__builtin_popcountll(sets);
}

/* The last block each way overlaps the one before it. */
CPU_INLINE void transpose_blocks(const cpu_matrices *given, block_shape shape, size_t width) {
    cpu_matrices m = *given; /* A store cannot change the copy, so it stays in registers. */
    const size_t n = STRIP_BYTES / width;
    const size_t down = shape == FULL || shape == TALL ? N_STRIPS * n : cpu_min(n, m.n_rows);
    const size_t across = shape == FULL || shape == WIDE ? N_STRIPS * n : cpu_min(n, m.n_columns);
    const size_t panel = columns_collide(given) ? CPU_LINE_BYTES / width : m.n_columns;
    for (size_t i = 0; i < m.count; i++, m.dst_at += m.dst_step, m.src_at += m.src_step)
        for (size_t left = 0; left < m.n_columns; left += panel)
            for (size_t row = 0; row < m.n_rows; row += down)
                for (size_t column = left; column < cpu_min(left + panel, m.n_columns); column += across) {
                    const size_t r = cpu_min(row, m.n_rows - down), c = cpu_min(column, m.n_columns - across);
                    const block b = {
                        m.rows + r, m.columns + c, m.src_at + (ptrdiff_t)(c * width), m.dst_at + (ptrdiff_t)(r * width),
                        down,       across};
                    shape == FULL   ? transpose_full(&b, width)
                    : shape == TALL ? transpose_tall(&b, width)
                                    : transpose_wide(&b, width, shape == WIDE ? N_STRIPS : 1);
                }
}

CPU_INLINE void transpose_by_shape(const cpu_matrices *m, size_t width) {
    const bool is_tall = m->n_rows * width >= VEC_BYTES, is_wide = m->n_columns * width >= VEC_BYTES;
    !(is_tall || is_wide) || N_STRIPS == 1 ? transpose_blocks(m, SINGLE, width)
    : !is_wide                             ? transpose_blocks(m, TALL, width)
    : !is_tall                             ? transpose_blocks(m, WIDE, width)
                                           : transpose_blocks(m, FULL, width);
}

void VARIANT(cpu_squares)(const cpu_matrices *m) {
    m->width == 1   ? transpose_by_shape(m, 1)
    : m->width == 2 ? transpose_by_shape(m, 2)
    : m->width == 4 ? transpose_by_shape(m, 4)
                    : transpose_by_shape(m, 8);
}
