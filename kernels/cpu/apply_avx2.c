/* The elementwise functions for AVX2 and F16C. The compiler vectorises each row's own expression, and this file gives
 * it the loads, the conversions of the 16-bit floats and the streaming stores. */
#include "kernels/cpu/apply.h"
#include "kernels/cpu/avx2.h"

/* A function that the compiler vectorises badly can be given its own instructions here. */
CPU_INLINE __m256i apply_to_vectors(job_function function, apply_form *form, scalar_type type, __m256i x, __m256i y) {
    if (function == JOB_MAXIMUM)
        return avx2_maximum(type, x, y);
    if (function == JOB_MINIMUM)
        return avx2_minimum(type, x, y);
    __m256i result;
    apply_each(form, type, &result, &x, &y, AVX2_BYTES / SCALAR_BYTES(type));
    return result;
}

CPU_INLINE __m256i apply_to_halves(apply_case c, apply_form *form, const char *x, const char *y) {
    return apply_to_vectors(c.function, form, SCALAR_F32, avx2_widen_halves(c.type, avx2_load_half(x)),
                            avx2_widen_halves(c.type, avx2_load_half(y)));
}

CPU_INLINE __m256i next_vector(apply_case c, apply_form *form, const char *x, const char *y) {
    const bool needs_floats = c.takes & JOB_FLOAT_VALUES || c.function == JOB_MAXIMUM || c.function == JOB_MINIMUM;
    if (cpu_is_half(c.type) && needs_floats)
        return avx2_narrow_to_halves(c.type, apply_to_halves(c, form, x, y),
                                     apply_to_halves(c, form, x + AVX2_BYTES / 2, y + AVX2_BYTES / 2));
    return apply_to_vectors(c.function, form, c.type, avx2_load(x), avx2_load(y));
}

CPU_INLINE void apply_loop(apply_case c, apply_form *form, char *dst, const char *x, const char *y, size_t count,
                           bool stream) {
    const size_t width = SCALAR_BYTES(c.type), bytes = count * width;
    stream &= cpu_bytes_to_line(dst) == 0;
    const bool has_vector_form = c.function != JOB_DIVIDE || !SCALAR_IS_INTEGER(c.type); /* AVX2 divides no integers. */
    size_t at = 0;
    for (; has_vector_form && at + CPU_LINE_BYTES <= bytes; at += CPU_LINE_BYTES) {
        avx2_read_ahead(x + at);
        avx2_read_ahead(y + at);
        const __m256i low = next_vector(c, form, x + at, y + at);
        const __m256i high = next_vector(c, form, x + at + AVX2_BYTES, y + at + AVX2_BYTES);
        avx2_store(dst + at, low, stream);
        avx2_store(dst + at + AVX2_BYTES, high, stream);
    }
    if (at < bytes)
        cpu_apply_c(c.function)(c.type, dst + at, x + at, y + at, (bytes - at) / width, false);
}

cpu_apply_kernel *cpu_apply_avx2(job_function function) { return apply_kernels[function]; }
