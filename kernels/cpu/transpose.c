/* A copy that transposes is a stack of matrices, cut into *tiles* so that both sides use whole cache lines. If a
 * matrix's rows or columns are too short for that, more axes join them: any that follow on in memory. */
#include "kernels/cpu/moves.h"

#include <stdalign.h>

enum {
    /* A tile's runs in src and in dst. Memory needs longer ones for streaming stores than for prefetched loads. */
    ROW_BYTES = 256,
    COLUMN_BYTES = 1024,
    /* Rows or columns that are shorter than this take in another axis. */
    SHORT_BYTES = 512,
    /* A tile with shorter runs on one side has longer ones on the other, or more matrices, to come to this. */
    LEAST_TILE_BYTES = 16384,
    MAX_LINES = 1024, /* The rows or the columns of a tile. */
    MAX_WIDTH = 256,
    /* Nothing fetches a chunk's first tile ahead, so a chunk that streams is a few times the usual size. */
    CHUNKS_AS_ONE = 4,
    /* A smaller matrix does not repay the kernels' loops. */
    LEAST_COUNT = 24,
    STAGE_BYTES = CPU_LINE_BYTES * (MAX_LINES / 2 + 3 * CPU_LINE_BYTES),
};

/* Some axes taken as one, innermost first. */
typedef struct {
    job_span spans[JOB_MAX_AXES];
    int n_spans;
    size_t size;
} joined_axes;

typedef struct {
    size_t width;
    joined_axes rows, columns, outer;
    job_span stack;
} layout;

typedef struct {
    cpu_plan plan;
    layout l;
    enum { BLOCKED, INTERLEAVE, DEINTERLEAVE } method;
    bool has_solid_rows, has_solid_columns, has_solid_stack; /* Those of a tile. */
    size_t src_bytes;
    size_t tile_rows, tile_columns, tile_matrices, tiles_down, tiles_across, tiles_deep, n_tiles, chunk_tiles;
} transpose_plan;

static void join(joined_axes *axes, job_span span) {
    axes->spans[axes->n_spans++] = span;
    axes->size *= span.size;
}

static void begin_with(joined_axes *axes, job_span span) {
    axes->spans[0] = span;
    axes->n_spans = 1;
    axes->size = span.size;
}

/* Moves the outer axis that follows on from these rows or columns into them, if they are short and there is one. */
static bool lengthen(joined_axes *axes, job_matrices *m, bool in_dst) {
    const size_t bytes = axes->size * m->width;
    for (int i = 0; bytes < SHORT_BYTES && i < m->n_outer; i++) {
        if ((in_dst ? m->outer[i].dst_step : m->outer[i].src_step) != (ptrdiff_t)bytes)
            continue;
        join(axes, m->outer[i]);
        memmove(&m->outer[i], &m->outer[i + 1], (size_t)(--m->n_outer - i) * sizeof *m->outer);
        return true;
    }
    return false;
}

static bool find_layout(layout *l, const job_copy *copy) {
    job_matrices m;
    if (!job_find_matrices(&m, copy) || m.width > MAX_WIDTH)
        return false;
    for (int i = 0; i < copy->pieces->n_axes; i++)
        if (copy->pieces->axes[i].src_stride <= 0)
            return false;
    l->width = m.width;
    begin_with(&l->rows, m.rows);
    begin_with(&l->columns, m.columns);
    for (bool grew = true; grew;) {
        /* More axes would part columns that follow one another in dst, which very short ones must do to be shuffled. */
        const bool columns_may_grow = l->rows.size * m.width >= CPU_SQUARE_BYTES;
        grew = columns_may_grow && l->columns.size < l->rows.size
                   ? lengthen(&l->columns, &m, false) || lengthen(&l->rows, &m, true)
                   : lengthen(&l->rows, &m, true) || (columns_may_grow && lengthen(&l->columns, &m, false));
    }
    l->stack = m.n_outer > 0 ? m.outer[0] : (job_span){.size = 1};
    l->outer.n_spans = 0;
    l->outer.size = 1;
    for (int i = 1; i < m.n_outer; i++)
        join(&l->outer, m.outer[i]);
    return l->rows.size * l->columns.size >= LEAST_COUNT;
}

