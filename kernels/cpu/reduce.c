/* A reduction's innermost axes are taken as *blocks* (kept) of *rows* (reduced) of *columns* (kept), any but the rows
 * possibly of size 1. Of the axes outside those, the kept ones number the *planes* and the reduced ones the *layers*.
 *
 * The terms of each sum, layers by rows, are cut into *slices* by the shape alone, so that no accumulator takes more
 * than CHAIN additions in a row. If there are several slices, their sums go to scratch memory, and the next phase
 * reduces them in the same way. That bounds the rounding error, as pairwise summation does, and lets threads share a
 * long sum without changing it. Only the outputs are cut by the chunk size, into *tiles*. */
#include "kernels/cpu/plan.h"

#include <stdalign.h>

enum {
    CHAIN = 256,
    TILE_BYTES = 16384,  /* A tile's sums stay in the first cache. */
    WIDE_BYTES = 1024,   /* A row with this much of sums is read as a stream of its own. */
    MIN_FOLDED_ROWS = 4, /* Fewer would not repay the folding. */
    MIN_CHANNEL_BLOCKS = 64,
};

typedef enum {
    WIDE,     /* A tile is some columns of one block. Otherwise it is some blocks. */
    COLUMNS,  /* The sum_columns kernel. */
    FOLDED,   /* The same, with several narrow rows taken as one so that they fill vectors. */
    ROWS,     /* One column: the sum_rows kernel. */
    CHANNELS, /* The same, for blocks of only a few rows. */
} reduce_method;

typedef struct {
    cpu_sum_kind kind;
    reduce_method method;
    size_t n_planes, n_layers, n_blocks, n_rows, n_columns;
    size_t fold; /* Rows taken as one. */
    size_t slice_layers, slice_rows, slices_per_layer, n_slices;
    size_t tile_count, tiles_per_block, n_tiles; /* Outputs in a tile, and tiles in a plane. */
    size_t chunk_steps;                          /* A step sums one slice of one tile. */
    size_t scratch_offset;                       /* Where the phase writes its sums, unless it is the last. */
} reduce_phase;

/* An outer axis, and the elements from one index to the next. */
typedef struct {
    size_t size, stride;
} outer_axis;

typedef struct {
    cpu_plan plan;
    /* Innermost first. Only the first phase has outer axes. */
    outer_axis plane_axes[JOB_MAX_AXES / 2], layer_axes[JOB_MAX_AXES / 2];
    reduce_phase phases[CPU_MAX_PHASES];
} reduce_plan;

/* The slices fix the order of the additions, so this must not look at the options. */
static void plan_slices(reduce_phase *p) {
    const size_t sum_bytes = cpu_sum_bytes(p->kind), row_bytes = p->n_columns * sum_bytes;
    p->fold = 1;
    if (p->n_columns == 1) {
        p->method =
            p->n_rows <= CPU_MAX_CHANNELS && p->n_layers == 1 && p->n_blocks >= MIN_CHANNEL_BLOCKS ? CHANNELS : ROWS;
        p->fold = CPU_LANES_BYTES / sum_bytes;
    } else if (row_bytes >= WIDE_BYTES) {
        p->method = WIDE;
    } else {
        while (p->fold * row_bytes % CPU_LANES_BYTES != 0 && p->fold * row_bytes < WIDE_BYTES / 2)
            p->fold *= 2;
        if (p->n_rows < MIN_FOLDED_ROWS * p->fold)
            p->fold = 1;
        p->method = p->fold > 1 ? FOLDED : COLUMNS;
    }
    p->slice_rows = cpu_min(p->n_rows, CHAIN * p->fold);
    p->slices_per_layer = cpu_parts(p->n_rows, p->slice_rows);
    p->slice_layers = p->n_layers == 1 ? 1 : cpu_min(p->n_layers, cpu_min(CHAIN, CHAIN * p->fold / p->slice_rows));
    p->n_slices = cpu_parts(p->n_layers, p->slice_layers) * p->slices_per_layer;
}

