/* Every map but a plain sum. A thread reads its elements of both sources before it writes them, so dst may be either.
 */

/* The offset in a source of the element that goes to dst's element i. */
DEVICE int64_t source_offset(PARAM const gpu_source *src, uint64_t i) {
    position_64 at = start_at_64(i);
    const uint32_t last = src->n_axes - 1;
    NO_UNROLL for (uint32_t a = 0; a < last; a++) at = cross_axis_64(at, src->axes[a], 0, 0);
    return cross_axis_64(at, src->axes[last], 0, 1).src;
}

DEVICE void load_source(uint64_t *quad, PARAM const gpu_source *src, bytes base, uint64_t first, int n, int width) {
    if (src->layout == GPU_QUADS_CONTIGUOUS) {
        load_quad(quad, base + source_offset(src, first), n, width);
    } else if (src->layout == GPU_QUADS_CONSTANT) {
        const uint64_t bits = load_lane(base + source_offset(src, first), width);
        EACH_OF_QUAD(i) quad[i] = bits;
    } else {
        EACH_OF_QUAD(i) quad[i] = i < n ? load_lane(base + source_offset(src, first + (uint64_t)i), width) : 0;
    }
}

KERNEL(apply, gpu_apply_args) {
    const uint64_t first = ((uint64_t)BLOCK * GPU_THREADS + THREAD) * GPU_QUAD;
    if (first >= args->count)
        return;
    const int n = (int)SMALLER(args->count - first, GPU_QUAD);
    const job_function function = (job_function)args->function;
    const scalar_type from = args->from, to = args->to;
    uint64_t x[GPU_QUAD], y[GPU_QUAD] = {0};
    load_source(x, &args->srcs[0], MEMORY(args->srcs[0].start), first, n, (int)SCALAR_BYTES(from));
    if (args->srcs[1].start)
        load_source(y, &args->srcs[1], MEMORY(args->srcs[1].start), first, n, (int)SCALAR_BYTES(from));
    if (function == JOB_CAST || function == JOB_TRUNCATE) {
        EACH_OF_QUAD(i) x[i] = scalar_cast(from, to, function == JOB_CAST ? x[i] : scalar_truncate(from, to, x[i]));
    } else {
        EACH_OF_QUAD(i) x[i] = scalar_apply(function, to, x[i], y[i]);
    }
    store_quad(MEMORY(args->dst) + first * SCALAR_BYTES(to), x, n, (int)SCALAR_BYTES(to));
}

DEVICE vec apply_to_complex64(job_function function, vec x, vec y) {
    const scalar_complex_float z =
        scalar_complex_apply_float(function, scalar_pair_float(float_from_bits(x.x), float_from_bits(x.y)),
                                   scalar_pair_float(float_from_bits(y.x), float_from_bits(y.y)));
    return make_vec(bits_from_float(z.re), bits_from_float(z.im), 0, 0);
}

#ifndef SCALAR_NO_DOUBLE
DEVICE scalar_complex_double complex128_in(vec v) {
    return scalar_pair_double(double_from_bits(get_lane(v, 0, 8)), double_from_bits(get_lane(v, 1, 8)));
}

DEVICE vec apply_to_complex128(job_function function, vec x, vec y) {
    const scalar_complex_double z = scalar_complex_apply_double(function, complex128_in(x), complex128_in(y));
    return with_lane(with_lane(zero_vec(), 0, 8, bits_from_double(z.re)), 1, 8, bits_from_double(z.im));
}
#endif

/* Each thread computes one complex element. */
KERNEL(apply_complex, gpu_apply_args) {
    const uint64_t i = (uint64_t)BLOCK * GPU_THREADS + THREAD;
    if (i >= args->count)
        return;
    const int width = (int)SCALAR_BYTES(args->to);
    vec x = load_part(MEMORY(args->srcs[0].start) + source_offset(&args->srcs[0], i), width, 4), y = x;
    if (args->srcs[1].start)
        y = load_part(MEMORY(args->srcs[1].start) + source_offset(&args->srcs[1], i), width, 4);
    if (args->to == SCALAR_C64)
        x = apply_to_complex64((job_function)args->function, x, y);
#ifndef SCALAR_NO_DOUBLE
    if (args->to == SCALAR_C128)
        x = apply_to_complex128((job_function)args->function, x, y);
#endif
    store_part(MEMORY(args->dst) + i * (uint64_t)width, width, 4, x);
}