static bool suits(const job *j) {
    layout l;
    return find_layout(&l, &j->copy);
}

/* Whether the channels are few, and packed together along an axis that is long. */
static bool is_packed(const layout *l, const joined_axes *channels, const joined_axes *along, ptrdiff_t step) {
    const size_t bytes = channels->size * l->width;
    return bytes <= CPU_LINE_BYTES && along->n_spans == 1 && step == (ptrdiff_t)bytes &&
           along->size * bytes >= LEAST_TILE_BYTES / 2;
}

/* A side of a tile, whose other side has n_across units. */
static size_t count_lines(const transpose_plan *p, size_t total, size_t run_bytes, size_t n_across) {
    const size_t width = p->l.width, wanted = cpu_max(cpu_max(run_bytes, 8 * width), LEAST_TILE_BYTES / n_across);
    const size_t bytes = cpu_min(cpu_min(wanted, MAX_LINES / 2 * width), p->plan.chunk_bytes / 2);
    if (total * width <= 2 * bytes)
        return total;
    return cpu_even_items_within(bytes, width, total);
}

static void cut_into_tiles(transpose_plan *p) {
    const layout *l = &p->l;
    const size_t budget = p->plan.chunk_bytes / 2;
    p->tile_rows = l->rows.size;
    p->tile_columns = l->columns.size;
    p->tile_matrices = 1;
    if (p->method == INTERLEAVE) {
        p->tile_columns = cpu_even_items_within(budget, l->rows.size * l->width, l->columns.size);
    } else if (p->method == DEINTERLEAVE) {
        p->tile_rows = cpu_even_items_within(budget, l->columns.size * l->width, l->rows.size);
    } else {
        p->tile_rows = count_lines(p, l->rows.size, COLUMN_BYTES, l->columns.size);
        p->tile_columns = count_lines(p, l->columns.size, ROW_BYTES, p->tile_rows);
        const size_t matrix_bytes = p->tile_rows * p->tile_columns * l->width;
        p->tile_matrices = cpu_even_items_within(cpu_min(STAGE_BYTES, budget), matrix_bytes, l->stack.size);
    }
}

static void init(cpu_plan *plan) {
    transpose_plan *p = (transpose_plan *)plan;
    const job_copy *copy = &plan->job->copy;
    layout *l = &p->l;
    find_layout(l, copy);
    p->method = is_packed(l, &l->columns, &l->rows, l->rows.spans->src_step)      ? DEINTERLEAVE
                : is_packed(l, &l->rows, &l->columns, l->columns.spans->dst_step) ? INTERLEAVE
                                                                                  : BLOCKED;
    cut_into_tiles(p);
    const size_t column_bytes = p->tile_rows * l->width, matrix_bytes = column_bytes * p->tile_columns;
    p->has_solid_columns = p->tile_rows == l->rows.size && l->columns.n_spans == 1 &&
                           l->columns.spans->dst_step == (ptrdiff_t)column_bytes;
    p->has_solid_stack =
        p->has_solid_columns && p->tile_columns == l->columns.size && l->stack.dst_step == (ptrdiff_t)matrix_bytes;
    p->has_solid_rows = p->tile_columns == l->columns.size && l->rows.n_spans == 1 &&
                        l->rows.spans->src_step == (ptrdiff_t)(p->tile_columns * l->width);
    p->src_bytes = copy->element_bytes;
    for (const job_axis *a = copy->pieces->axes; a < copy->pieces->axes + copy->pieces->n_axes; a++)
        p->src_bytes += (size_t)((a->size - 1) * a->src_stride) * copy->element_bytes;

    p->tiles_down = cpu_parts(l->rows.size, p->tile_rows);
    p->tiles_across = cpu_parts(l->columns.size, p->tile_columns);
    p->tiles_deep = cpu_parts(l->stack.size, p->tile_matrices);
    p->n_tiles = p->tiles_down * p->tiles_across * p->tiles_deep * l->outer.size;
    plan->stream = job_bytes(plan->job) >= plan->stream_bytes;
    const size_t tile_cost = 2 * matrix_bytes * p->tile_matrices;
    p->chunk_tiles = cpu_even_items_within(
        plan->chunk_bytes, p->method == BLOCKED && plan->stream ? cpu_parts(tile_cost, CHUNKS_AS_ONE) : tile_cost,
        p->n_tiles);
    plan->n_chunks[0] = cpu_parts(p->n_tiles, p->chunk_tiles);
}

