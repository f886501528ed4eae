/* The move kernels for AVX2. */
#include "kernels/cpu/avx2.h"

#include <stdalign.h>

enum {
    HALF_BYTES = AVX2_BYTES / 2,
    /* Below this, the cached stores at a run's ragged ends cost more than streaming its middle saves. */
    MIN_RAGGED_STREAM_BYTES = 1024,
    /* A transpose's runs are far apart, so cached stores to their middles would miss as well. */
    MIN_RAGGED_DRAIN_BYTES = 256,
    /* Streaming stores go to one run for this long before they turn to another. At 256, they take twice the time. */
    TURN_BYTES = 512,
};

static bool is_worth_streaming(const char *dst, size_t bytes) {
    return bytes >= MIN_RAGGED_STREAM_BYTES || ((uintptr_t)dst | bytes) % CPU_LINE_BYTES == 0;
}

/* dst starts a cache line, and `bytes` is whole lines. */
CPU_INLINE void stream_lines(char *dst, const char *src, size_t bytes) {
    for (size_t i = 0; i < bytes; i += CPU_LINE_BYTES) {
        __m256i low = avx2_load(src + i), high = avx2_load(src + i + AVX2_BYTES);
        avx2_store(dst + i, low, true);
        avx2_store(dst + i + AVX2_BYTES, high, true);
    }
}

/* The lines of a run that start in [at, at + count). The first and last parts also take the run's ragged ends. */
CPU_INLINE void stream_part(char *dst, const char *src, size_t bytes, size_t at, size_t count) {
    const size_t head = cpu_bytes_to_line(dst), tail = (bytes - head) % CPU_LINE_BYTES, end = bytes - tail;
    if (at == 0 && head > 0)
        memcpy(dst, src, head);
    if (head + at < end)
        stream_lines(dst + head + at, src + head + at, cpu_min(count, end - head - at));
    if (at + count >= bytes && tail > 0)
        memcpy(dst + end, src + end, tail);
}

static void stream_long_run(char *dst, const char *src, size_t bytes) {
    const size_t share = bytes < CPU_STREAMS * CPU_STREAM_GAP_BYTES ? 0 : bytes / CPU_STREAMS / TURN_BYTES * TURN_BYTES,
                 shared = CPU_STREAMS * share;
    for (size_t at = 0; at < share; at += TURN_BYTES)
        for (size_t s = 0; s < CPU_STREAMS; s++)
            stream_part(dst, src, bytes, s * share + at, TURN_BYTES);
    if (shared < bytes)
        stream_part(dst, src, bytes, shared, bytes);
}

static void copy(char *dst, const char *src, cpu_runs runs, bool stream) {
    /* If the step is not whole lines, neither are some of the runs. */
    if (!stream || !is_worth_streaming(dst, runs.bytes) ||
        (runs.count > 1 && !is_worth_streaming(dst + runs.dst_step, runs.bytes))) {
        cpu_move_c.copy(dst, src, runs, false);
        return;
    }
    ptrdiff_t share = (ptrdiff_t)(runs.count / CPU_STREAMS);
    if (share * runs.src_step < CPU_STREAM_GAP_BYTES)
        share = 0;
    for (ptrdiff_t first = 0; first < share; first++)
        for (size_t at = 0; at < runs.bytes; at += TURN_BYTES)
            for (ptrdiff_t i = first; i < CPU_STREAMS * share; i += share)
                stream_part(dst + i * runs.dst_step, src + i * runs.src_step, runs.bytes, at, TURN_BYTES);
    for (ptrdiff_t i = CPU_STREAMS * share; i < (ptrdiff_t)runs.count; i++)
        stream_long_run(dst + i * runs.dst_step, src + i * runs.src_step, runs.bytes);
}

/* A line is prefetched for every two, so that memory is read while the stores wait. The transpose does the rest. */
static void drain(char *dst, const char *src, cpu_snapped_runs r, cpu_prefetcher *ahead) {
    cpu_prefetcher held = *ahead; /* A store to dst cannot change the copy, so it stays in registers. */
    for (ptrdiff_t i = 0; i < (ptrdiff_t)r.runs.count; i++) {
        const cpu_span s = cpu_snapped_span(&r, dst + i * r.runs.dst_step);
        char *to = dst + i * r.runs.dst_step + s.begin;
        const char *from = src + i * r.runs.src_step + s.begin;
        const size_t bytes = s.end - s.begin;
        if (((uintptr_t)to | bytes) % CPU_LINE_BYTES != 0) {
            if (bytes < MIN_RAGGED_DRAIN_BYTES)
                memcpy(to, from, bytes);
            else
                stream_part(to, from, bytes, 0, bytes);
            continue;
        }
        for (size_t at = 0; at < bytes; at += CPU_LINE_BYTES) {
            if (at & CPU_LINE_BYTES)
                cpu_prefetch_line(&held);
            stream_lines(to + at, from + at, CPU_LINE_BYTES);
        }
    }
    *ahead = held;
}

