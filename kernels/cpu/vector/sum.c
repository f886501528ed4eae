/* The sum kernels. */
#include "kernels/cpu/vector/numbers.h"

enum {
    /* As many independent sums as keep a processor's adders busy. */
    GROUP_VECTORS = 4,
    LINE_VECTORS = CPU_LINE_BYTES / VEC_BYTES,
};

CPU_INLINE vec load_sums(cpu_sum_kind kind, const char *elements, size_t v) {
    return vec_widen(kind, vec_load_low(elements + v * vec_element_bytes(kind), vec_element_bytes(kind)));
}

/* One block of an add. It is a copy of the caller's, which no store to dst can change, so it stays in registers. */
typedef struct {
    char *dst;
    const char *carry;
    const char *const *srcs;
    size_t n_srcs, src_at;
    vec start;
    bool stores_sums;
} block;

CPU_INLINE void add_vectors(cpu_sum_kind kind, const block *b, size_t at, size_t n_vectors, bool stream) {
    const size_t element_at = at * cpu_element_bytes(kind), sum_at = at * cpu_sum_bytes(kind);
    const size_t bytes = vec_element_bytes(kind);
    vec sums[GROUP_VECTORS];
    EACH(v, n_vectors) sums[v] = b->carry ? vec_load(b->carry + sum_at + v * VEC_BYTES) : b->start;
    for (size_t s = 0; s < b->n_srcs; s++) {
        const char *src = b->srcs[s] + b->src_at + element_at;
        EACH(v, n_vectors) sums[v] = vec_plus(kind, sums[v], load_sums(kind, src, v));
    }
    if (b->stores_sums && cpu_widened_kind(kind) != kind) {
        EACH(v, n_vectors) vec_store(b->dst + sum_at + v * VEC_BYTES, sums[v], false);
    } else {
        EACH(v, n_vectors) vec_store_low(b->dst + element_at + v * bytes, vec_narrow(kind, sums[v]), bytes, stream);
    }
}

/* Adds fewer elements than fill a vector. With `has_slack`, the sources go on for a whole one. */
CPU_INLINE void add_part(cpu_sum_kind kind, const block *b, size_t at, size_t count, bool has_slack) {
    const size_t element_at = at * cpu_element_bytes(kind), sum_at = at * cpu_sum_bytes(kind);
    const size_t most = vec_element_bytes(kind), bytes = count * cpu_element_bytes(kind);
    vec sums = b->carry ? vec_load_part(b->carry + sum_at, count * cpu_sum_bytes(kind), VEC_BYTES) : b->start;
    for (size_t s = 0; s < b->n_srcs; s++) {
        const char *src = b->srcs[s] + b->src_at + element_at;
        const vec elements = !VEC_HAS_MASKS && has_slack ? vec_load_low(src, most) : vec_load_part(src, bytes, most);
        sums = vec_plus(kind, sums, vec_widen(kind, elements));
    }
    if (b->stores_sums && cpu_widened_kind(kind) != kind)
        vec_store_part(b->dst + sum_at, sums, count * cpu_sum_bytes(kind), VEC_BYTES);
    else
        vec_store_part(b->dst + element_at, vec_narrow(kind, sums), bytes, most);
}

CPU_INLINE void add(cpu_sum_kind kind, char *dst, const char *carry, const cpu_terms *terms, cpu_store store) {
    const size_t step = VEC_BYTES / cpu_sum_bytes(kind), count = terms->count, block_step = terms->block_step;
    const size_t dst_step = count * (store == CPU_STORE_SUMS ? cpu_sum_bytes(kind) : cpu_element_bytes(kind));
    const bool stream = store == CPU_STREAM_ELEMENTS && cpu_bytes_to_line(dst) == 0 &&
                        (terms->n_blocks == 1 || dst_step % CPU_LINE_BYTES == 0);
    const vec start = vec_repeat(terms->start, cpu_sum_bytes(kind));
    block b = {dst, carry, terms->srcs, terms->n_srcs, 0, start, store == CPU_STORE_SUMS};
    for (size_t n_left = terms->n_blocks; n_left-- > 0;) {
        size_t at = 0;
        for (; at + GROUP_VECTORS * step <= count; at += GROUP_VECTORS * step)
            add_vectors(kind, &b, at, GROUP_VECTORS, stream);
        for (; at + step <= count; at += step)
            add_vectors(kind, &b, at, 1, stream);
        if (at < count)
            add_part(kind, &b, at, count - at, n_left * block_step >= VEC_BYTES);
        b.dst += dst_step;
        b.src_at += block_step;
        b.carry = b.carry ? b.carry + count * cpu_sum_bytes(kind) : NULL;
    }
}

