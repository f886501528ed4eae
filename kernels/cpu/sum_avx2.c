/* The sum kernels for AVX2 and F16C. A __m256i holds sums of any kind, and four of them are a cpu_lanes. */
#include "kernels/cpu/avx2.h"
#include "kernels/cpu/sum_steps.h"

enum { LANES_VECTORS = CPU_LANES_BYTES / AVX2_BYTES };

CPU_INLINE void add_vectors(cpu_sum_kind kind, char *dst, const char *carry, const char *const *srcs, size_t n_srcs,
                            size_t at, size_t n_vectors, cpu_store store) {
    const size_t element_offset = at * cpu_element_bytes(kind), sum_offset = at * cpu_sum_bytes(kind);
    __m256i sums[LANES_VECTORS];
    if (carry) {
        EACH_VECTOR(v, n_vectors) sums[v] = avx2_load(carry + sum_offset + v * AVX2_BYTES);
    } else {
        EACH_VECTOR(v, n_vectors) sums[v] = avx2_widen(kind, srcs[0] + element_offset, v);
    }
    for (size_t s = carry ? 0 : 1; s < n_srcs; s++) {
        EACH_VECTOR(v, n_vectors) sums[v] = avx2_plus(kind, sums[v], avx2_widen(kind, srcs[s] + element_offset, v));
    }
    if (store == CPU_STORE_SUMS)
        avx2_narrow(cpu_widened_kind(kind), dst + sum_offset, sums, n_vectors, false);
    else
        avx2_narrow(kind, dst + element_offset, sums, n_vectors, store == CPU_STREAM_ELEMENTS);
}

/* The part of an add that does not fill the lanes. */
CPU_INLINE void add_edge(cpu_sum_kind kind, char *dst, const char *carry, const char *const *srcs, size_t n_srcs,
                         size_t begin, size_t end, cpu_store store) {
    store = store == CPU_STORE_SUMS ? store : CPU_STORE_ELEMENTS;
    for (; begin + avx2_count(kind) <= end; begin += avx2_count(kind))
        add_vectors(kind, dst, carry, srcs, n_srcs, begin, 1, store);
    for (; begin < end; begin++)
        cpu_add_step(kind, dst, carry, srcs, n_srcs, begin, 1, store);
}

CPU_INLINE void add(cpu_sum_kind kind, char *dst, const char *carry, const char *const *srcs, size_t n_srcs,
                    size_t count, cpu_store store) {
    const size_t n_lanes = LANES_VECTORS * avx2_count(kind);
    size_t i = 0;
    if (store == CPU_STREAM_ELEMENTS) {
        i = cpu_min(count, cpu_bytes_to_line(dst) / cpu_element_bytes(kind));
        add_edge(kind, dst, carry, srcs, n_srcs, 0, i, store);
    }
    for (; i + n_lanes <= count; i += n_lanes)
        add_vectors(kind, dst, carry, srcs, n_srcs, i, LANES_VECTORS, store);
    add_edge(kind, dst, carry, srcs, n_srcs, i, count, store);
}

CPU_INLINE void column_vectors(cpu_sum_kind kind, char *sums, const char *src, size_t n_rows, size_t stride_bytes,
                               size_t n_vectors) {
    __m256i lanes[LANES_VECTORS];
    EACH_VECTOR(v, n_vectors) lanes[v] = avx2_load(sums + v * AVX2_BYTES);
    for (size_t r = 0; r < n_rows; r++) {
        /* The next band, since the hardware cannot follow a walk down the columns. */
        for (size_t at = 0; at < n_vectors * avx2_count(kind) * cpu_element_bytes(kind); at += CPU_LINE_BYTES)
            __builtin_prefetch(src + (r + CPU_BAND_ROWS) * stride_bytes + at);
        EACH_VECTOR(v, n_vectors) lanes[v] = avx2_plus(kind, lanes[v], avx2_widen(kind, src + r * stride_bytes, v));
    }
    EACH_VECTOR(v, n_vectors) avx2_store(sums + v * AVX2_BYTES, lanes[v], false);
}

