/* Gathering rows. Neighbouring threads take neighbouring units of dst. */

DEVICE void INDEXED(gather_units)(PARAM const gpu_gather_args *args, bytes dst, bytes src, bytes indices, int width) {
    const int n = GPU_UNITS_PER_THREAD(width);
    const INDEX first = (INDEX)BLOCK * (INDEX)n * GPU_THREADS + THREAD, n_units = (INDEX)args->n_units;
    if (first >= n_units)
        return;
    const INDEX row_bytes = (INDEX)args->row_bytes;
    INDEX to[GPU_UNITS_PER_THREAD(1)];
    vec units[GPU_UNITS_PER_THREAD(1)];
    EACH_UNIT(k, n) {
        const INDEX unit = SMALLER(first + (INDEX)k * GPU_THREADS, n_units - 1);
        const INDEX row = INDEXED(divide)(unit, args->row_units);
        const INDEX batch = INDEXED(divide)(row, args->n_indices);
        const INDEX i = row - batch * (INDEX)args->n_indices.size;
        const INDEX within = unit * (INDEX)width - row * row_bytes;
        const INDEX picked = (INDEX)LOAD_ITEM(int64_t, indices, i);
        to[k] = batch * (INDEX)args->dst_batch_bytes + i * row_bytes + within;
        units[k] = load_unit(src + (batch * (INDEX)args->src_batch_bytes + picked * row_bytes + within), width);
    }
    EACH_UNIT(k, n) {
        if (first + (INDEX)k * GPU_THREADS < n_units)
            store_unit(dst + to[k], width, units[k]);
    }
}

KERNEL(INDEXED(gather), gpu_gather_args) {
    bytes dst = MEMORY(args->dst), src = MEMORY(args->src), indices = MEMORY(args->indices);
    if (args->unit_bytes == 16)
        INDEXED(gather_units)(args, dst, src, indices, 16);
    else if (args->unit_bytes == 8)
        INDEXED(gather_units)(args, dst, src, indices, 8);
    else if (args->unit_bytes == 4)
        INDEXED(gather_units)(args, dst, src, indices, 4);
    else if (args->unit_bytes == 2)
        INDEXED(gather_units)(args, dst, src, indices, 2);
    else
        INDEXED(gather_units)(args, dst, src, indices, 1);
}
