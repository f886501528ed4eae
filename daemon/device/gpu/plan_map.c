/* Maps. A plain sum has kernels for each type, and every other map shares the two apply kernels. */
#include "daemon/device/gpu/plan.h"

const gpu_sum_kernels *gpu_sum_kernels_of(td_dtype dtype) {
#define ROW(element, type)                                                                                             \
    [SCALAR_##element] = {                                                                                             \
        GPU_SET_##type,                                                                                                \
        GPU_KERNEL_add_##type,                                                                                         \
        GPU_KERNEL_reduce_##type##_32,                                                                                 \
        GPU_KERNEL_reduce_##type##_64                                                                                  \
    }
    static const gpu_sum_kernels by_type[SCALAR_C128 + 1] = {
        ROW(BOOL, b8), ROW(U8, x8),   ROW(I8, x8),   ROW(U16, x16),   ROW(I16, x16), ROW(U32, x32), ROW(I32, x32),
        ROW(U64, x64), ROW(I64, x64), ROW(F16, f16), ROW(BF16, bf16), ROW(F32, f32), ROW(F64, f64)};
    const gpu_sum_kernels *kernels = &by_type[job_type_of(dtype)];
    assert(kernels->set != GPU_SET_move);
    return kernels;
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
    args.src_table =
        gpu_queue_table(q, 0, args.srcs, sizeof args.srcs, tables->sources, args.n_srcs * sizeof *args.srcs);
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

static void lay_out_source(gpu_source *src, job_broadcast broadcast, int64_t count, int64_t width) {
    const job_axis whole = {count, 1, 1};
    if (!broadcast.axes)
        broadcast = (job_broadcast){&whole, 1};
    for (int i = broadcast.n_axes - 1; i >= 0; i--)
        src->axes[src->n_axes++] =
            (gpu_axis){0, broadcast.axes[i].src_stride * width, gpu_divider_of((uint64_t)broadcast.axes[i].size)};
    const job_axis row = broadcast.axes[broadcast.n_axes - 1];
    const bool quads_cross_rows = broadcast.n_axes > 1 && row.size % GPU_QUAD != 0;
    src->layout = quads_cross_rows      ? GPU_QUADS_SCATTERED
                  : row.src_stride == 1 ? GPU_QUADS_CONTIGUOUS
                  : row.src_stride == 0 ? GPU_QUADS_CONSTANT
                                        : GPU_QUADS_SCATTERED;
}

static void plan_apply(gpu_queue *q, const job_map *map) {
    assert(map->function == JOB_CAST || map->function == JOB_TRUNCATE || job_has_kernel(map->function, map->dtype));
    gpu_apply_args args = {.dst = gpu_queue_address(q, gpu_place_of(map->dst)),
                           .count = (uint64_t)map->count,
                           .function = map->function,
                           .from = job_type_of(job_map_src_dtype(map)),
                           .to = job_type_of(map->dtype)};
    for (size_t s = 0; s < map->n_srcs; s++) {
        args.srcs[s].start = gpu_queue_address(q, gpu_place_of(map->srcs[s]));
        lay_out_source(&args.srcs[s], map->broadcasts[s], map->count, SCALAR_BYTES(args.from));
    }
    if (SCALAR_KIND(args.to) == SCALAR_COMPLEX)
        gpu_queue_launch(q, GPU_KERNEL_apply_complex, gpu_ceil_div(args.count, GPU_THREADS), &args);
    else
        gpu_queue_launch(q, GPU_KERNEL_apply, gpu_ceil_div(args.count, GPU_THREADS * GPU_QUAD), &args);
}

static void plan(gpu_queue *q, gpu_tables *tables, const job *j) {
    if (job_map_is_plain_sum(&j->map))
        plan_add(q, tables, &j->map);
    else
        plan_apply(q, &j->map);
}

/* Asking for the float64 sums too is what refuses a job on a device that has no such arithmetic. */
static unsigned kernel_sets(const job *j) {
    const job_map *map = &j->map;
    if (job_map_is_plain_sum(map))
        return 1U << gpu_sum_kernels_of(map->dtype)->set;
    const bool has_doubles = map->dtype == TD_FLOAT64 || map->dtype == TD_COMPLEX128 || map->cast_from == TD_FLOAT64;
    return 1U << GPU_SET_math | (has_doubles ? 1U << GPU_SET_f64 : 0);
}

const gpu_planner gpu_map_planner = {plan, kernel_sets};