/* The offsets of one index of some axes. */
static job_span offsets_of(const joined_axes *axes, size_t index) {
    job_span at = {0};
    for (const job_span *s = axes->spans; index > 0; index /= s++->size) {
        at.dst_step += (ptrdiff_t)(index % s->size) * s->dst_step;
        at.src_step += (ptrdiff_t)(index % s->size) * s->src_step;
    }
    return at;
}

/* Lists the addresses of `count` rows in src, or columns in dst. */
static void list_lines(char **lines, char *base, const joined_axes *axes, size_t first, size_t count, bool in_dst) {
    const job_span *inner = axes->spans;
    const ptrdiff_t step = in_dst ? inner->dst_step : inner->src_step;
    for (size_t i = 0, place = first % inner->size; i < count; place = 0) {
        const job_span at = offsets_of(axes, first + i);
        char *line = base + (in_dst ? at.dst_step : at.src_step);
        for (size_t k = 0, n = cpu_min(count - i, inner->size - place); k < n; k++)
            lines[i++] = line + (ptrdiff_t)k * step;
    }
}

typedef struct {
    char *dst, *src; /* Where the first matrix has the tile's first row, and its first column. */
    size_t row, column, n_rows, n_columns, n_matrices;
} tile;

static tile find_tile(const transpose_plan *p, size_t index) {
    const layout *l = &p->l;
    tile t = {.column = index % p->tiles_across * p->tile_columns};
    index /= p->tiles_across;
    t.row = index % p->tiles_down * p->tile_rows;
    index /= p->tiles_down;
    const size_t matrix = index % p->tiles_deep * p->tile_matrices;
    const job_span at = offsets_of(&l->outer, index / p->tiles_deep);
    const job_piece *piece = p->plan.job->copy.pieces;
    t.dst = cpu_address(piece->dst) + at.dst_step + (ptrdiff_t)matrix * l->stack.dst_step + t.row * l->width;
    t.src = cpu_address(piece->src) + at.src_step + (ptrdiff_t)matrix * l->stack.src_step + t.column * l->width;
    t.n_rows = cpu_min(p->tile_rows, l->rows.size - t.row);
    t.n_columns = cpu_min(p->tile_columns, l->columns.size - t.column);
    t.n_matrices = cpu_min(p->tile_matrices, l->stack.size - matrix);
    return t;
}

static void shuffle_tile(const transpose_plan *p, tile t) {
    const layout *l = &p->l;
    const cpu_copier copier = {p->plan.kernels, l->width, p->plan.stream};
    char *planes[CPU_LINE_BYTES];
    if (p->method == DEINTERLEAVE) {
        list_lines(planes, t.dst, &l->columns, 0, t.n_columns, true);
        cpu_deinterleave(&copier, planes, t.src + t.row * t.n_columns * l->width, t.n_columns, t.n_rows);
    } else {
        list_lines(planes, t.src, &l->rows, 0, t.n_rows, false);
        cpu_interleave(&copier, t.dst + t.column * t.n_rows * l->width, (const char *const *)planes, t.n_rows,
                       t.n_columns);
    }
}

/* A tile with its rows and columns listed. */
typedef struct {
    cpu_matrices m;
    bool has_tile_above;
    size_t n_borrowed;
    char *rows[MAX_LINES + CPU_LINE_BYTES], *columns[MAX_LINES];
} listed_tile;