/* Returns the number of chunks. */
static size_t plan_tiles(reduce_phase *p, size_t chunk_bytes) {
    const size_t most = TILE_BYTES / cpu_sum_bytes(p->kind);
    const size_t output_cost = (p->slice_layers * p->slice_rows + 1) * cpu_element_bytes(p->kind);
    if (p->method == WIDE) {
        /* A step may be a few chunks' worth, because narrow tiles defeat the hardware prefetchers. */
        size_t budget = chunk_bytes > SIZE_MAX / 4 ? chunk_bytes : 4 * chunk_bytes;
        p->tile_count = cpu_items_within(budget, output_cost, cpu_min(p->n_columns, most));
        p->tiles_per_block = cpu_parts(p->n_columns, p->tile_count);
        p->n_tiles = p->n_blocks * p->tiles_per_block;
    } else {
        size_t blocks = cpu_items_within(most, p->n_columns, p->n_blocks);
        blocks = cpu_items_within(chunk_bytes, p->n_columns * output_cost, blocks);
        p->tile_count = blocks * p->n_columns;
        p->n_tiles = cpu_parts(p->n_blocks, blocks);
    }
    size_t n_steps = p->n_planes * p->n_slices * p->n_tiles;
    p->chunk_steps = cpu_items_within(chunk_bytes, p->tile_count * output_cost, n_steps);
    return cpu_parts(n_steps, p->chunk_steps);
}

static void read_axes(reduce_plan *r, reduce_phase *p) {
    const job_reduce *reduce = &r->plan.job->reduce;
    int i = reduce->n_axes;
    p->kind = cpu_sum_kind_of(reduce->function, job_type_of(reduce->dtype));
    p->n_columns = reduce->axes[i - 1].reduced ? 1 : (size_t)reduce->axes[--i].size;
    p->n_rows = (size_t)reduce->axes[--i].size;
    p->n_blocks = i > 0 ? (size_t)reduce->axes[--i].size : 1;
    p->n_planes = p->n_layers = 1;
    outer_axis *plane_axis = r->plane_axes, *layer_axis = r->layer_axes;
    for (size_t stride = p->n_blocks * p->n_rows * p->n_columns; i-- > 0;) {
        outer_axis axis = {(size_t)reduce->axes[i].size, stride};
        if (reduce->axes[i].reduced) {
            *layer_axis++ = axis;
            p->n_layers *= axis.size;
        } else {
            *plane_axis++ = axis;
            p->n_planes *= axis.size;
        }
        stride *= axis.size;
    }
}

static size_t count_outputs(const reduce_phase *p) { return p->n_planes * p->n_blocks * p->n_columns; }

static void init(cpu_plan *plan) {
    reduce_plan *r = (reduce_plan *)plan;
    reduce_phase *p = r->phases;
    read_axes(r, p);
    const size_t n_outputs = count_outputs(p), output_bytes = n_outputs * cpu_element_bytes(p->kind);
    plan->stream = output_bytes * (p->n_layers * p->n_rows + 1) >= plan->stream_bytes;
    for (;; p++, plan->n_phases++) {
        plan_slices(p);
        plan->n_chunks[plan->n_phases - 1] = plan_tiles(p, plan->chunk_bytes);
        if (p->n_slices == 1)
            return;
        p->scratch_offset = plan->scratch_bytes;
        size_t sums_bytes = p->n_slices * n_outputs * cpu_sum_bytes(p->kind);
        plan->scratch_bytes += cpu_parts(sums_bytes, CPU_LINE_BYTES) * CPU_LINE_BYTES;
        p[1] = (reduce_phase){.kind = cpu_widened_kind(p->kind),
                              .n_planes = 1,
                              .n_layers = 1,
                              .n_blocks = 1,
                              .n_rows = p->n_slices,
                              .n_columns = n_outputs};
    }
}

/* The offset, in elements, of a plane or a layer. */
static size_t outer_offset(const outer_axis *axis, size_t index) {
    size_t offset = 0;
    for (; index > 0; axis++) {
        offset += index % axis->size * axis->stride;
        index /= axis->size;
    }
    return offset;
}

/* One slice of one tile. */
typedef struct {
    const reduce_plan *plan;
    const reduce_phase *phase;
    const char *src; /* The first row of the slice in the tile's first column, in layer 0. */
    size_t first_layer, end_layer, n_rows, n_outputs;
} reduce_step;

static const char *layer_start(const reduce_step *s, size_t layer) {
    return s->src + outer_offset(s->plan->layer_axes, layer) * cpu_element_bytes(s->phase->kind);
}

static void clear(cpu_sum_kind kind, char *sums, size_t count) {
    const size_t sum_bytes = cpu_sum_bytes(kind);
    const uint64_t word = cpu_repeat(cpu_empty_sum(kind), sum_bytes);
    memset(sums, 0, count * sum_bytes);
    for (size_t at = 0; word && at < count * sum_bytes; at += sizeof word) /* The arrays are whole words. */
        memcpy(sums + at, &word, sizeof word);
}

