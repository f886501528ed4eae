/* A copy that transposes matrices is cut into tiles, so that both sides use whole cache lines. A tile is transposed a
 * *panel* at a time, which is a cache line of each row, while the next tile is fetched row by row. */
#include "kernels/cpu/plan.h"

#include <stdalign.h>

enum {
    /* A tile's runs on either side: long enough for streaming stores, and for a page to be worth its lookup. */
    ROW_BYTES = 512,
    COLUMN_BYTES = 512,
    /* Nothing fetches a chunk's first tile ahead, so a chunk is a few times the usual size. */
    CHUNKS_AS_ONE = 4,
    /* A smaller matrix does not repay a call. */
    LEAST_COUNT = 64,
};

typedef struct {
    cpu_plan plan;
    job_matrices m;
    enum { BLOCKED, INTERLEAVE, DEINTERLEAVE } method;
    size_t tile_rows, tile_columns, tiles_down, tiles_across, n_tiles, chunk_tiles;
} transpose_plan;

typedef struct {
    char *dst, *src;
    size_t first_row;
    cpu_tile shape;
} tile;

static bool suits(const job *j) {
    job_matrices m;
    return job_find_matrices(&m, &j->copy) && m.width <= CPU_SMALL_MOVE_BYTES &&
           m.rows.size * m.columns.size >= LEAST_COUNT;
}

static bool is_power_of_two(size_t n) { return (n & (n - 1)) == 0; }

/* Whether the axis is a few channels, packed together with this step from one group to the next. */
static bool is_packed(const job_matrices *m, job_span channels, ptrdiff_t step) {
    return channels.size >= 2 && channels.size <= CPU_MAX_CHANNELS && step == (ptrdiff_t)(channels.size * m->width) &&
           m->width <= CPU_PATTERN_BYTES && is_power_of_two(m->width);
}

static void cut_into_tiles(transpose_plan *p) {
    const job_matrices *m = &p->m;
    const size_t budget = p->plan.chunk_bytes / 2;
    p->tile_rows = m->rows.size;
    p->tile_columns = m->columns.size;
    if (p->method == INTERLEAVE) {
        p->tile_columns = cpu_items_within(budget, m->rows.size * m->width, m->columns.size);
    } else if (p->method == DEINTERLEAVE) {
        p->tile_rows = cpu_items_within(budget, m->columns.size * m->width, m->rows.size);
    } else {
        p->tile_columns = cpu_items_within(cpu_min(ROW_BYTES, budget), m->width, m->columns.size);
        p->tile_rows = cpu_items_within(cpu_min(COLUMN_BYTES, budget), m->width, m->rows.size);
    }
}

static void init(cpu_plan *plan) {
    transpose_plan *p = (transpose_plan *)plan;
    job_matrices *m = &p->m;
    job_find_matrices(m, &plan->job->copy);
    p->method = is_packed(m, m->columns, m->rows.src_step)   ? DEINTERLEAVE
                : is_packed(m, m->rows, m->columns.dst_step) ? INTERLEAVE
                                                             : BLOCKED;
    cut_into_tiles(p);
    p->tiles_down = cpu_parts(m->rows.size, p->tile_rows);
    p->tiles_across = cpu_parts(m->columns.size, p->tile_columns);
    p->n_tiles = p->tiles_down * p->tiles_across;
    for (int i = 0; i < m->n_outer; i++)
        p->n_tiles *= m->outer[i].size;
    const size_t tile_cost = 2 * p->tile_rows * p->tile_columns * m->width;
    p->chunk_tiles = cpu_items_within(
        plan->chunk_bytes, p->method == BLOCKED ? cpu_parts(tile_cost, CHUNKS_AS_ONE) : tile_cost, p->n_tiles);
    plan->n_chunks[0] = cpu_parts(p->n_tiles, p->chunk_tiles);
    plan->stream = job_bytes(plan->job) >= plan->stream_bytes;
}

static tile find_tile(const transpose_plan *p, size_t index) {
    const job_matrices *m = &p->m;
    const size_t column = index % p->tiles_across * p->tile_columns;
    const size_t row = index / p->tiles_across % p->tiles_down * p->tile_rows;
    ptrdiff_t dst_at = (ptrdiff_t)row * m->rows.dst_step + (ptrdiff_t)column * m->columns.dst_step;
    ptrdiff_t src_at = (ptrdiff_t)row * m->rows.src_step + (ptrdiff_t)column * m->columns.src_step;
    index /= p->tiles_across * p->tiles_down;
    for (const job_span *s = m->outer; index > 0; index /= s++->size) {
        dst_at += (ptrdiff_t)(index % s->size) * s->dst_step;
        src_at += (ptrdiff_t)(index % s->size) * s->src_step;
    }
    const job_piece *piece = p->plan.job->copy.pieces;
    return (tile){cpu_address(piece->dst) + dst_at,
                  cpu_address(piece->src) + src_at,
                  row,
                  {cpu_min(p->tile_rows, m->rows.size - row), cpu_min(p->tile_columns, m->columns.size - column),
                   m->width, m->columns.dst_step, m->rows.src_step}};
}

