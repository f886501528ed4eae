/* The transpose kernel for AVX2. */
#include "kernels/cpu/avx2.h"

#include <stdalign.h>

enum { HALF_BYTES = AVX2_BYTES / 2 };

#define EACH(i, n) _Pragma("GCC unroll 16") for (size_t i = 0; (i) < (n); (i)++)

CPU_INLINE __m256i zip_low(__m256i a, __m256i b, size_t width) {
    return width == 1   ? _mm256_unpacklo_epi8(a, b)
           : width == 2 ? _mm256_unpacklo_epi16(a, b)
           : width == 4 ? _mm256_unpacklo_epi32(a, b)
                        : _mm256_unpacklo_epi64(a, b);
}

CPU_INLINE __m256i zip_high(__m256i a, __m256i b, size_t width) {
    return width == 1   ? _mm256_unpackhi_epi8(a, b)
           : width == 2 ? _mm256_unpackhi_epi16(a, b)
           : width == 4 ? _mm256_unpackhi_epi32(a, b)
                        : _mm256_unpackhi_epi64(a, b);
}

/* Half a vector from each of 2n rows, as two squares side by side. log2(n) perfect shuffles transpose a square. */
CPU_INLINE void transpose_squares(char *dst, const char *src, ptrdiff_t dst_step, ptrdiff_t src_step, size_t width) {
    const size_t n = HALF_BYTES / width, n_rounds = (size_t)__builtin_ctzl(n);
    __m256i rows[HALF_BYTES], zipped[HALF_BYTES];
    EACH(i, n) {
        rows[i] = _mm256_set_m128i(avx2_load_half(src + (ptrdiff_t)(n + i) * src_step),
                                   avx2_load_half(src + (ptrdiff_t)i * src_step));
    }
    EACH(round, n_rounds) {
        EACH(i, n / 2) {
            zipped[2 * i] = zip_low(rows[i], rows[n / 2 + i], width);
            zipped[2 * i + 1] = zip_high(rows[i], rows[n / 2 + i], width);
        }
        EACH(i, n) rows[i] = zipped[i];
    }
    EACH(i, n) avx2_store(dst + (ptrdiff_t)i * dst_step, rows[i], false);
}

/* Goes across some rows at a time. The last step each way overlaps the one before it. */
CPU_INLINE void transpose_bands(char *dst, const char *src, cpu_tile t, cpu_prefetcher *ahead, size_t width) {
    const size_t n = HALF_BYTES / width;
    /* Such rows fall in one set of the first cache and would evict each other, so each line is read only once. */
    const bool rows_collide = width <= 2 && t.n_columns * width == CPU_LINE_BYTES && t.src_step % 1024 == 0;
    cpu_prefetcher held = *ahead; /* A store to dst cannot change this, so it stays in registers. */
    for (size_t row = 0; row < t.n_rows; row += 2 * n) {
        const size_t r = cpu_min(row, t.n_rows - 2 * n);
        const char *band = src + (ptrdiff_t)r * t.src_step;
        ptrdiff_t step = t.src_step;
        alignas(CPU_LINE_BYTES) char lines[AVX2_BYTES][CPU_LINE_BYTES];
        if (rows_collide) {
            for (size_t i = 0; i < 2 * n; i++) {
                avx2_store(lines[i], avx2_load(band + (ptrdiff_t)i * step), false);
                avx2_store(lines[i] + AVX2_BYTES, avx2_load(band + (ptrdiff_t)i * step + AVX2_BYTES), false);
            }
            band = lines[0];
            step = CPU_LINE_BYTES;
        }
        for (size_t column = 0; column < t.n_columns; column += n) {
            const size_t c = cpu_min(column, t.n_columns - n);
            if (column / n % 2 == 0) {
                EACH(i, n / 2) cpu_prefetch_line(&held);
            }
            transpose_squares(dst + (ptrdiff_t)c * t.dst_step + r * width, band + c * width, t.dst_step, step, width);
        }
    }
    *ahead = held;
}

void cpu_transpose_avx2(char *dst, const char *src, cpu_tile t, cpu_prefetcher *ahead) {
    const bool fills_vectors = t.n_rows * t.width >= AVX2_BYTES && t.n_columns * t.width >= HALF_BYTES;
    switch (fills_vectors ? t.width : 0) {
    case 1:
        transpose_bands(dst, src, t, ahead, 1);
        break;
    case 2:
        transpose_bands(dst, src, t, ahead, 2);
        break;
    case 4:
        transpose_bands(dst, src, t, ahead, 4);
        break;
    case 8:
        transpose_bands(dst, src, t, ahead, 8);
        break;
    default:
        cpu_move_c.transpose(dst, src, t, ahead);
    }
}