/* Turns sums into means. Compilers vectorise the loop of constant length. */
static void divide(char *sums, size_t count, scalar_type type, int64_t n_terms) {
    enum { N_LANES = CPU_LANES_BYTES / sizeof(float) };
    size_t done = 0;
    if (!SCALAR_IS_INTEGER(type) && type != SCALAR_F64)
        for (; done + N_LANES <= count; done += N_LANES)
            for (size_t i = 0; i < N_LANES; i++)
                ((float *)sums)[done + i] /= (float)n_terms;
    for (size_t i = done; i < count; i++) {
        if (SCALAR_IS_INTEGER(type))
            cpu_put(sums, i, 8, scalar_quotient(SCALAR_KIND(type) + 8, cpu_load(sums, i, 8), (uint64_t)n_terms));
        else if (type == SCALAR_F64)
            ((double *)sums)[i] /= (double)n_terms;
        else
            ((float *)sums)[i] /= (float)n_terms;
    }
}

static void sum_wide(const reduce_step *s, char *sums) {
    const cpu_sum_kernels *kernels = s->plan->plan.kernels.sum(s->phase->kind);
    const size_t row_bytes = s->phase->n_columns * cpu_element_bytes(s->phase->kind);
    const char *rows[CPU_MAX_SOURCES];
    size_t n = 0;
    for (size_t layer = s->first_layer; layer < s->end_layer; layer++) {
        const char *src = layer_start(s, layer);
        for (size_t row = 0; row < s->n_rows; row++) {
            if (n == CPU_MAX_SOURCES) {
                kernels->add(sums, sums, rows, n, s->n_outputs, CPU_STORE_SUMS);
                n = 0;
            }
            rows[n++] = src + row * row_bytes;
        }
    }
    kernels->add(sums, sums, rows, n, s->n_outputs, CPU_STORE_SUMS);
}

/* Adds the rows of one block, in one layer, to its sums. */
static void sum_folded(const reduce_step *s, char *sums, const char *src) {
    const reduce_phase *p = s->phase;
    const cpu_sum_kernels *kernels = s->plan->plan.kernels.sum(p->kind);
    const cpu_sum_kernels *sum_kernels = s->plan->plan.kernels.sum(cpu_widened_kind(p->kind));
    const size_t n_lanes = p->fold * p->n_columns, whole = s->n_rows / p->fold;
    alignas(CPU_LINE_BYTES) char lanes[WIDE_BYTES];
    clear(p->kind, lanes, n_lanes);
    kernels->sum_columns(lanes, src, 1, whole, n_lanes);
    src += whole * n_lanes * cpu_element_bytes(p->kind);
    kernels->sum_columns(lanes, src, 1, 1, s->n_rows % p->fold * p->n_columns);
    sum_kernels->sum_columns(sums, lanes, 1, p->fold, p->n_columns);
}

/* A few channels are too short a row to fill a vector. They are taken apart into planes, which do. */
static void sum_channels(const reduce_step *s, char *sums) {
    enum { PLANE_BYTES = 2048 };
    const cpu_sum_kind kind = s->phase->kind;
    const cpu_kernels *kernels = &s->plan->plan.kernels;
    const size_t width = cpu_element_bytes(kind), step = PLANE_BYTES / width;
    alignas(CPU_LINE_BYTES) char room[CPU_MAX_CHANNELS][PLANE_BYTES];
    char *planes[CPU_MAX_CHANNELS] = {room[0], room[1], room[2], room[3]};
    for (size_t at = 0; at < s->n_outputs; at += step) {
        const size_t count = cpu_min(step, s->n_outputs - at);
        char *part = sums + at * cpu_sum_bytes(kind);
        kernels->move->deinterleave(planes, s->src + at * s->n_rows * width, s->n_rows, width, count, false);
        kernels->sum(kind)->add(part, part, (const char *const *)planes, s->n_rows, count, CPU_STORE_SUMS);
    }
}

static void sum_blocks(const reduce_step *s, char *sums) {
    const reduce_phase *p = s->phase;
    const cpu_sum_kernels *kernels = s->plan->plan.kernels.sum(p->kind);
    const size_t n_blocks = s->n_outputs / p->n_columns, row_sums_bytes = p->n_columns * cpu_sum_bytes(p->kind);
    const size_t block_bytes = p->n_rows * p->n_columns * cpu_element_bytes(p->kind);
    for (size_t layer = s->first_layer; layer < s->end_layer; layer++) {
        const char *src = layer_start(s, layer);
        if (p->method == ROWS)
            kernels->sum_rows(sums, src, n_blocks, block_bytes, s->n_rows);
        else if (p->method == FOLDED)
            for (size_t b = 0; b < n_blocks; b++)
                sum_folded(s, sums + b * row_sums_bytes, src + b * block_bytes);
        else if (s->n_rows == p->n_rows)
            kernels->sum_columns(sums, src, n_blocks, s->n_rows, p->n_columns);
        else
            for (size_t b = 0; b < n_blocks; b++)
                kernels->sum_columns(sums + b * row_sums_bytes, src + b * block_bytes, 1, s->n_rows, p->n_columns);
    }
}

