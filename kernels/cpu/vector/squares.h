/* Transposing in registers. A *square* is a strip of each of as many rows as a strip has units. */
#ifndef KERNELS_CPU_VECTOR_SQUARES_H
#define KERNELS_CPU_VECTOR_SQUARES_H

#include "kernels/cpu/vector/vector.h"

/* Transposes the square in each strip of these vectors, which log2 of their number of perfect shuffles do. */
CPU_INLINE void vec_transpose_squares(vec *v, size_t width) {
    const size_t n = STRIP_BYTES / width;
    vec zipped[STRIP_BYTES];
    EACH(round, (size_t)__builtin_ctzl(n)) {
        EACH(i, n / 2) {
            zipped[2 * i] = vec_zip_low(v[i], v[n / 2 + i], width);
            zipped[2 * i + 1] = vec_zip_high(v[i], v[n / 2 + i], width);
        }
        EACH(i, n) v[i] = zipped[i];
    }
}

/* Transposes as many vectors as a vector has units. */
CPU_INLINE void vec_transpose(vec *v, size_t width) {
    const size_t n = STRIP_BYTES / width;
    EACH(i, n) {
        vec strips[N_STRIPS];
        EACH(s, N_STRIPS) strips[s] = v[s * n + i];
        vec_transpose_strips(strips);
        EACH(s, N_STRIPS) v[s * n + i] = strips[s];
    }
    EACH(s, N_STRIPS) vec_transpose_squares(v + s * n, width);
}

#endif
