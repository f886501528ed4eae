/* The innermost loops, in one table for each instruction set. A kernel cannot fail and knows nothing of jobs, chunks
 * or threads. Every variant of a kernel gives the same bits, but for the payload of a NaN that it computes.
 *
 * A kernel that is asked to stream may use non-temporal stores, which only `flush_stores` orders. */
#ifndef KERNELS_CPU_KERNELS_H
#define KERNELS_CPU_KERNELS_H

#include "kernels/cpu/arithmetic.h"

enum {
    CPU_LINE_BYTES = 64,
    CPU_PATTERN_BYTES = 16,
    CPU_MAX_CHANNELS = 4,
    CPU_SMALL_MOVE_BYTES = 64,
    /* Rows that are read side by side. More than this and the hardware prefetchers lose track. */
    CPU_MAX_SOURCES = 8,
    /* One run of addresses keeps too few loads in flight: reading four in turn is a fifth to a third faster. */
    CPU_STREAMS = 4,
    /* Runs must be this far apart for that gain. Closer ones are slower than a single run. */
    CPU_STREAM_GAP_BYTES = 16384,
};

static inline size_t cpu_min(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t cpu_max(size_t a, size_t b) { return a > b ? a : b; }

/* Moves a few bytes, where a call to memcpy would cost more than the move.
 * `width` is a constant from half of `bytes` to all of it. The two moves may overlap. */
CPU_INLINE void cpu_small_move(char *dst, const char *src, size_t bytes, size_t width) {
    memcpy(dst, src, width);
    if (bytes != width)
        memcpy(dst + bytes - width, src + bytes - width, width);
}

/* Calls loop(..., bytes, width) with a constant width that suits cpu_small_move, so that the choice is made once and
 * outside the loop. `bytes` is 1 to CPU_SMALL_MOVE_BYTES. */
#define CPU_WITH_SMALL_MOVE(bytes, loop, ...)                                                                          \
    ((bytes) == 4    ? loop(__VA_ARGS__, 4, 4)                                                                         \
     : (bytes) == 1  ? loop(__VA_ARGS__, 1, 1)                                                                         \
     : (bytes) == 2  ? loop(__VA_ARGS__, 2, 2)                                                                         \
     : (bytes) == 8  ? loop(__VA_ARGS__, 8, 8)                                                                         \
     : (bytes) == 16 ? loop(__VA_ARGS__, 16, 16)                                                                       \
     : (bytes) < 4   ? loop(__VA_ARGS__, 3, 2)                                                                         \
     : (bytes) < 8   ? loop(__VA_ARGS__, bytes, 4)                                                                     \
     : (bytes) < 16  ? loop(__VA_ARGS__, bytes, 8)                                                                     \
     : (bytes) <= 32 ? loop(__VA_ARGS__, bytes, 16)                                                                    \
                     : loop(__VA_ARGS__, bytes, 32))

/* `count` runs of `bytes`, and the distance from each to the next on either side. */
typedef struct {
    size_t count, bytes;
    ptrdiff_t dst_step, src_step;
} cpu_runs;

/* A matrix of units, and the distance from one row to the next in it and in its transpose. */
typedef struct {
    size_t n_rows, n_columns, width;
    ptrdiff_t dst_step, src_step;
} cpu_tile;

/* Walks over the cache lines of some rows that will be read soon. They are too short for the hardware to follow. */
typedef struct {
    const char *row;
    size_t at, row_bytes, n_rows;
    ptrdiff_t step;
} cpu_prefetcher;

CPU_INLINE void cpu_prefetch_line(cpu_prefetcher *p) {
    if (p->n_rows == 0)
        return;
    __builtin_prefetch(p->row + p->at, 0, 2);
    if ((p->at += CPU_LINE_BYTES) >= p->row_bytes && --p->n_rows > 0) {
        p->at = 0;
        p->row += p->step;
    }
}

/* Runs whose ends move on to the next cache line of dst, so that neighbours share no line. A start moves only if
 * `has_neighbour`, and an end by at most `spare_bytes`. */
typedef struct {
    cpu_runs runs;
    bool has_neighbour;
    size_t spare_bytes;
} cpu_snapped_runs;

typedef struct {
    size_t begin, end;
} cpu_span;

CPU_INLINE size_t cpu_bytes_to_line(const char *address) { return -(uintptr_t)address % CPU_LINE_BYTES; }

/* The bytes of the run at dst, which may be none. */
CPU_INLINE cpu_span cpu_snapped_span(const cpu_snapped_runs *r, const char *dst) {
    const size_t end = r->runs.bytes + cpu_min(cpu_bytes_to_line(dst + r->runs.bytes), r->spare_bytes);
    return (cpu_span){r->has_neighbour ? cpu_min(cpu_bytes_to_line(dst), end) : 0, end};
}

typedef struct {
    void (*copy)(char *dst, const char *src, cpu_runs runs, bool stream);
    /* dst[i] = pattern[i % CPU_PATTERN_BYTES], for at least CPU_LINE_BYTES. */
    void (*fill)(char *dst, const char *pattern, size_t bytes, bool stream);
    /* packed[i][c] = planes[c][i] for i below count, and the reverse. There are 2 to CPU_MAX_CHANNELS planes, and
     * their elements are 1, 2, 4, 8 or 16 bytes wide. */
    void (*interleave)(char *packed, const char *const *planes, size_t n_planes, size_t width, size_t count,
                       bool stream);
    void (*deinterleave)(char *const *planes, const char *packed, size_t n_planes, size_t width, size_t count,
                         bool stream);
    /* dst[c][r] = src[r][c], for units of up to a cache line. It may prefetch as many lines as it reads. */
    void (*transpose)(char *dst, const char *src, cpu_tile tile, cpu_prefetcher *ahead);
    /* A copy that is always asked to stream. It may prefetch as many lines as it writes. */
    void (*drain)(char *dst, const char *src, cpu_snapped_runs runs, cpu_prefetcher *ahead);
    void (*flush_stores)(void);
} cpu_move_kernels;

typedef enum { CPU_STORE_SUMS, CPU_STORE_ELEMENTS, CPU_STREAM_ELEMENTS } cpu_store;

/* The kernels of one cpu_sum_kind. Sources hold elements, `carry` and `sums` hold sums, and + is its function. */
typedef struct {
    /* dst[i] = carry[i] + srcs[0][i] + srcs[1][i] + ..., from the left. With no carry there is at least one source.
     * dst may be the very same memory as an input of its own type. */
    void (*add)(char *dst, const char *carry, const char *const *srcs, size_t n_srcs, size_t count, cpu_store store);
    /* sums[b][c] += src[b][r][c], for each r in turn. */
    void (*sum_columns)(char *sums, const char *src, size_t n_blocks, size_t n_rows, size_t n_columns);
    /* sums[r] += the total of the n_columns elements at src + r * stride_bytes, added up in this order: as many as
     * fit into CPU_LANES_BYTES of lanes; the lanes folded in halves down to a quarter; as many more as fit into those;
     * those folded in halves down to one; the rest from the left. */
    void (*sum_rows)(char *sums, const char *src, size_t n_rows, size_t stride_bytes, size_t n_columns);
} cpu_sum_kernels;

/* dst[i] = function(x[i], y[i]), for a type that the function takes. dst may be the very same memory as x or y. */
typedef void cpu_apply_kernel(scalar_type type, char *dst, const char *x, const char *y, size_t count, bool stream);
/* dst[i] = src[i]. They may be the very same memory if their elements have one size. */
typedef void cpu_cast_kernel(char *dst, const char *src, size_t count, bool stream);

/* Casts have kernels only to and from three hubs. Going through the hub returned here gives what a direct cast would.
 */
static inline scalar_type cpu_cast_hub(scalar_type from, scalar_type to) {
    if (SCALAR_IS_INTEGER(from) && SCALAR_IS_INTEGER(to))
        return SCALAR_I64;
    return from == SCALAR_F64 || to == SCALAR_F64 ? SCALAR_F64 : SCALAR_F32;
}

typedef struct {
    const cpu_move_kernels *move;
    const cpu_sum_kernels *(*sum)(cpu_sum_kind kind);
    cpu_apply_kernel *(*apply)(job_function function);
    cpu_cast_kernel *(*cast)(scalar_type from, scalar_type to);
} cpu_kernels;

extern const cpu_move_kernels cpu_move_c, cpu_move_avx2;
const cpu_sum_kernels *cpu_sum_c(cpu_sum_kind kind), *cpu_sum_avx2(cpu_sum_kind kind);
cpu_apply_kernel *cpu_apply_c(job_function function), *cpu_apply_avx2(job_function function);
cpu_cast_kernel *cpu_cast_c(scalar_type from, scalar_type to), *cpu_cast_avx2(scalar_type from, scalar_type to);

/* clang-format off */
#define CPU_SUMS(X)                                                                                                    \
    X(ADD, BOOL) CPU_UNSIGNED(X, ADD) CPU_FLOATS(X, ADD) CPU_REALS(X, MAXIMUM) CPU_REALS(X, MINIMUM)                   \
    X(MEAN, U8) X(MEAN, U16) X(MEAN, U32) X(MEAN, I8) X(MEAN, I16) X(MEAN, I32)
/* clang-format on */

/* These expand the lists of sums and casts. A DEFINE specialises the file's own inline functions, and a LIST is the
 * case that returns them. */
#define CPU_DEFINE_SUM(function, type) CPU_DEFINE_SUM_AS(CPU_SUM_KIND(JOB_##function, SCALAR_##type), function##_##type)
#define CPU_DEFINE_SUM_AS(kind, name)                                                                                  \
    static void add_##name(char *dst, const char *carry, const char *const *srcs, size_t n_srcs, size_t count,         \
                           cpu_store store) {                                                                          \
        add(kind, dst, carry, srcs, n_srcs, count, store);                                                             \
    }                                                                                                                  \
    static void sum_columns_##name(char *sums, const char *src, size_t n_blocks, size_t n_rows, size_t n_columns) {    \
        sum_columns(kind, sums, src, n_blocks, n_rows, n_columns);                                                     \
    }                                                                                                                  \
    static void sum_rows_##name(char *sums, const char *src, size_t n_rows, size_t stride_bytes, size_t n_columns) {   \
        sum_rows(kind, sums, src, n_rows, stride_bytes, n_columns);                                                    \
    }                                                                                                                  \
    static const cpu_sum_kernels sum_##name = {add_##name, sum_columns_##name, sum_rows_##name};
#define CPU_LIST_SUM(function, type)                                                                                   \
    case CPU_SUM_KIND(JOB_##function, SCALAR_##type):                                                                  \
        return &sum_##function##_##type;

#define CPU_CAST_KEY(from, to) ((scalar_type)(from) << 8 | (to))
#define CPU_DEFINE_CAST(from, to)                                                                                      \
    static void cast_##from##_##to(char *dst, const char *src, size_t count, bool stream) {                            \
        cast(SCALAR_##from, SCALAR_##to, dst, src, count, stream);                                                     \
    }
#define CPU_LIST_CAST(from, to)                                                                                        \
    case CPU_CAST_KEY(SCALAR_##from, SCALAR_##to):                                                                     \
        return cast_##from##_##to;

#endif
