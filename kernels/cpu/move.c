/* The move kernels in plain C, which has no way to stream. */
#include "kernels/cpu/kernels.h"

static void copy(char *dst, const char *src, cpu_runs runs, bool stream) {
    (void)stream;
    for (ptrdiff_t i = 0; i < (ptrdiff_t)runs.count; i++)
        memcpy(dst + i * runs.dst_step, src + i * runs.src_step, runs.bytes);
}

static void fill(char *dst, const char *pattern, size_t bytes, bool stream) {
    (void)stream;
    char held[CPU_PATTERN_BYTES]; /* A store to dst cannot change the copy, so it stays in a register. */
    memcpy(held, pattern, sizeof held);
    size_t i = 0;
#pragma GCC unroll 4
    for (; i + sizeof held <= bytes; i += sizeof held)
        memcpy(dst + i, held, sizeof held);
    if (i < bytes)
        memcpy(dst + i, pattern, bytes - i);
}

CPU_INLINE void copy_strided(char *dst, size_t dst_step, const char *src, ptrdiff_t src_step, size_t count,
                             size_t bytes, size_t width) {
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++)
        cpu_small_move(dst + i * dst_step, src + (ptrdiff_t)i * src_step, bytes, width);
}

/* Elements of each plane that are moved at a time: few enough that the packed side stays in the first cache. */
enum { BLOCK_COUNT = 256 };

static void interleave(char *packed, const char *const *planes, size_t n_planes, size_t width, size_t count,
                       bool stream) {
    (void)stream;
    for (size_t i = 0; i < count; i += BLOCK_COUNT)
        for (size_t c = 0; c < n_planes; c++)
            CPU_WITH_SMALL_MOVE(width, copy_strided, packed + (i * n_planes + c) * width, n_planes * width,
                                planes[c] + i * width, (ptrdiff_t)width, cpu_min(BLOCK_COUNT, count - i));
}

static void deinterleave(char *const *planes, const char *packed, size_t n_planes, size_t width, size_t count,
                         bool stream) {
    (void)stream;
    for (size_t i = 0; i < count; i += BLOCK_COUNT)
        for (size_t c = 0; c < n_planes; c++)
            CPU_WITH_SMALL_MOVE(width, copy_strided, planes[c] + i * width, width, packed + (i * n_planes + c) * width,
                                (ptrdiff_t)(n_planes * width), cpu_min(BLOCK_COUNT, count - i));
}

/* A band of rows is a cache line of each column. */
static void transpose(char *dst, const char *src, cpu_tile t, cpu_prefetcher *ahead) {
    const size_t band_rows = cpu_max(CPU_LINE_BYTES / t.width, CPU_MAX_SOURCES);
    for (size_t r = 0; r < t.n_rows; r += band_rows)
        for (size_t c = 0; c < t.n_columns; c++) {
            cpu_prefetch_line(ahead);
            CPU_WITH_SMALL_MOVE(t.width, copy_strided, dst + (ptrdiff_t)c * t.dst_step + r * t.width, t.width,
                                src + (ptrdiff_t)r * t.src_step + c * t.width, t.src_step,
                                cpu_min(band_rows, t.n_rows - r));
        }
}

static void drain(char *dst, const char *src, cpu_snapped_runs r, cpu_prefetcher *ahead) {
    (void)ahead;
    for (ptrdiff_t i = 0; i < (ptrdiff_t)r.runs.count; i++) {
        char *run = dst + i * r.runs.dst_step;
        const cpu_span s = cpu_snapped_span(&r, run);
        memcpy(run + s.begin, src + i * r.runs.src_step + s.begin, s.end - s.begin);
    }
}

static void flush_stores(void) {}

const cpu_move_kernels cpu_move_c = {copy, fill, interleave, deinterleave, transpose, drain, flush_stores};
