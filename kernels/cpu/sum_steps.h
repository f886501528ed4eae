/* Plain C steps of the sum kernels, each over at most a cpu_lanes of sums. They are the body of the plain kernels, and
 * do what is left after the last whole vector in the others. */
#ifndef KERNELS_CPU_SUM_STEPS_H
#define KERNELS_CPU_SUM_STEPS_H

#include "kernels/cpu/kernels.h"

/* sum_columns goes down this many rows before it moves right, so that it reads memory nearly in order. */
enum { CPU_BAND_ROWS = 16 };

/* The add kernel, for elements [at, at + count). */
CPU_INLINE void cpu_add_step(cpu_sum_kind kind, char *dst, const char *carry, const char *const *srcs, size_t n_srcs,
                             size_t at, size_t count, cpu_store store) {
    const size_t element_bytes = cpu_element_bytes(kind), sum_bytes = cpu_sum_bytes(kind);
    cpu_lanes lanes;
    if (carry)
        memcpy(&lanes, carry + at * sum_bytes, count * sum_bytes);
    else
        cpu_widen(kind, &lanes, srcs[0] + at * element_bytes, count);
    for (size_t s = carry ? 0 : 1; s < n_srcs; s++)
        cpu_accumulate(kind, &lanes, srcs[s] + at * element_bytes, count);
    if (store == CPU_STORE_SUMS)
        memcpy(dst + at * sum_bytes, &lanes, count * sum_bytes);
    else
        cpu_narrow(kind, dst + at * element_bytes, &lanes, count);
}

/* Adds `count` neighbouring columns into as many sums. */
CPU_INLINE void cpu_columns_step(cpu_sum_kind kind, char *sums, const char *src, size_t n_rows, size_t stride_bytes,
                                 size_t count) {
    cpu_lanes lanes;
    memcpy(&lanes, sums, count * cpu_sum_bytes(kind));
    for (size_t r = 0; r < n_rows; r++)
        cpu_accumulate(kind, &lanes, src + r * stride_bytes, count);
    memcpy(sums, &lanes, count * cpu_sum_bytes(kind));
}

/* Adds the last `count` elements of a row to the first of the lanes, and that to *sum. */
CPU_INLINE void cpu_row_end_step(cpu_sum_kind kind, char *sum, cpu_lanes *lanes, const char *src, size_t count) {
    for (size_t i = 0; i < count; i++)
        cpu_accumulate(kind, lanes, src + i * cpu_element_bytes(kind), 1);
    cpu_accumulate(cpu_widened_kind(kind), sum, lanes, 1);
}

/* sum_rows, for rows that do not fill a quarter of the lanes. */
CPU_INLINE void cpu_short_rows_step(cpu_sum_kind kind, char *sums, const char *src, size_t n_rows, size_t stride_bytes,
                                    size_t n_columns) {
    for (size_t r = 0; r < n_rows; r++) {
        cpu_lanes total;
        cpu_clear(kind, &total, 1);
        cpu_row_end_step(kind, sums + r * cpu_sum_bytes(kind), &total, src + r * stride_bytes, n_columns);
    }
}

#endif