static void list_tile(listed_tile *out, const transpose_plan *p, tile t) {
    const layout *l = &p->l;
    /* Only whole cache lines stream well. So the border between two tiles moves down to the next line in each column,
     * and the upper tile borrows rows to reach it. */
    size_t misalignment = (uintptr_t)t.dst | p->tile_rows * l->width | (size_t)l->stack.dst_step;
    for (int i = 0; i < l->columns.n_spans; i++)
        misalignment |= (size_t)l->columns.spans[i].dst_step;
    const bool borrows = p->plan.stream && misalignment % CPU_LINE_BYTES != 0;
    out->n_borrowed = borrows ? cpu_min(l->rows.size - t.row - t.n_rows, cpu_parts(CPU_LINE_BYTES, l->width)) : 0;
    out->has_tile_above = p->plan.stream && t.row > 0;
    list_lines(out->rows, t.src, &l->rows, t.row, t.n_rows + out->n_borrowed, false);
    list_lines(out->columns, t.dst, &l->columns, t.column, t.n_columns, true);
    out->m = (cpu_matrices){(const char *const *)out->rows,
                            out->columns,
                            t.n_rows + out->n_borrowed,
                            t.n_columns,
                            l->width,
                            t.n_matrices,
                            0,
                            0,
                            l->stack.dst_step,
                            l->stack.src_step};
}

static cpu_surroundings surroundings_of(const transpose_plan *p) {
    return (cpu_surroundings){cpu_address(p->plan.job->copy.pieces->src) + p->src_bytes, p->has_solid_rows,
                              p->has_solid_columns, p->has_solid_stack};
}

/* Fetches the rows of a tile that will be read soon, a few at a time. They are too short for the hardware to follow. */
typedef struct {
    const cpu_matrices *m;
    size_t matrix, row, owed_bytes;
} prefetcher;

static void prefetch_rows(prefetcher *ahead, size_t bytes) {
    const cpu_matrices *m = ahead->m;
    if (!m)
        return;
    const size_t row_bytes = m->n_columns * m->width;
    /* Rows that are much shorter than a line often share one, and then one stands for all of those. */
    const size_t n = m->n_rows > 1 && m->rows[1] == m->rows[0] + row_bytes ? cpu_max(CPU_LINE_BYTES / row_bytes, 1) : 1;
    for (ahead->owed_bytes += bytes; ahead->owed_bytes >= n * row_bytes && ahead->matrix < m->count;) {
        const char *row = m->rows[ahead->row] + (ptrdiff_t)ahead->matrix * m->src_step;
        cpu_prefetch(row - (uintptr_t)row % CPU_LINE_BYTES, row_bytes + (uintptr_t)row % CPU_LINE_BYTES);
        ahead->owed_bytes -= n * row_bytes;
        if ((ahead->row += n) >= m->n_rows) {
            ahead->row = 0;
            ahead->matrix++;
        }
    }
}

/* Writes out a staged run, in turns with prefetching. */
static void drain_run(const transpose_plan *p, char *dst, const char *staged, size_t bytes, prefetcher *ahead) {
    for (size_t at = 0, n; at < bytes; at += n) {
        n = bytes - at < 2 * COLUMN_BYTES ? bytes - at : COLUMN_BYTES + cpu_bytes_to_line(dst + at);
        prefetch_rows(ahead, n);
        if (p->plan.stream)
            p->plan.kernels->move->drain(dst + at, staged + at, n, NULL);
        else
            p->plan.kernels->move->copy(dst + at, staged + at, &(cpu_runs){.count = 1, .bytes = n});
    }
}

static void drain_column(const transpose_plan *p, const listed_tile *t, char *dst, const char *staged,
                         prefetcher *ahead) {
    const size_t own_bytes = (t->m.n_rows - t->n_borrowed) * t->m.width;
    const size_t end = own_bytes + cpu_min(cpu_bytes_to_line(dst + own_bytes), t->n_borrowed * t->m.width);
    const size_t begin = t->has_tile_above ? cpu_min(cpu_bytes_to_line(dst), end) : 0;
    drain_run(p, dst + begin, staged + begin, end - begin, ahead);
}

