/* Every map but a plain sum. */
#include "daemon/device/gpu/plan.h"

#include <assert.h>

static void lay_out_source(gpu_source *src, job_spread spread, int64_t count, int64_t width) {
    const job_axis whole = {count, 1, 1};
    if (!spread.axes)
        spread = (job_spread){&whole, 1};
    for (int i = spread.n_axes - 1; i >= 0; i--)
        src->axes[src->n_axes++] =
            (gpu_axis){0, spread.axes[i].src_stride * width, gpu_divider_of((uint64_t)spread.axes[i].size)};
    const job_axis row = spread.axes[spread.n_axes - 1];
    const bool quads_cross_rows = spread.n_axes > 1 && row.size % GPU_QUAD != 0;
    src->layout = quads_cross_rows      ? GPU_QUADS_SCATTERED
                  : row.src_stride == 1 ? GPU_QUADS_CONTIGUOUS
                  : row.src_stride == 0 ? GPU_QUADS_CONSTANT
                                        : GPU_QUADS_SCATTERED;
}

void gpu_plan_apply(gpu_queue *q, const job_map *map) {
    assert(map->function == JOB_CAST || map->function == JOB_TRUNCATE || job_has_kernel(map->function, map->dtype));
    gpu_apply_args args = {.dst = gpu_queue_address(q, gpu_place_of(map->dst)),
                           .count = (uint64_t)map->count,
                           .function = map->function,
                           .from = job_type_of(job_map_src_dtype(map)),
                           .to = job_type_of(map->dtype)};
    for (size_t s = 0; s < map->n_srcs; s++) {
        args.srcs[s].start = gpu_queue_address(q, gpu_place_of(map->srcs[s]));
        lay_out_source(&args.srcs[s], map->spreads[s], map->count, SCALAR_BYTES(args.from));
    }
    if (SCALAR_KIND(args.to) == SCALAR_COMPLEX)
        gpu_queue_launch(q, GPU_KERNEL_apply_complex, gpu_ceil_div(args.count, GPU_THREADS), &args);
    else
        gpu_queue_launch(q, GPU_KERNEL_apply, gpu_ceil_div(args.count, GPU_THREADS * GPU_QUAD), &args);
}