CPU_INLINE __m128i byte_numbers(void) { return _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15); }

/* The pattern as it stands `offset` bytes into a fill. */
CPU_INLINE __m256i pattern_at(const char *pattern, size_t offset) {
    __m128i from = _mm_add_epi8(byte_numbers(), _mm_set1_epi8((char)(offset % CPU_PATTERN_BYTES)));
    return _mm256_broadcastsi128_si256(_mm_shuffle_epi8(avx2_load_half(pattern), from));
}

CPU_INLINE size_t fill_lines(char *dst, __m256i value, size_t i, size_t bytes, bool stream) {
    for (; i + CPU_LINE_BYTES <= bytes; i += CPU_LINE_BYTES) {
        avx2_store(dst + i, value, stream);
        avx2_store(dst + i + AVX2_BYTES, value, stream);
    }
    return i;
}

static void fill(char *dst, const char *pattern, size_t bytes, bool stream) {
    size_t i = cpu_bytes_to_line(dst);
    if (i > 0)
        fill_lines(dst, pattern_at(pattern, 0), 0, CPU_LINE_BYTES, false);
    if (stream && is_worth_streaming(dst, bytes))
        i = fill_lines(dst, pattern_at(pattern, i), i, bytes, true);
    else
        i = fill_lines(dst, pattern_at(pattern, i), i, bytes, false);
    if (i < bytes)
        fill_lines(dst, pattern_at(pattern, bytes), bytes - CPU_LINE_BYTES, bytes, false);
}

/* Interleaving n planes, or undoing it, permutes n * 16 bytes at a time, whatever the width of an element. Each half
 * of a vector does one such permutation: output o is the OR, over the inputs i, of a byte shuffle by masks[o][i]. */
typedef struct {
    __m256i masks[CPU_MAX_CHANNELS][CPU_MAX_CHANNELS];
} permutation;

/* Byte b of the outputs, laid end to end, is byte from[b] of the inputs. */
CPU_INLINE void permutation_init(permutation *p, const char *from, size_t n) {
    EACH_VECTOR(o, n) {
        __m256i wanted = _mm256_broadcastsi128_si256(avx2_load_half(from + o * HALF_BYTES));
        EACH_VECTOR(i, n) {
            /* The saturating add sets the top bit, which selects zero, unless the byte is one of input i's. */
            __m256i within = _mm256_sub_epi8(wanted, _mm256_set1_epi8((char)(i * HALF_BYTES)));
            p->masks[o][i] = _mm256_adds_epu8(within, _mm256_set1_epi8(0x70));
        }
    }
}

CPU_INLINE __m256i permute(const permutation *p, const __m256i *inputs, size_t n, size_t o) {
    __m256i output = _mm256_setzero_si256();
    EACH_VECTOR(i, n) output = _mm256_or_si256(output, _mm256_shuffle_epi8(inputs[i], p->masks[o][i]));
    return output;
}

/* Where byte b of plane c is in the packed form. The width is a power of two. */
CPU_INLINE size_t packed_offset(size_t b, size_t c, size_t n, size_t width) {
    return (b & -width) * n + c * width + (b & (width - 1));
}

/* `bytes` of each plane, a multiple of the cache line. */
CPU_INLINE void interleave_lines(char *packed, const char *const *planes, size_t width, size_t bytes, bool stream,
                                 size_t n) {
    char from[CPU_MAX_CHANNELS * HALF_BYTES];
    const char *src[CPU_MAX_CHANNELS];
    EACH_VECTOR(c, n) {
        src[c] = planes[c];
        for (size_t b = 0; b < HALF_BYTES; b++)
            from[packed_offset(b, c, n, width)] = (char)(c * HALF_BYTES + b);
    }
    permutation p;
    permutation_init(&p, from, n);
    for (size_t at = 0; at < bytes; at += AVX2_BYTES) {
        __m256i inputs[CPU_MAX_CHANNELS];
        __m128i halves[2 * CPU_MAX_CHANNELS];
        EACH_VECTOR(c, n) inputs[c] = avx2_load(src[c] + at);
        EACH_VECTOR(o, n) {
            __m256i output = permute(&p, inputs, n, o);
            halves[o] = _mm256_castsi256_si128(output);
            halves[n + o] = _mm256_extracti128_si256(output, 1);
        }
        EACH_VECTOR(o, n) {
            avx2_store(packed + at * n + o * AVX2_BYTES, _mm256_set_m128i(halves[2 * o + 1], halves[2 * o]), stream);
        }
    }
}

