/* What the planners share, and the two short ones: plain sums and gather. */
#include "daemon/device/gpu/plan.h"

#include <string.h>

_Static_assert(sizeof(gpu_tables) <= GPU_TABLE_BYTES, "any table fits on the device");
_Static_assert(GPU_MAX_AXES > JOB_MAX_AXES, "a copy adds an axis for the bytes of an element");

const gpu_sum_kernels *gpu_sum_kernels_of(td_dtype dtype) {
#define ROW(type)                                                                                                      \
    { GPU_SET_##type, GPU_KERNEL_add_##type, GPU_KERNEL_reduce_##type##_32, GPU_KERNEL_reduce_##type##_64 }
    static const gpu_sum_kernels integers[] = {ROW(x8), ROW(x16), ROW(x32), ROW(x64)};
    static const gpu_sum_kernels b8 = ROW(b8), f16 = ROW(f16), bf16 = ROW(bf16), f32 = ROW(f32), f64 = ROW(f64);
#undef ROW
    switch (dtype) {
    case TD_BOOL:
        return &b8;
    case TD_FLOAT16:
        return &f16;
    case TD_BFLOAT16:
        return &bf16;
    case TD_FLOAT32:
        return &f32;
    case TD_FLOAT64:
        return &f64;
    default:
        return &integers[__builtin_ctzl(td_dtype_size(dtype))];
    }
}

gpu_divider gpu_divider_of(uint64_t size) {
    const uint32_t shift = size == 1 ? 0 : 64 - (uint32_t)__builtin_clzll(size - 1);
    const unsigned __int128 excess = ((unsigned __int128)1 << shift) - size;
    const uint64_t fraction = (uint64_t)((excess << 64) / size);
    return (gpu_divider){size, fraction + 1, (uint32_t)(fraction >> 32) + 1, shift};
}

/* Adds as many sources as one launch can take, from `next` on, over a range of bytes. Returns where it stopped. */
static size_t launch_add(gpu_queue *q, gpu_tables *tables, const job_map *map, size_t next, size_t start, size_t size) {
    const gpu_address carry = gpu_queue_address(q, gpu_queue_partials(q));
    gpu_add_args args = {.dst = gpu_queue_address(q, gpu_place_at(gpu_place_of(map->dst), start)),
                         .carry_in = next > 0 ? carry : 0,
                         .size_bytes = size};
    gpu_address all = args.dst;
    for (; next < map->n_srcs && args.n_srcs < GPU_MAX_SOURCES && gpu_queue_has_room(q, 1); next++)
        all |= tables->sources[args.n_srcs++] =
            gpu_queue_address(q, gpu_place_at(gpu_place_of(map->srcs[next]), start));
    args.aligned = all % GPU_VEC_BYTES == 0;
    args.carry_out = next < map->n_srcs ? carry : 0;
    if (args.n_srcs <= GPU_INLINE_SOURCES)
        memcpy(args.srcs, tables->sources, args.n_srcs * sizeof *args.srcs);
    else
        args.src_table = gpu_queue_table(q, 0, tables->sources, args.n_srcs * sizeof *args.srcs);
    gpu_queue_launch(q, gpu_sum_kernels_of(map->dtype)->add, gpu_ceil_div(size, GPU_ADD_BLOCK_BYTES), &args);
    return next;
}

static void plan_add(gpu_queue *q, gpu_tables *tables, const job_map *map) {
    const size_t element_bytes = td_dtype_size(map->dtype), size = (size_t)map->count * element_bytes;
    const bool has_addresses = q->scratch.address != 0;
    size_t range = size;
    if (map->n_srcs > (has_addresses ? GPU_MAX_SOURCES : GPU_SLOTS - 2)) /* Sums are carried as words or wider. */
        range = GPU_PARTIALS_BYTES / gpu_max(element_bytes, sizeof(uint32_t)) * element_bytes;
    for (size_t start = 0; start < size; start += range)
        for (size_t next = 0; next < map->n_srcs;)
            next = launch_add(q, tables, map, next, start, gpu_min(range, size - start));
}

static void plan_gather(gpu_queue *q, const job_gather *gather) {
    const uint64_t row_bytes = gather->row_bytes, n_batches = (uint64_t)gather->n_batches;
    const uint64_t n_indices = (uint64_t)gather->n_indices, n_rows = (uint64_t)gather->n_rows;
    const bool is_wide = gpu_is_wide(q, n_batches * gpu_max(n_indices, n_rows) * row_bytes);
    const uint64_t most = GPU_TABLE_BYTES / sizeof *gather->indices;
    for (uint64_t first = 0; first < n_indices; first += most) {
        const uint64_t n = gpu_min(most, n_indices - first);
        gpu_gather_args args = {.dst = gpu_queue_address(q, gpu_place_at(gpu_place_of(gather->dst), first * row_bytes)),
                                .src = gpu_queue_address(q, gpu_place_of(gather->src)),
                                .indices = gpu_queue_table(q, 0, gather->indices + first, n * sizeof *gather->indices),
                                .row_bytes = row_bytes,
                                .dst_batch_bytes = n_indices * row_bytes,
                                .src_batch_bytes = n_rows * row_bytes,
                                .n_indices = gpu_divider_of(n)};
        args.unit_bytes = gpu_unit_dividing(args.dst | args.src | row_bytes);
        args.row_units = gpu_divider_of(row_bytes / args.unit_bytes);
        args.n_units = n_batches * n * args.row_units.size;
        gpu_queue_launch(q, is_wide ? GPU_KERNEL_gather_64 : GPU_KERNEL_gather_32,
                         gpu_ceil_div(args.n_units, GPU_THREADS * GPU_UNITS_PER_THREAD(args.unit_bytes)), &args);
    }
}

/* Asking for the float64 sums too is what refuses a job on a device that has no such arithmetic. */
static unsigned apply_sets(const job_map *map) {
    const bool has_doubles = map->dtype == TD_FLOAT64 || map->dtype == TD_COMPLEX128 || map->cast_from == TD_FLOAT64;
    return 1U << GPU_SET_math | (has_doubles ? 1U << GPU_SET_f64 : 0);
}

unsigned gpu_plan_sets(const job *j) {
    if (j->kind == JOB_MAP)
        return job_map_is_plain_sum(&j->map) ? 1U << gpu_sum_kernels_of(j->map.dtype)->set : apply_sets(&j->map);
    if (j->kind != JOB_REDUCE)
        return 1U << GPU_SET_move;
    if (gpu_reduces_keys(&j->reduce))
        return 1U << GPU_SET_math;
    const bool is_half = j->reduce.dtype == TD_FLOAT16 || j->reduce.dtype == TD_BFLOAT16;
    return 1U << gpu_sum_kernels_of(j->reduce.dtype)->set | (is_half ? 1U << GPU_SET_f32 : 0);
}

void gpu_plan(gpu_queue *q, gpu_tables *tables, const job *j) {
    switch (j->kind) {
    case JOB_COPY:
        if (!gpu_plan_interleave(q, tables, &j->copy) && !gpu_plan_transpose(q, &j->copy))
            gpu_plan_copy(q, tables, &j->copy);
        break;
    case JOB_MAP:
        if (job_map_is_plain_sum(&j->map))
            plan_add(q, tables, &j->map);
        else
            gpu_plan_apply(q, &j->map);
        break;
    case JOB_REDUCE:
        gpu_plan_reduce(q, &j->reduce);
        break;
    case JOB_GATHER:
        plan_gather(q, &j->gather);
        break;
    }
}
