/* Copies that are a stack of matrices to transpose. */
#include "daemon/device/gpu/plan.h"

enum { SQUARE_BITS = GPU_TRANSPOSE_BITS / 2 };

static uint32_t bits_to_count(size_t n) { return n == 1 ? 0 : 64 - (uint32_t)__builtin_clzll(n - 1); }

/* A tile is square unless the matrix is thinner than that. */
static uint32_t choose_column_bits(const job_matrices *m) {
    const uint32_t across = bits_to_count(m->columns.size), down = bits_to_count(m->rows.size);
    return across < SQUARE_BITS ? across : down < SQUARE_BITS ? GPU_TRANSPOSE_BITS - down : SQUARE_BITS;
}

static gpu_axis tiles_along(job_span s, uint32_t bits) {
    const int64_t side = INT64_C(1) << bits;
    return (gpu_axis){s.dst_step * side, s.src_step * side, gpu_divider_of(gpu_ceil_div(s.size, (uint64_t)side))};
}

bool gpu_plan_transpose(gpu_queue *q, const job_copy *copy) {
    job_matrices m;
    /* Smaller matrices leave most of a block idle. */
    if (!job_find_matrices(&m, copy) || m.rows.size * m.columns.size < GPU_TRANSPOSE_UNITS / 2)
        return false;
    gpu_transpose_args args = {.dst = gpu_queue_address(q, gpu_place_of(copy->pieces->dst)),
                               .src = gpu_queue_address(q, gpu_place_of(copy->pieces->src)),
                               .n_rows = m.rows.size,
                               .n_columns = m.columns.size,
                               .dst_step = m.columns.dst_step,
                               .src_step = m.rows.src_step,
                               .unit_bytes = (uint32_t)m.width,
                               .column_bits = choose_column_bits(&m)};
    args.axes[args.n_axes++] = tiles_along(m.columns, args.column_bits);
    args.axes[args.n_axes++] = tiles_along(m.rows, GPU_TRANSPOSE_BITS - args.column_bits);
    for (int i = 0; i < m.n_outer; i++)
        args.axes[args.n_axes++] = tiles_along(m.outer[i], 0);
    uint64_t n_blocks = 1, bits = args.dst | args.src | m.width | (uint64_t)(args.dst_step | args.src_step);
    for (uint32_t i = 0; i < args.n_axes; i++) {
        n_blocks *= args.axes[i].extent.size;
        bits |= (uint64_t)(args.axes[i].dst_stride | args.axes[i].src_stride);
    }
    if (gpu_unit_dividing(bits) != m.width) {
        gpu_queue_abandon(q);
        return false;
    }
    gpu_queue_launch(q, GPU_KERNEL_transpose, n_blocks, &args);
    return true;
}