CPU_INLINE void deinterleave_lines(char *const *planes, const char *packed, size_t width, size_t bytes, bool stream,
                                   size_t n) {
    char from[CPU_MAX_CHANNELS * HALF_BYTES];
    EACH_VECTOR(c, n) {
        for (size_t b = 0; b < HALF_BYTES; b++)
            from[c * HALF_BYTES + b] = (char)packed_offset(b, c, n, width);
    }
    permutation p;
    permutation_init(&p, from, n);
    alignas(CPU_LINE_BYTES) char turn[CPU_MAX_CHANNELS][TURN_BYTES];
    for (size_t start = 0; start < bytes; start += TURN_BYTES) {
        const size_t count = cpu_min(TURN_BYTES, bytes - start);
        char *dst[CPU_MAX_CHANNELS];
        EACH_VECTOR(c, n) dst[c] = stream ? turn[c] : planes[c] + start;
        for (size_t at = 0; at < count; at += AVX2_BYTES) {
            const char *src = packed + (start + at) * n;
            /* Keeps the reads going while this turn is written out. */
            __builtin_prefetch(src + TURN_BYTES * n);
            __builtin_prefetch(src + TURN_BYTES * n + CPU_LINE_BYTES);
            __m256i inputs[CPU_MAX_CHANNELS];
            EACH_VECTOR(i, n) {
                inputs[i] =
                    _mm256_set_m128i(avx2_load_half(src + (n + i) * HALF_BYTES), avx2_load_half(src + i * HALF_BYTES));
            }
            EACH_VECTOR(c, n) avx2_store(dst[c] + at, permute(&p, inputs, n, c), false);
        }
        for (size_t c = 0; stream && c < n; c++)
            stream_lines(planes[c] + start, turn[c], count);
    }
}

/* Calls lines(..., n) with a constant n. */
#define WITH_CHANNELS(n, lines, ...)                                                                                   \
    ((n) == 2 ? lines(__VA_ARGS__, 2) : (n) == 3 ? lines(__VA_ARGS__, 3) : lines(__VA_ARGS__, 4))

static void interleave(char *packed, const char *const *planes, size_t n_planes, size_t width, size_t count,
                       bool stream) {
    size_t bytes = count * width / CPU_LINE_BYTES * CPU_LINE_BYTES;
    if (bytes > 0)
        WITH_CHANNELS(n_planes, interleave_lines, packed, planes, width, bytes,
                      stream && (uintptr_t)packed % AVX2_BYTES == 0);
    const char *rest[CPU_MAX_CHANNELS];
    for (size_t c = 0; c < n_planes; c++)
        rest[c] = planes[c] + bytes;
    cpu_move_c.interleave(packed + bytes * n_planes, rest, n_planes, width, count - bytes / width, false);
}

static void deinterleave(char *const *planes, const char *packed, size_t n_planes, size_t width, size_t count,
                         bool stream) {
    size_t bytes = count * width / CPU_LINE_BYTES * CPU_LINE_BYTES;
    char *rest[CPU_MAX_CHANNELS];
    for (size_t c = 0; c < n_planes; c++) {
        rest[c] = planes[c] + bytes;
        stream &= cpu_bytes_to_line(planes[c]) == 0;
    }
    if (bytes > 0)
        WITH_CHANNELS(n_planes, deinterleave_lines, planes, packed, width, bytes, stream);
    cpu_move_c.deinterleave(rest, packed + bytes * n_planes, n_planes, width, count - bytes / width, false);
}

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
    cpu_prefetcher held = *ahead; /* A store to dst cannot change the copy, so it stays in registers. */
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

static void transpose(char *dst, const char *src, cpu_tile t, cpu_prefetcher *ahead) {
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

static void flush_stores(void) { _mm_sfence(); }

const cpu_move_kernels cpu_move_avx2 = {copy, fill, interleave, deinterleave, transpose, drain, flush_stores};
