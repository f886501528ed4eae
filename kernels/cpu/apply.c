/* The elementwise functions in plain C. */
#include "kernels/cpu/apply.h"

/* The results wait in an array, since dst may be x or y. */
CPU_INLINE void apply_step(apply_form *form, scalar_type type, char *dst, const char *x, const char *y, size_t count) {
    cpu_lanes results;
    apply_each(form, type, &results, x, y, count);
    memcpy(dst, &results, count * SCALAR_BYTES(type));
}

CPU_INLINE void apply_loop(apply_case c, apply_form *form, char *dst, const char *x, const char *y, size_t count,
                           bool stream) {
    (void)stream;
    const size_t width = SCALAR_BYTES(c.type), bytes = count * width;
    size_t at = 0;
    for (; at + CPU_LANES_BYTES <= bytes; at += CPU_LANES_BYTES)
        apply_step(form, c.type, dst + at, x + at, y + at, CPU_LANES_BYTES / width);
    for (; at < bytes; at += width)
        apply_step(form, c.type, dst + at, x + at, y + at, 1);
}

cpu_apply_kernel *cpu_apply_c(job_function function) { return apply_kernels[function]; }
