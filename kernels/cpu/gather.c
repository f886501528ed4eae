/* A gather is cut into ranges of the rows that it writes or, if a row is larger than a chunk, into parts of rows. */
#include "kernels/cpu/plan.h"

typedef struct {
    cpu_plan plan;
    size_t chunk_rows, part_bytes, parts_per_row;
} gather_plan;

static void init(cpu_plan *plan) {
    gather_plan *p = (gather_plan *)plan;
    const job_gather *gather = &plan->job->gather;
    size_t n_rows = (size_t)(gather->n_batches * gather->n_indices);
    p->chunk_rows = cpu_items_within(plan->chunk_bytes, 2 * gather->row_bytes, n_rows);
    p->part_bytes = cpu_items_within(plan->chunk_bytes, 2, gather->row_bytes);
    p->parts_per_row = cpu_parts(gather->row_bytes, p->part_bytes);
    plan->n_chunks[0] = cpu_parts(n_rows, p->chunk_rows) * p->parts_per_row;
    plan->stream = 2 * n_rows * gather->row_bytes >= plan->stream_bytes;
}

CPU_INLINE void gather_small(char *dst, const char *src, const int64_t *indices, size_t count, size_t bytes,
                             size_t width) {
    for (size_t i = 0; i < count; i++)
        cpu_small_move(dst + i * bytes, src + (size_t)indices[i] * bytes, bytes, width);
}

static void gather_large(const cpu_plan *plan, char *dst, const char *src, const int64_t *indices, size_t count,
                         size_t bytes) {
    enum { AHEAD = 4 }; /* No hardware prefetcher can guess the next rows. */
    const size_t row_bytes = plan->job->gather.row_bytes;
    const cpu_move_kernels *move = plan->kernels->move;
    const cpu_runs run = {.count = 1, .bytes = bytes};
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count) {
            __builtin_prefetch(src + (size_t)indices[i + AHEAD] * row_bytes);
            __builtin_prefetch(src + (size_t)indices[i + AHEAD] * row_bytes + CPU_LINE_BYTES);
        }
        (plan->stream ? move->stream : move->copy)(dst + i * row_bytes, src + (size_t)indices[i] * row_bytes, &run);
    }
}

static void run(const cpu_plan *plan, void *scratch, int phase, size_t chunk) {
    (void)scratch, (void)phase;
    const gather_plan *p = (const gather_plan *)plan;
    const job_gather *gather = &plan->job->gather;
    const size_t row_bytes = gather->row_bytes, n_indices = (size_t)gather->n_indices;
    size_t offset = chunk % p->parts_per_row * p->part_bytes, bytes = cpu_min(p->part_bytes, row_bytes - offset);
    size_t row = chunk / p->parts_per_row * p->chunk_rows;
    size_t end = cpu_min(row + p->chunk_rows, (size_t)gather->n_batches * n_indices);
    for (size_t batch = row / n_indices, first = row % n_indices; row < end; batch++, first = 0) {
        size_t count = cpu_min(n_indices - first, end - row);
        char *dst = cpu_address(gather->dst) + row * row_bytes + offset;
        const char *src = cpu_address(gather->src) + batch * (size_t)gather->n_rows * row_bytes + offset;
        if (bytes == row_bytes && bytes <= CPU_SMALL_MOVE_BYTES)
            CPU_WITH_SMALL_MOVE(bytes, gather_small, dst, src, gather->indices + first, count);
        else
            gather_large(plan, dst, src, gather->indices + first, count, bytes);
        row += count;
    }
}

const cpu_planner cpu_gather_planner = {sizeof(gather_plan), init, .run = run};
