/* Any range of a piece is a few boxes, and a box is a stack of grids: two axes of *units*. A unit is the innermost axis
 * if that is contiguous on both sides, and otherwise one element. */
#include "kernels/cpu/plan.h"

typedef struct {
    char *dst;
    const char *src;
    size_t unit_bytes;
    job_span outer, inner;
} grid;

CPU_INLINE void copy_small_units(grid g, size_t bytes, size_t width) {
    for (ptrdiff_t o = 0; o < (ptrdiff_t)g.outer.size; o++) {
        char *dst = g.dst + o * g.outer.dst_step;
        const char *src = g.src + o * g.outer.src_step;
#pragma GCC unroll 2
        for (ptrdiff_t i = 0; i < (ptrdiff_t)g.inner.size; i++)
            cpu_small_move(dst + i * g.inner.dst_step, src + i * g.inner.src_step, bytes, width);
    }
}

static void copy_large_units(const cpu_copier *copier, const grid *g) {
    const cpu_runs runs = {g->inner.size, g->unit_bytes, g->inner.dst_step, g->inner.src_step};
    for (ptrdiff_t o = 0; o < (ptrdiff_t)g->outer.size; o++)
        copier->move->copy(g->dst + o * g->outer.dst_step, g->src + o * g->outer.src_step, runs, copier->stream);
}

/* Each row of the grid is one unit over and over, for at least CPU_PATTERN_BYTES. */
CPU_INLINE void fill_rows(const cpu_copier *copier, grid g, size_t width) {
    const size_t bytes = g.inner.size * width;
    for (ptrdiff_t o = 0; o < (ptrdiff_t)g.outer.size; o++) {
        char *dst = g.dst + o * g.outer.dst_step, pattern[CPU_PATTERN_BYTES];
        for (size_t i = 0; i < sizeof pattern; i += width)
            memcpy(pattern + i, g.src + o * g.outer.src_step, width);
        if (bytes >= 4 * CPU_LINE_BYTES) {
            copier->move->fill(dst, pattern, bytes, copier->stream);
            continue;
        }
        for (size_t i = 0; i + sizeof pattern < bytes; i += sizeof pattern)
            memcpy(dst + i, pattern, sizeof pattern);
        memcpy(dst + bytes - sizeof pattern, pattern, sizeof pattern);
    }
}

/* False if the grid is not one that repeats a small unit, or is one that has no kernel of its own. */
static bool repeat_units(const cpu_copier *copier, const grid *g) {
    const size_t width = g->unit_bytes, n = g->inner.size;
    if (g->inner.src_step != 0 || g->inner.dst_step != (ptrdiff_t)width || width > CPU_PATTERN_BYTES ||
        (width & (width - 1)) != 0)
        return false;
    if (n >= 2 && n <= CPU_MAX_CHANNELS && g->outer.size * width >= CPU_LINE_BYTES &&
        g->outer.src_step == (ptrdiff_t)width && g->outer.dst_step == (ptrdiff_t)(n * width)) {
        const char *planes[CPU_MAX_CHANNELS] = {g->src, g->src, g->src, g->src};
        copier->move->interleave(g->dst, planes, n, width, g->outer.size, copier->stream);
        return true;
    }
    if (n * width < CPU_PATTERN_BYTES)
        return false;
    width == 1   ? fill_rows(copier, *g, 1)
    : width == 2 ? fill_rows(copier, *g, 2)
    : width == 4 ? fill_rows(copier, *g, 4)
    : width == 8 ? fill_rows(copier, *g, 8)
                 : fill_rows(copier, *g, 16);
    return true;
}

static void copy_grid(const cpu_copier *copier, const grid *g) {
    if (g->unit_bytes > CPU_SMALL_MOVE_BYTES)
        copy_large_units(copier, g);
    else if (!repeat_units(copier, g))
        CPU_WITH_SMALL_MOVE(g->unit_bytes, copy_small_units, *g);
}

/* `count` indices of one axis and all of the axes inside it, starting these many elements into each operand. */
static void copy_box(const cpu_copier *copier, const job_piece *piece, int axis, size_t count, int64_t dst_at,
                     int64_t src_at) {
    static const char zeros[16];
    const ptrdiff_t width = (ptrdiff_t)copier->element_bytes, src_width = piece->src.allocation ? width : 0;
    grid g = {.dst = cpu_address(piece->dst) + dst_at * width,
              .src = src_width ? cpu_address(piece->src) + src_at * width : zeros,
              .unit_bytes = (size_t)width,
              .outer.size = 1,
              .inner.size = 1};
    job_span spans[JOB_MAX_AXES];
    size_t index[JOB_MAX_AXES];
    int n = 0;
    for (const job_axis *a = piece->axes + axis; a < piece->axes + piece->n_axes; a++, n++)
        spans[n] = (job_span){n ? (size_t)a->size : count, a->dst_stride * width, a->src_stride * src_width};
    if (n > 0 && spans[n - 1].dst_step == width && spans[n - 1].src_step == width)
        g.unit_bytes *= spans[--n].size;
    if (n > 0)
        g.inner = spans[--n];
    if (n > 0)
        g.outer = spans[--n];
    for (int i = 0; i < n; i++)
        index[i] = 0;
    for (;;) {
        copy_grid(copier, &g);
        int i = n - 1;
        for (; i >= 0 && ++index[i] == spans[i].size; i--) {
            index[i] = 0;
            g.dst -= (ptrdiff_t)(spans[i].size - 1) * spans[i].dst_step;
            g.src -= (ptrdiff_t)(spans[i].size - 1) * spans[i].src_step;
        }
        if (i < 0)
            return;
        g.dst += spans[i].dst_step;
        g.src += spans[i].src_step;
    }
}

void cpu_piece_copy_rows(const cpu_copier *copier, const job_piece *piece, size_t first, size_t count) {
    const job_axis *rows = piece->axes;
    copy_box(copier, piece, 0, count, (int64_t)first * rows->dst_stride, (int64_t)first * rows->src_stride);
}

void cpu_piece_copy_range(const cpu_copier *copier, const job_piece *piece, size_t begin, size_t end, size_t origin) {
    const size_t total = (size_t)job_piece_count(piece);
    while (begin < end) {
        /* Go inwards to the first axis that has a whole index starting at `begin` and ending within the range. */
        int64_t dst_at = -(int64_t)origin, src_at = 0;
        size_t inside = total, rest = begin;
        for (int axis = 0;; axis++) {
            const job_axis *a = &piece->axes[axis];
            assert(a->size > 0);
            inside /= (size_t)a->size;
            size_t index = rest / inside;
            rest %= inside;
            dst_at += (int64_t)index * a->dst_stride;
            src_at += (int64_t)index * a->src_stride;
            if (rest == 0 && inside <= end - begin) {
                size_t count = cpu_min((size_t)a->size - index, (end - begin) / inside);
                copy_box(copier, piece, axis, count, dst_at, src_at);
                begin += count * inside;
                break;
            }
        }
    }
}
