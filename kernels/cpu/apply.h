/* Makes a kernel of each row of functions.def, for one instruction set. The file that includes this defines the loop.
 * Each kernel inlines its own row and no other, so code size and compile time grow only with the number of rows. */
#ifndef KERNELS_CPU_APPLY_H
#define KERNELS_CPU_APPLY_H

#include "kernels/cpu/kernels.h"

/* These are constants wherever a loop is inlined. */
typedef struct {
    job_function function;
    unsigned takes;
    scalar_type type;
} apply_case;

typedef uint64_t apply_form(scalar_type type, uint64_t x, uint64_t y);

CPU_INLINE void apply_loop(apply_case c, apply_form *form, char *dst, const char *x, const char *y, size_t count,
                           bool stream);

/* Computes `count` elements. If that is a constant, compilers vectorise the loop. */
CPU_INLINE void apply_each(apply_form *form, scalar_type type, void *restrict dst, const void *x, const void *y,
                           size_t count) {
    const size_t bytes = SCALAR_BYTES(type);
    for (size_t i = 0; i < count; i++)
        cpu_put(dst, i, bytes, form(type, cpu_load(x, i, bytes), cpu_load(y, i, bytes)));
}

#define APPLY_CASE(name, real)                                                                                         \
    case SCALAR_##real:                                                                                                \
        if (JOB_TAKEN_BY_##name & JOB_CLASS_OF(SCALAR_##real))                                                         \
            apply_loop((apply_case){JOB_##name, JOB_TAKEN_BY_##name, SCALAR_##real}, scalar_##name, dst, x, y, count,  \
                       stream);                                                                                        \
        return;
#define COMPLEX_CASE(name, complex, real)                                                                              \
    case SCALAR_##complex:                                                                                             \
        for (size_t i = 0; JOB_TAKEN_BY_##name & JOB_COMPLEX_PAIRS && i < count; i++)                                  \
            ((scalar_complex_##real *)dst)[i] = scalar_complex_##name##_##real(((const scalar_complex_##real *)x)[i],  \
                                                                               ((const scalar_complex_##real *)y)[i]); \
        return;
#define FUNCTION(name, ...)                                                                                            \
    static void apply_##name(scalar_type type, char *dst, const char *x, const char *y, size_t count, bool stream) {   \
        switch (type) { CPU_REALS(APPLY_CASE, name) COMPLEX_CASE(name, C64, float) COMPLEX_CASE(name, C128, double) }  \
    }
#include "kernels/functions.def"
#undef FUNCTION

static cpu_apply_kernel *const apply_kernels[] = {
#define FUNCTION(name, ...) apply_##name,
#include "kernels/functions.def" // NOLINT(readability-duplicate-include)
#undef FUNCTION
};

#endif
