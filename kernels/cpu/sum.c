/* The sum kernels in plain C. Their inner loops have constant lengths, which compilers vectorise for any processor. */
#include "kernels/cpu/sum_steps.h"

CPU_INLINE void add(cpu_sum_kind kind, char *dst, const char *carry, const char *const *srcs, size_t n_srcs,
                    size_t count, cpu_store store) {
    const size_t n_lanes = CPU_LANES_BYTES / cpu_sum_bytes(kind);
    size_t i = 0;
    for (; i + n_lanes <= count; i += n_lanes)
        cpu_add_step(kind, dst, carry, srcs, n_srcs, i, n_lanes, store);
    for (; i < count; i++)
        cpu_add_step(kind, dst, carry, srcs, n_srcs, i, 1, store);
}

CPU_INLINE void sum_columns(cpu_sum_kind kind, char *sums, const char *src, size_t n_blocks, size_t n_rows,
                            size_t n_columns) {
    const size_t element_bytes = cpu_element_bytes(kind), sum_bytes = cpu_sum_bytes(kind);
    const size_t n_lanes = CPU_LANES_BYTES / sum_bytes, row_bytes = n_columns * element_bytes;
    for (size_t b = 0; b < n_blocks; b++, sums += n_columns * sum_bytes) {
        for (size_t r = 0; r < n_rows; r += CPU_BAND_ROWS) {
            size_t band = cpu_min(CPU_BAND_ROWS, n_rows - r), c = 0;
            for (; c + n_lanes <= n_columns; c += n_lanes)
                cpu_columns_step(kind, sums + c * sum_bytes, src + c * element_bytes, band, row_bytes, n_lanes);
            for (; c < n_columns; c++)
                cpu_columns_step(kind, sums + c * sum_bytes, src + c * element_bytes, band, row_bytes, 1);
            src += band * row_bytes;
        }
    }
}

CPU_INLINE void fold(cpu_sum_kind kind, cpu_lanes *lanes, size_t from_bytes, size_t to_bytes) {
#pragma GCC unroll 8
    for (size_t half = from_bytes / 2; half >= to_bytes; half /= 2)
        cpu_accumulate(cpu_widened_kind(kind), lanes, lanes->bytes + half, half / cpu_sum_bytes(kind));
}

CPU_INLINE void sum_rows(cpu_sum_kind kind, char *sums, const char *src, size_t n_rows, size_t stride_bytes,
                         size_t n_columns) {
    const size_t element_bytes = cpu_element_bytes(kind), sum_bytes = cpu_sum_bytes(kind);
    const size_t n_lanes = CPU_LANES_BYTES / sum_bytes;
    if (n_columns < n_lanes / 4) {
        cpu_short_rows_step(kind, sums, src, n_rows, stride_bytes, n_columns);
        return;
    }
    for (size_t r = 0; r < n_rows; r++) {
        const char *row = src + r * stride_bytes;
        cpu_lanes lanes;
        cpu_clear(kind, &lanes, n_lanes);
        size_t c = 0;
        for (; c + n_lanes <= n_columns; c += n_lanes)
            cpu_accumulate(kind, &lanes, row + c * element_bytes, n_lanes);
        fold(kind, &lanes, CPU_LANES_BYTES, CPU_LANES_BYTES / 4);
        for (; c + n_lanes / 4 <= n_columns; c += n_lanes / 4)
            cpu_accumulate(kind, &lanes, row + c * element_bytes, n_lanes / 4);
        fold(kind, &lanes, CPU_LANES_BYTES / 4, sum_bytes);
        cpu_row_end_step(kind, sums + r * sum_bytes, &lanes, row + c * element_bytes, n_columns - c);
    }
}

CPU_SUMS(CPU_DEFINE_SUM)

const cpu_sum_kernels *cpu_sum_c(cpu_sum_kind kind) {
    switch (kind) {
        CPU_SUMS(CPU_LIST_SUM)
    default:
        __builtin_trap();
    }
}