/* Folds a line of sums in halves, and leaves the total in the first lane. */
CPU_INLINE vec fold(cpu_sum_kind kind, vec *line) {
    EACH(round, LINE_VECTORS / 2) {
        const size_t half = LINE_VECTORS / 2 >> round;
        EACH(v, half) line[v] = vec_plus(kind, line[v], line[half + v]);
    }
    vec sums = line[0];
    EACH(round, N_STRIPS / 2) sums = vec_plus(kind, sums, vec_strip(sums, N_STRIPS / 2 >> round));
    sums = vec_plus(kind, sums, vec_zip_high(sums, sums, 8));
    EACH(round, 3) {
        if ((size_t)4 >> round >= cpu_sum_bytes(kind))
            sums = vec_plus(kind, sums, (vec)((VEC_OF(uint64_t))sums >> (32 >> round)));
    }
    return sums;
}

/* Sums n rows side by side: those that are `apart` rows from one another. */
CPU_INLINE void sum_some_rows(cpu_sum_kind kind, char *sums, const char *src, size_t row_step, size_t n_columns,
                              size_t apart, size_t n) {
    static const int64_t ramp[2 * CPU_LINE_BYTES / 8] = {[CPU_LINE_BYTES / 8] = -1, -1, -1, -1, -1, -1, -1, -1};
    const size_t element_bytes = cpu_element_bytes(kind), sum_bytes = cpu_sum_bytes(kind);
    const size_t n_lanes = CPU_LINE_BYTES / sum_bytes, n_last = n_columns % n_lanes;
    const vec empty = vec_repeat(cpu_empty_sum(kind), sum_bytes);
    vec lines[CPU_STREAMS][LINE_VECTORS];
    EACH(r, n) EACH(v, LINE_VECTORS) lines[r][v] = empty;
    for (size_t c = 0; c + n_lanes <= n_columns; c += n_lanes) {
        EACH(r, n) EACH(v, LINE_VECTORS) {
            const vec terms = load_sums(kind, src + r * apart * row_step + c * element_bytes, v);
            lines[r][v] = vec_plus(kind, lines[r][v], terms);
        }
    }
    if (n_last > 0) {
        const char *last = src + n_columns * element_bytes - n_lanes * element_bytes;
        EACH(r, n) EACH(v, LINE_VECTORS) {
            const vec is_new = vec_load((const char *)ramp + n_last * sum_bytes + v * VEC_BYTES);
            const vec terms = vec_select(is_new, load_sums(kind, last + r * apart * row_step, v), empty);
            lines[r][v] = vec_plus(kind, lines[r][v], terms);
        }
    }
    EACH(r, n) {
        char *sum = sums + r * apart * sum_bytes;
        vec_store_low(sum, vec_plus(kind, vec_load_low(sum, sum_bytes), fold(kind, lines[r])), sum_bytes, false);
    }
}

CPU_INLINE void sum_rows(cpu_sum_kind kind, char *sums, const char *src, size_t n_rows, size_t row_step,
                         size_t n_columns) {
    const size_t sum_bytes = cpu_sum_bytes(kind), share = VEC_BYTES > 16 ? n_rows / CPU_STREAMS : 0;
    for (size_t r = 0; r < share; r++)
        sum_some_rows(kind, sums + r * sum_bytes, src + r * row_step, row_step, n_columns, share, CPU_STREAMS);
    for (size_t r = share * CPU_STREAMS; r < n_rows; r++)
        sum_some_rows(kind, sums + r * sum_bytes, src + r * row_step, row_step, n_columns, 0, 1);
}

/* clang-format off */
#define SUMS(X)                                                                                                        \
    X(ADD, BOOL) CPU_UNSIGNED(X, ADD) CPU_FLOATS(X, ADD) CPU_REALS(X, MAXIMUM) CPU_REALS(X, MINIMUM)                   \
    X(MEAN, U8) X(MEAN, U16) X(MEAN, U32) X(MEAN, I8) X(MEAN, I16) X(MEAN, I32)
/* clang-format on */

#define DEFINE_SUM(function, type) DEFINE_SUM_AS(CPU_SUM_KIND(JOB_##function, SCALAR_##type), function##_##type)
#define DEFINE_SUM_AS(kind, name)                                                                                      \
    static void add_##name(char *dst, const char *carry, const cpu_terms *terms, cpu_store store) {                    \
        add(kind, dst, carry, terms, store);                                                                           \
    }                                                                                                                  \
    static void sum_rows_##name(char *sums, const char *src, size_t n_rows, size_t row_step, size_t n_columns) {       \
        sum_rows(kind, sums, src, n_rows, row_step, n_columns);                                                        \
    }                                                                                                                  \
    static const cpu_sum_kernels sum_##name = {add_##name, sum_rows_##name};
#define LIST_SUM(function, type)                                                                                       \
    case CPU_SUM_KIND(JOB_##function, SCALAR_##type):                                                                  \
        return &sum_##function##_##type;

SUMS(DEFINE_SUM)

const cpu_sum_kernels *VARIANT(cpu_sum)(cpu_sum_kind kind) {
    switch (kind) {
        SUMS(LIST_SUM)
    default:
        __builtin_trap();
    }
}
