/* Interleaving planes, and undoing it. Both go a *band* of elements at a time, whose packed side fits the first cache.
 */
#include "kernels/cpu/moves.h"

#include <stdalign.h>

enum {
    /* The packed side is a stack of matrices, each with this many elements of each plane. */
    MATRIX_COUNT = 64,
    BAND_BYTES = CPU_MAX_PACKED_BYTES,
    /* How far reading runs ahead of streaming. Bands are a few times smaller, so that memory is never idle for long. */
    AHEAD_BYTES = 8192,
    /* A plane streams in runs of at least this much, */
    LEAST_STREAMED_BYTES = 512,
    /* so only this many planes fit a stage. */
    MOST_STREAMED_PLANES = BAND_BYTES / LEAST_STREAMED_BYTES,
};

/* Transposes whole matrices, and then one more that overlaps the last of those. One step of `m` is one element. */
static void transpose_stack(const cpu_copier *copier, cpu_matrices m, size_t count, const cpu_surroundings *around) {
    assert(count > 0);
    const size_t each = cpu_min(count, MATRIX_COUNT);
    cpu_matrices stack = m;
    stack.count = count / each;
    stack.dst_step *= (ptrdiff_t)each;
    stack.src_step *= (ptrdiff_t)each;
    cpu_transpose(copier->kernels, &stack, around);
    if (count % each == 0)
        return;
    m.dst_at += (ptrdiff_t)(count - each) * m.dst_step;
    m.src_at += (ptrdiff_t)(count - each) * m.src_step;
    cpu_transpose(copier->kernels, &m, around);
}

static void interleave_cached(const cpu_copier *copier, char *packed, const char *const *planes, size_t n_planes,
                              size_t count) {
    const size_t width = copier->element_bytes, n_columns = cpu_min(count, MATRIX_COUNT);
    const ptrdiff_t step = (ptrdiff_t)(n_planes * width);
    if (cpu_fits_shuffles(copier->kernels, n_planes, width, count)) {
        copier->kernels->shuffle->interleave(&(cpu_matrices){planes, &packed, n_planes, count, width, .count = 1});
    } else if (cpu_fits_squares(width) && count * width >= CPU_SQUARE_BYTES) {
        char *columns[MATRIX_COUNT];
        for (size_t c = 0; c < n_columns; c++)
            columns[c] = packed + (ptrdiff_t)c * step;
        const cpu_matrices m = {planes, columns, n_planes, n_columns, width, 1, 0, 0, step, (ptrdiff_t)width};
        transpose_stack(copier, m, count, &(cpu_surroundings){.has_solid_columns = true, .has_solid_stack = true});
    } else {
        copier->kernels->move->collect(packed, planes, n_planes, 0, &(cpu_runs){count, width, step, (ptrdiff_t)width});
    }
}

static void deinterleave_cached(const cpu_copier *copier, char *const *planes, const char *packed, size_t n_planes,
                                size_t count, const char *src_end) {
    const size_t width = copier->element_bytes, step = n_planes * width, n_rows = cpu_min(count, MATRIX_COUNT);
    if (cpu_fits_shuffles(copier->kernels, n_planes, width, count)) {
        copier->kernels->shuffle->deinterleave(&(cpu_matrices){&packed, planes, count, n_planes, width, .count = 1});
    } else if (cpu_fits_squares(width)) {
        const char *rows[MATRIX_COUNT];
        for (size_t r = 0; r < n_rows; r++)
            rows[r] = packed + r * step;
        const cpu_matrices m = {rows, planes, n_rows, n_planes, width, 1, 0, 0, (ptrdiff_t)width, (ptrdiff_t)step};
        transpose_stack(copier, m, count, &(cpu_surroundings){.src_end = src_end});
    } else {
        /* Planes often fall in one set of the first cache, so each takes many lines in its turn. */
        const size_t band = cpu_max(BAND_BYTES / step, 1);
        for (size_t at = 0; at < count; at += band) {
            const cpu_runs runs = {cpu_min(band, count - at), width, (ptrdiff_t)width, (ptrdiff_t)step};
            for (size_t c = 0; c < n_planes; c++)
                copier->kernels->move->copy(planes[c] + at * width, packed + at * step + c * width, &runs);
        }
    }
}

