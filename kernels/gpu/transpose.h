/* A stack of matrices to transpose. A block reads one tile along its rows into shared memory and writes it along its
 * columns, so that neighbouring threads touch neighbouring units on both sides. */

#define TRANSPOSE_UNITS_PER_THREAD (GPU_TRANSPOSE_UNITS / GPU_THREADS)

/* A spare unit after every 32 spreads a column over the banks of shared memory. */
DEVICE uint32_t padded_index(uint32_t unit) { return unit + unit / 32; }

DEVICE void put_in_tile(LOCAL vec *tile, uint32_t unit, int width, vec v) {
    if (width == GPU_VEC_BYTES) {
        tile[padded_index(unit)] = v;
    } else {
        ((LOCAL uint32_t *)tile)[padded_index(unit)] = v.x;
        if (width == 8)
            ((LOCAL uint32_t *)tile)[padded_index(GPU_TRANSPOSE_UNITS + unit)] = v.y;
    }
}

DEVICE vec take_from_tile(LOCAL const vec *tile, uint32_t unit, int width) {
    if (width == GPU_VEC_BYTES)
        return tile[padded_index(unit)];
    LOCAL const uint32_t *words = (LOCAL const uint32_t *)tile;
    return make_vec(words[padded_index(unit)], width == 8 ? words[padded_index(GPU_TRANSPOSE_UNITS + unit)] : 0, 0, 0);
}

KERNEL(transpose, gpu_transpose_args) {
    SHARED(vec, tile, GPU_TRANSPOSE_UNITS + GPU_TRANSPOSE_UNITS / 32);
    const uint32_t across = args->column_bits, down = GPU_TRANSPOSE_BITS - across;
    const int width = (int)args->unit_bytes;
    position_64 at = cross_axis_64(start_at_64(BLOCK), args->axes[0], 1, 0);
    const uint64_t n_columns = args->n_columns - (at.inner << across);
    at = cross_axis_64(at, args->axes[1], 1, 0);
    const uint64_t n_rows = args->n_rows - (at.inner << down);
    NO_UNROLL for (uint32_t i = 2; i < args->n_axes; i++) at = cross_axis_64(at, args->axes[i], 0, 0);
    bytes dst = MEMORY(args->dst) + at.dst, src = MEMORY(args->src) + at.src;

    vec units[TRANSPOSE_UNITS_PER_THREAD];
    UNROLL for (int k = 0; k < TRANSPOSE_UNITS_PER_THREAD; k++) {
        const uint32_t row = nth_vec(k) >> across, column = nth_vec(k) - (row << across);
        units[k] = zero_vec();
        if (row < n_rows && column < n_columns)
            units[k] = load_unit(src + (row * args->src_step + column * args->unit_bytes), width);
    }
    UNROLL for (int k = 0; k < TRANSPOSE_UNITS_PER_THREAD; k++) put_in_tile(tile, nth_vec(k), width, units[k]);
    BARRIER();
    UNROLL for (int k = 0; k < TRANSPOSE_UNITS_PER_THREAD; k++) {
        const uint32_t column = nth_vec(k) >> down, row = nth_vec(k) - (column << down);
        if (row < n_rows && column < n_columns)
            store_unit(dst + (column * args->dst_step + row * args->unit_bytes), width,
                       take_from_tile(tile, (row << across) + column, width));
    }
}