static void shuffle_tile(const transpose_plan *p, tile t) {
    const cpu_move_kernels *move = p->plan.kernels.move;
    const cpu_tile s = t.shape;
    char *planes[CPU_MAX_CHANNELS];
    if (p->method == DEINTERLEAVE) {
        for (size_t c = 0; c < s.n_columns; c++)
            planes[c] = t.dst + (ptrdiff_t)c * s.dst_step;
        move->deinterleave(planes, t.src, s.n_columns, s.width, s.n_rows, p->plan.stream);
    } else {
        for (size_t r = 0; r < s.n_rows; r++)
            planes[r] = t.src + (ptrdiff_t)r * s.src_step;
        move->interleave(t.dst, (const char *const *)planes, s.n_rows, s.width, s.n_columns, p->plan.stream);
    }
}

/* Only whole cache lines stream well. If columns do not start on one, the border between two tiles moves down to the
 * next line in each column, and the upper tile transposes this many more rows. */
static size_t count_borrowed_rows(const transpose_plan *p, tile t) {
    const size_t width = t.shape.width, below = p->m.rows.size - t.first_row - t.shape.n_rows;
    const bool on_lines = ((uintptr_t)t.dst | (size_t)t.shape.dst_step) % CPU_LINE_BYTES == 0;
    return on_lines && p->tile_rows * width % CPU_LINE_BYTES == 0 ? 0
                                                                  : cpu_min(below, cpu_parts(CPU_LINE_BYTES, width));
}

static void stream_panel(const transpose_plan *p, tile t, size_t n_borrowed, cpu_prefetcher *ahead) {
    enum { PITCH = COLUMN_BYTES + 3 * CPU_LINE_BYTES }; /* An odd number of lines spreads over the cache's sets. */
    alignas(CPU_LINE_BYTES) char transposed[CPU_LINE_BYTES * PITCH];
    const cpu_move_kernels *move = p->plan.kernels.move;
    const cpu_tile s = t.shape;
    const size_t own_bytes = s.n_rows * s.width;
    const bool is_solid = s.dst_step == (ptrdiff_t)own_bytes;
    move->transpose(transposed, t.src,
                    (cpu_tile){s.n_rows + n_borrowed, s.n_columns, s.width, is_solid ? s.dst_step : PITCH, s.src_step},
                    ahead);
    const cpu_snapped_runs whole = {.runs = {.count = 1, .bytes = s.n_columns * own_bytes}};
    const cpu_snapped_runs columns = {
        {s.n_columns, own_bytes, s.dst_step, PITCH}, t.first_row > 0, n_borrowed * s.width};
    move->drain(t.dst, transposed, is_solid ? whole : columns, ahead);
}

static void transpose_tile(const transpose_plan *p, tile t, cpu_prefetcher *ahead) {
    const size_t side = cpu_parts(CPU_LINE_BYTES, t.shape.width), n_borrowed = count_borrowed_rows(p, t);
    for (size_t c = 0; c < t.shape.n_columns; c += side) {
        tile panel = {t.dst + (ptrdiff_t)c * t.shape.dst_step, t.src + c * t.shape.width, t.first_row, t.shape};
        panel.shape.n_columns = cpu_min(side, t.shape.n_columns - c);
        if (p->plan.stream)
            stream_panel(p, panel, n_borrowed, ahead);
        else
            p->plan.kernels.move->transpose(panel.dst, panel.src, panel.shape, ahead);
    }
}

static cpu_prefetcher prefetcher_of(const transpose_plan *p, tile t) {
    return (cpu_prefetcher){t.src, 0, t.shape.n_columns * t.shape.width, t.shape.n_rows + count_borrowed_rows(p, t),
                            t.shape.src_step};
}

static void run(const cpu_plan *plan, void *scratch, int phase, size_t chunk) {
    (void)scratch, (void)phase;
    const transpose_plan *p = (const transpose_plan *)plan;
    const size_t first = chunk * p->chunk_tiles, end = cpu_min(first + p->chunk_tiles, p->n_tiles);
    tile next = find_tile(p, first);
    cpu_prefetcher ahead = p->method == BLOCKED && plan->stream ? prefetcher_of(p, next) : (cpu_prefetcher){0};
    for (size_t i = first; i < end; i++) {
        while (ahead.n_rows > 0)
            cpu_prefetch_line(&ahead);
        const tile t = next;
        if (i + 1 < end)
            next = find_tile(p, i + 1);
        if (i + 1 < end && p->method == BLOCKED && plan->stream)
            ahead = prefetcher_of(p, next);
        if (p->method == BLOCKED)
            transpose_tile(p, t, &ahead);
        else
            shuffle_tile(p, t);
    }
}

const cpu_planner cpu_transpose_planner = {sizeof(transpose_plan), init, .run = run, .suits = suits};