static const char *phase_source(const reduce_plan *r, const reduce_phase *p, const char *scratch) {
    return p == r->phases ? cpu_address(r->plan.job->reduce.src) : scratch + p[-1].scratch_offset;
}

static void run_step(const reduce_plan *r, const reduce_phase *p, char *scratch, size_t index) {
    const job_reduce *reduce = &r->plan.job->reduce;
    assert(p->n_tiles > 0 && p->n_slices > 0);
    const size_t tile = index % p->n_tiles, slice = index / p->n_tiles % p->n_slices;
    const size_t plane = index / p->n_tiles / p->n_slices, first_row = slice % p->slices_per_layer * p->slice_rows;
    reduce_step s = {.plan = r, .phase = p, .n_rows = cpu_min(p->slice_rows, p->n_rows - first_row)};
    s.first_layer = slice / p->slices_per_layer * p->slice_layers;
    s.end_layer = cpu_min(s.first_layer + p->slice_layers, p->n_layers);

    size_t block, column = 0;
    if (p->method == WIDE) {
        block = tile / p->tiles_per_block;
        column = tile % p->tiles_per_block * p->tile_count;
        s.n_outputs = cpu_min(p->tile_count, p->n_columns - column);
    } else {
        block = tile * p->tile_count / p->n_columns;
        s.n_outputs = cpu_min(p->tile_count, (p->n_blocks - block) * p->n_columns);
    }
    size_t src_at = outer_offset(r->plane_axes, plane) + (block * p->n_rows + first_row) * p->n_columns + column;
    s.src = phase_source(r, p, scratch) + src_at * cpu_element_bytes(p->kind);

    const size_t output = (plane * p->n_blocks + block) * p->n_columns + column, sum_bytes = cpu_sum_bytes(p->kind);
    alignas(CPU_LINE_BYTES) char sums[TILE_BYTES];
    clear(p->kind, sums, s.n_outputs);
    if (p->method == WIDE)
        sum_wide(&s, sums);
    else if (p->method == CHANNELS)
        sum_channels(&s, sums);
    else
        sum_blocks(&s, sums);
    if (p->n_slices > 1) {
        memcpy(scratch + p->scratch_offset + (slice * count_outputs(p) + output) * sum_bytes, sums,
               s.n_outputs * sum_bytes);
        return;
    }
    const cpu_sum_kind result = r->phases[0].kind;
    if (reduce->function == JOB_MEAN)
        divide(sums, s.n_outputs, job_type_of(reduce->dtype), job_reduce_n_terms(reduce));
    r->plan.kernels.sum(result)->add(cpu_address(reduce->dst) + output * cpu_element_bytes(result), sums, NULL, 0,
                                     s.n_outputs, r->plan.stream ? CPU_STREAM_ELEMENTS : CPU_STORE_ELEMENTS);
}

/* With one output, a step is one run of memory. The steps of whole slices are then taken together, as rows that the
 * kernel can read side by side. Returns the first step that is left. */
static size_t run_whole_slices(const reduce_plan *r, const reduce_phase *p, char *scratch, size_t step, size_t end) {
    const size_t sum_bytes = cpu_sum_bytes(p->kind), slice_bytes = p->slice_rows * cpu_element_bytes(p->kind);
    alignas(CPU_LINE_BYTES) char sums[CPU_LANES_BYTES];
    end = cpu_min(end, p->n_rows / p->slice_rows);
    while (step < end) {
        const size_t n = cpu_min(end - step, sizeof sums / sum_bytes);
        clear(p->kind, sums, n);
        r->plan.kernels.sum(p->kind)->sum_rows(sums, phase_source(r, p, scratch) + step * slice_bytes, n, slice_bytes,
                                               p->slice_rows);
        memcpy(scratch + p->scratch_offset + step * sum_bytes, sums, n * sum_bytes);
        step += n;
    }
    return step;
}

static void run(const cpu_plan *plan, void *scratch, int phase, size_t chunk) {
    const reduce_plan *r = (const reduce_plan *)plan;
    const reduce_phase *p = &r->phases[phase];
    size_t begin = chunk * p->chunk_steps,
           end = cpu_min(begin + p->chunk_steps, p->n_planes * p->n_slices * p->n_tiles);
    if (count_outputs(p) == 1 && p->n_slices > 1)
        begin = run_whole_slices(r, p, scratch, begin, end);
    for (size_t step = begin; step < end; step++)
        run_step(r, p, scratch, step);
}

const cpu_planner cpu_reduce_planner = {sizeof(reduce_plan), init, .run = run};