CPU_INLINE void sum_columns(cpu_sum_kind kind, char *sums, const char *src, size_t n_blocks, size_t n_rows,
                            size_t n_columns) {
    const size_t element_bytes = cpu_element_bytes(kind), sum_bytes = cpu_sum_bytes(kind);
    const size_t step = avx2_count(kind), row_bytes = n_columns * element_bytes;
    for (size_t b = 0; b < n_blocks; b++, sums += n_columns * sum_bytes) {
        for (size_t r = 0; r < n_rows; r += CPU_BAND_ROWS) {
            size_t band = cpu_min(CPU_BAND_ROWS, n_rows - r), c = 0;
            for (; c + LANES_VECTORS * step <= n_columns; c += LANES_VECTORS * step)
                column_vectors(kind, sums + c * sum_bytes, src + c * element_bytes, band, row_bytes, LANES_VECTORS);
            for (; c + step <= n_columns; c += step)
                column_vectors(kind, sums + c * sum_bytes, src + c * element_bytes, band, row_bytes, 1);
            for (; c < n_columns; c++)
                cpu_columns_step(kind, sums + c * sum_bytes, src + c * element_bytes, band, row_bytes, 1);
            src += band * row_bytes;
        }
    }
}

/* Folds a vector in halves, and leaves the total in its first sum. */
CPU_INLINE __m128i fold(cpu_sum_kind kind, __m256i sums) {
    const size_t sum_bytes = cpu_sum_bytes(kind);
    sums = avx2_plus(kind, sums, _mm256_permute2x128_si256(sums, sums, 1));
    sums = avx2_plus(kind, sums, _mm256_srli_si256(sums, 8));
    if (sum_bytes <= 4)
        sums = avx2_plus(kind, sums, _mm256_srli_si256(sums, 4));
    if (sum_bytes <= 2)
        sums = avx2_plus(kind, sums, _mm256_srli_si256(sums, 2));
    if (sum_bytes == 1)
        sums = avx2_plus(kind, sums, _mm256_srli_si256(sums, 1));
    return _mm256_castsi256_si128(sums);
}

/* Sums n rows side by side: those that are `apart` rows from one another. */
CPU_INLINE void sum_some_rows(cpu_sum_kind kind, char *sums, const char *src, size_t stride_bytes, size_t n_columns,
                              size_t apart, size_t n) {
    const size_t element_bytes = cpu_element_bytes(kind), step = avx2_count(kind);
    __m256i lanes[CPU_STREAMS][LANES_VECTORS];
    EACH_VECTOR(r, n)
    EACH_VECTOR(v, LANES_VECTORS) lanes[r][v] = avx2_repeat(cpu_empty_sum(kind), cpu_sum_bytes(kind));
    size_t whole = 0;
    for (; whole + LANES_VECTORS * step <= n_columns; whole += LANES_VECTORS * step) {
        EACH_VECTOR(r, n) {
            const char *elements = src + r * apart * stride_bytes + whole * element_bytes;
            EACH_VECTOR(v, LANES_VECTORS) lanes[r][v] = avx2_plus(kind, lanes[r][v], avx2_widen(kind, elements, v));
        }
    }
    EACH_VECTOR(r, n) {
        const char *row = src + r * apart * stride_bytes;
        __m256i quarter =
            avx2_plus(kind, avx2_plus(kind, lanes[r][0], lanes[r][2]), avx2_plus(kind, lanes[r][1], lanes[r][3]));
        size_t c = whole;
        for (; c + step <= n_columns; c += step)
            quarter = avx2_plus(kind, quarter, avx2_widen(kind, row + c * element_bytes, 0));
        __m128i folded = fold(kind, quarter);
        cpu_lanes total;
        memcpy(&total, &folded, cpu_sum_bytes(kind));
        cpu_row_end_step(kind, sums + r * apart * cpu_sum_bytes(kind), &total, row + c * element_bytes, n_columns - c);
    }
}

CPU_INLINE void sum_rows(cpu_sum_kind kind, char *sums, const char *src, size_t n_rows, size_t stride_bytes,
                         size_t n_columns) {
    if (n_columns < avx2_count(kind)) {
        cpu_short_rows_step(kind, sums, src, n_rows, stride_bytes, n_columns);
        return;
    }
    const size_t sum_bytes = cpu_sum_bytes(kind), share = n_rows / CPU_STREAMS;
    for (size_t r = 0; r < share; r++)
        sum_some_rows(kind, sums + r * sum_bytes, src + r * stride_bytes, stride_bytes, n_columns, share, CPU_STREAMS);
    for (size_t r = share * CPU_STREAMS; r < n_rows; r++)
        sum_some_rows(kind, sums + r * sum_bytes, src + r * stride_bytes, stride_bytes, n_columns, 0, 1);
}

CPU_SUMS(CPU_DEFINE_SUM)

const cpu_sum_kernels *cpu_sum_avx2(cpu_sum_kind kind) {
    switch (kind) {
        CPU_SUMS(CPU_LIST_SUM)
    default:
        __builtin_trap();
    }
}
