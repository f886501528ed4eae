/* Every map but a plain sum is cut into ranges of elements, and those into blocks that fit the first cache. Kernels
 * read only contiguous elements, so a source that is broadcast is first copied out into a block. */
#include "kernels/cpu/moves.h"

#include <stdalign.h>

enum {
    BLOCK_BYTES = 16384,
    /* A row of a broadcast source that has this much repays a call of the kernel to itself. */
    LONG_ROW_BYTES = 2048,
};

typedef struct {
    cpu_plan plan;
    scalar_type from, hub, to;
    cpu_apply_kernel *apply;
    cpu_cast_kernel *to_hub, *from_hub; /* NULL for a type that is the hub. */
    size_t chunk_count, block_count;
} map_plan;

static void find_kernels(map_plan *p, const job_map *map) {
    const cpu_kernels *kernels = p->plan.kernels;
    p->from = job_type_of(job_map_src_dtype(map));
    p->hub = p->to = job_type_of(map->dtype);
    p->apply = NULL;
    p->to_hub = p->from_hub = NULL;
    if (map->function != JOB_CAST && map->function != JOB_TRUNCATE) {
        assert(job_has_kernel(map->function, map->dtype));
        p->apply = kernels->apply(map->function);
        return;
    }
    p->hub = cpu_cast_hub(p->from, p->to);
    p->to_hub = p->from == p->hub ? NULL : kernels->cast(p->from, p->hub);
    p->from_hub = p->to == p->hub ? NULL : kernels->cast(p->hub, p->to);
}

static void init(cpu_plan *plan) {
    map_plan *p = (map_plan *)plan;
    const job_map *map = &plan->job->map;
    find_kernels(p, map);
    const size_t count = (size_t)map->count, item_bytes = map->n_srcs * SCALAR_BYTES(p->from) + SCALAR_BYTES(p->to);
    p->chunk_count = cpu_items_within(plan->chunk_bytes, item_bytes, count);
    plan->n_chunks[0] = cpu_parts(count, p->chunk_count);
    const bool needs_blocks = map->broadcasts[0].axes || map->broadcasts[1].axes || map->function == JOB_TRUNCATE ||
                              (p->to_hub && p->from_hub);
    p->block_count = needs_blocks ? BLOCK_BYTES / cpu_max(SCALAR_BYTES(p->from), SCALAR_BYTES(p->hub)) : count;
    plan->stream = job_bytes(plan->job) >= plan->stream_bytes;
    /* Reading a line has cached it, and then streaming is the slower store. */
    for (size_t s = 0; s < map->n_srcs; s++)
        plan->stream &= map->srcs[s].allocation != map->dst.allocation;
}

/* Reads one source, for one chunk. */
typedef struct {
    enum {
        DIRECT,   /* The source is not broadcast. */
        PERIODIC, /* It repeats after `unit` elements, and `held` has that and a block more. */
        BY_ROW,   /* Each `unit` elements are a row of it, or one element of it, which fills a line of `held`. */
        BY_BLOCK, /* `held` has the whole indices of an axis that cover a block, with `unit` elements in each. */
    } method;
    size_t unit;
    job_piece piece; /* Broadcasts the source into `held`. */
    cpu_copier copier;
    job_allocation allocation;
    alignas(CPU_LINE_BYTES) char held[2 * BLOCK_BYTES];
} reader;

static void reader_init(reader *r, const map_plan *p, size_t s, size_t count) {
    const job_map *map = &p->plan.job->map;
    const job_axis *axes = map->broadcasts[s].axes;
    r->allocation = (job_allocation){r->held, sizeof r->held};
    r->piece = (job_piece){{&r->allocation, 0}, map->srcs[s], axes, map->broadcasts[s].n_axes};
    r->copier = (cpu_copier){p->plan.kernels, SCALAR_BYTES(p->from), false};
    r->method = DIRECT;
    if (!axes)
        return;
    const job_axis *row = &axes[r->piece.n_axes - 1];
    if (axes->src_stride == 0 && (size_t)axes->dst_stride <= p->block_count) {
        r->method = PERIODIC;
        r->unit = (size_t)axes->dst_stride;
        cpu_piece_copy_range(&r->copier, &r->piece, 0,
                             cpu_min(r->unit + cpu_min(p->block_count, count), (size_t)map->count), 0);
    } else if ((row->src_stride == 1 || (row->src_stride == 0 && p->apply)) &&
               (size_t)row->size * r->copier.element_bytes >= LONG_ROW_BYTES) {
        r->method = BY_ROW;
        r->unit = (size_t)row->size;
    } else {
        while ((size_t)axes->dst_stride > p->block_count / 4)
            axes++;
        r->method = BY_BLOCK;
        r->unit = (size_t)axes->dst_stride;
    }
}