/* Whether so many planes, written side by side, would evict each other from one set of the first cache. Staging them is
 * then faster even without streaming. */
static bool planes_collide(char *const *planes, size_t n_planes) {
    enum { WAY_BYTES = 4096 };
    return n_planes > CPU_MAX_SOURCES && ((uintptr_t)planes[1] - (uintptr_t)planes[0]) % WAY_BYTES == 0;
}

/* Writes out one band of a run. When streaming, bands but the last are at least a line, and leave their partial last
 * line for the next, in the line before `staged`. */
static void drain(const cpu_copier *copier, char *dst, char *staged, size_t bytes, bool is_first, bool is_last,
                  const char *ahead) {
    if (!copier->stream) {
        memcpy(dst, staged, bytes);
        return;
    }
    const size_t held = is_first ? 0 : (uintptr_t)dst % CPU_LINE_BYTES;
    const size_t left = is_last ? 0 : (uintptr_t)(dst + bytes) % CPU_LINE_BYTES;
    copier->kernels->move->drain(dst - held, staged - held, held + bytes - left, ahead);
    if (left > 0)
        memcpy(staged - CPU_LINE_BYTES, staged + bytes - CPU_LINE_BYTES, CPU_LINE_BYTES);
}

void cpu_interleave(const cpu_copier *copier, char *packed, const char *const *planes, size_t n_planes, size_t count) {
    if (!copier->stream) {
        interleave_cached(copier, packed, planes, n_planes, count);
        return;
    }
    const size_t width = copier->element_bytes, step = n_planes * width;
    const size_t band = cpu_items_within(AHEAD_BYTES / 2, step, count);
    alignas(CPU_LINE_BYTES) char stage[CPU_LINE_BYTES + BAND_BYTES];
    for (size_t at = 0; at < count; at += band) {
        const size_t n = cpu_min(band, count - at);
        const char *parts[CPU_MAX_PLANES];
        for (size_t c = 0; c < n_planes; c++)
            parts[c] = planes[c] + at * width;
        interleave_cached(copier, stage + CPU_LINE_BYTES, parts, n_planes, n);
        for (size_t c = 0; at + 3 * band <= count && c < n_planes; c++)
            cpu_prefetch(parts[c] + 2 * band * width, band * width);
        drain(copier, packed + at * step, stage + CPU_LINE_BYTES, n * step, at == 0, at + n == count, NULL);
    }
}

void cpu_deinterleave(const cpu_copier *copier, char *const *planes, const char *packed, size_t n_planes,
                      size_t count) {
    const size_t width = copier->element_bytes, step = n_planes * width;
    const char *src_end = packed + count * step;
    const bool collide = cpu_fits_squares(width) && count * step > BAND_BYTES && planes_collide(planes, n_planes);
    if (!(copier->stream || collide) || n_planes > MOST_STREAMED_PLANES) {
        deinterleave_cached(copier, planes, packed, n_planes, count, src_end);
        return;
    }
    const size_t band = cpu_items_within(cpu_max(AHEAD_BYTES / 4, n_planes * LEAST_STREAMED_BYTES), step, count);
    const size_t lead = cpu_max(AHEAD_BYTES / step, 2 * band);
    const size_t pitch = (cpu_parts(band * width, CPU_LINE_BYTES) + 1) * CPU_LINE_BYTES;
    alignas(CPU_LINE_BYTES) char stage[BAND_BYTES + MOST_STREAMED_PLANES * 2 * CPU_LINE_BYTES];
    char *staged[MOST_STREAMED_PLANES];
    for (size_t c = 0; c < n_planes; c++)
        staged[c] = stage + CPU_LINE_BYTES + c * pitch;
    for (size_t at = 0; at < count; at += band) {
        const size_t n = cpu_min(band, count - at), ahead = at + lead;
        deinterleave_cached(copier, staged, packed + at * step, n_planes, n, src_end);
        for (size_t c = 0; c < n_planes; c++) {
            drain(copier, planes[c] + at * width, staged[c], n * width, at == 0, at + n == count,
                  ahead + band < count ? packed + ahead * step + c * band * width : NULL);
        }
    }
}