/* Stages a *panel* at a time: as many columns as fit, or as many whole matrices if they are solid. */
static void stage_tile(const transpose_plan *p, const listed_tile *t, prefetcher *ahead) {
    alignas(CPU_LINE_BYTES) char stage[STAGE_BYTES];
    char *staged[MAX_LINES];
    const cpu_matrices *m = &t->m;
    const size_t column_bytes = m->n_rows * m->width, side = cpu_parts(CPU_LINE_BYTES, m->width);
    /* An odd number of lines spreads over the cache's sets. */
    const size_t pitch =
        p->has_solid_columns ? column_bytes : (cpu_parts(column_bytes, CPU_LINE_BYTES) | 1) * CPU_LINE_BYTES;
    const size_t wanted = side * cpu_parts(LEAST_TILE_BYTES / 2, side * pitch);
    const bool takes_all = p->has_solid_stack && m->count * m->n_columns * pitch <= STAGE_BYTES;
    const size_t across = takes_all ? m->n_columns : cpu_min(cpu_min(wanted, STAGE_BYTES / pitch), m->n_columns);
    for (size_t c = 0; c < across; c++)
        staged[c] = stage + c * pitch;
    cpu_matrices panel = {m->rows, staged, m->n_rows,   0,          m->width, takes_all ? m->count : 1,
                          0,       0,      m->dst_step, m->src_step};
    cpu_surroundings around = surroundings_of(p);
    for (size_t i = 0; i < m->count; i += panel.count)
        for (size_t first = 0; first < m->n_columns; first += across) {
            const ptrdiff_t dst_at = (ptrdiff_t)i * m->dst_step;
            panel.n_columns = cpu_min(across, m->n_columns - first);
            panel.src_at = (ptrdiff_t)i * m->src_step + (ptrdiff_t)(first * m->width);
            around.has_solid_rows = p->has_solid_rows && panel.n_columns == m->n_columns;
            cpu_transpose(p->plan.kernels, &panel, &around);
            if (p->has_solid_columns)
                drain_run(p, m->columns[first] + dst_at, stage, panel.count * panel.n_columns * pitch, ahead);
            for (size_t c = 0; !p->has_solid_columns && c < panel.n_columns; c++)
                drain_column(p, t, m->columns[first + c] + dst_at, staged[c], ahead);
        }
}

static void stage_tiles(const transpose_plan *p, size_t first, size_t end) {
    listed_tile tiles[2];
    list_tile(&tiles[first % 2], p, find_tile(p, first));
    prefetcher ahead = {.m = p->plan.stream ? &tiles[first % 2].m : NULL};
    for (size_t i = first; i < end; i++) {
        prefetch_rows(&ahead, SIZE_MAX / 2);
        ahead = (prefetcher){.m = p->plan.stream && i + 1 < end ? &tiles[(i + 1) % 2].m : NULL};
        if (i + 1 < end)
            list_tile(&tiles[(i + 1) % 2], p, find_tile(p, i + 1));
        stage_tile(p, &tiles[i % 2], &ahead);
    }
}

static void transpose_tile(const transpose_plan *p, tile t) {
    listed_tile listed;
    list_tile(&listed, p, t);
    const cpu_surroundings around = surroundings_of(p);
    cpu_transpose(p->plan.kernels, &listed.m, &around);
}

/* Whether a tile's columns would evict each other from one set of the second cache. Staging them is then faster even
 * without streaming. */
static bool columns_collide(const transpose_plan *p) {
    enum { MOST_IN_SET = 16, WAY_BYTES = 65536 };
    return p->tile_columns > MOST_IN_SET && p->l.columns.spans->dst_step % WAY_BYTES == 0 &&
           cpu_fits_squares(p->l.width);
}

static void run(const cpu_plan *plan, void *scratch, int phase, size_t chunk) {
    (void)scratch, (void)phase;
    const transpose_plan *p = (const transpose_plan *)plan;
    const size_t first = chunk * p->chunk_tiles, end = cpu_min(first + p->chunk_tiles, p->n_tiles);
    if (p->method == BLOCKED && (plan->stream || columns_collide(p))) {
        stage_tiles(p, first, end);
        return;
    }
    for (size_t i = first; i < end; i++)
        (p->method == BLOCKED ? transpose_tile : shuffle_tile)(p, find_tile(p, i));
}

const cpu_planner cpu_transpose_planner = {sizeof(transpose_plan), init, .run = run, .suits = suits};