static cpu_input read_row(reader *r, size_t at) {
    const size_t width = r->copier.element_bytes;
    const job_axis *axis = &r->piece.axes[r->piece.n_axes - 1];
    const bool repeats = axis->src_stride == 0;
    const char *first = cpu_address(r->piece.src);
    for (; at > 0; at /= (size_t)(axis--)->size)
        first += (int64_t)(at % (size_t)axis->size * width) * axis->src_stride;
    if (!repeats)
        return (cpu_input){first, false};
    r->copier.kernels->move->fill_line(r->held, first, width);
    return (cpu_input){r->held, true};
}

/* How many of `count` elements from `at` one read can give. */
static size_t reader_reach(const reader *r, size_t at, size_t count) {
    return r->method == BY_ROW ? cpu_min(count, r->unit - at % r->unit) : count;
}

/* Returns elements [at, at + count) of the source, which are at most a block. */
static cpu_input reader_read(reader *r, size_t at, size_t count) {
    const size_t width = r->copier.element_bytes;
    if (r->method == DIRECT)
        return (cpu_input){cpu_address(r->piece.src) + at * width, false};
    if (r->method == BY_ROW)
        return read_row(r, at);
    const size_t skipped = at % r->unit;
    if (r->method == BY_BLOCK)
        cpu_piece_copy_range(&r->copier, &r->piece, at - skipped, cpu_parts(at + count, r->unit) * r->unit,
                             at - skipped);
    return (cpu_input){r->held + skipped * width, false};
}

CPU_INLINE void truncate_from(scalar_type from, scalar_type to, char *dst, const char *src, size_t count) {
    for (size_t i = 0; i < count; i++)
        cpu_put(dst, i, SCALAR_BYTES(from), scalar_truncate(from, to, cpu_load(src, i, SCALAR_BYTES(from))));
}

static void cast_block(const map_plan *p, char *dst, const char *src, size_t count) {
    alignas(CPU_LINE_BYTES) char truncated[BLOCK_BYTES], hub[BLOCK_BYTES];
    if (p->plan.job->map.function == JOB_TRUNCATE) {
        p->from == SCALAR_F32 ? truncate_from(SCALAR_F32, p->to, truncated, src, count)
                              : truncate_from(p->from, p->to, truncated, src, count);
        src = truncated;
    }
    if (p->to_hub && p->from_hub) {
        p->to_hub(hub, src, count, false);
        src = hub;
    }
    cpu_cast_kernel *last = p->from_hub ? p->from_hub : p->to_hub;
    assert(last);
    last(dst, src, count, p->plan.stream);
}

static void run(const cpu_plan *plan, void *scratch, int phase, size_t chunk) {
    (void)scratch, (void)phase;
    const map_plan *p = (const map_plan *)plan;
    const job_map *map = &plan->job->map;
    const size_t begin = chunk * p->chunk_count, end = cpu_min(begin + p->chunk_count, (size_t)map->count);
    const bool is_binary = map->n_srcs == 2;
    reader x, y;
    reader_init(&x, p, 0, end - begin);
    if (is_binary)
        reader_init(&y, p, 1, end - begin);
    for (size_t at = begin, count; at < end; at += count) {
        char *dst = cpu_address(map->dst) + at * SCALAR_BYTES(p->to);
        /* After the end of a row, a short block brings the stores back to the start of a line. */
        const size_t to_line = cpu_bytes_to_line(dst) / SCALAR_BYTES(p->to);
        count = reader_reach(&x, at, cpu_min(to_line > 0 && at > begin ? to_line : p->block_count, end - at));
        count = is_binary ? reader_reach(&y, at, count) : count;
        const cpu_input first = reader_read(&x, at, count), second = is_binary ? reader_read(&y, at, count) : first;
        if (p->apply)
            p->apply(p->to, dst, &first, &second, count, plan->stream);
        else
            cast_block(p, dst, first.elements, count);
    }
}

const cpu_planner cpu_map_planner = {sizeof(map_plan), init, .run = run};
