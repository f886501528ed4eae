/* The kernels of the functions of one or two elements, for AVX2 and F16C. */
#include "kernels/cpu/number_avx2.h"

CPU_INLINE __m256i apply(cpu_number number, __m256i a, __m256i b) {
    const scalar_type type = cpu_type(cpu_sum_number(number));
    switch (cpu_function(number)) {
    case JOB_SUBTRACT:
        return AVX2_ARITHMETIC(type, a, -, b);
    case JOB_MULTIPLY:
        return AVX2_ARITHMETIC(type, a, *, b);
    case JOB_DIVIDE:
        return type == SCALAR_F32 ? AVX2_OPERATE(float, a, /, b) : AVX2_OPERATE(double, a, /, b);
    case JOB_SQRT:
        return type == SCALAR_F32 ? (__m256i)_mm256_sqrt_ps((__m256)a) : (__m256i)_mm256_sqrt_pd((__m256d)a);
    default:
        return avx2_plus(number, a, b);
    }
}

CPU_INLINE void combine(cpu_number number, char *dst, const char *x, const char *y, size_t count, bool stream) {
    enum { MOST_VECTORS = 4 };
    const size_t bytes = count * cpu_element_bytes(number);
    const size_t n_vectors = CPU_LINE_BYTES / cpu_element_bytes(number) / avx2_count(number);
    stream &= cpu_bytes_to_line(dst) == 0;
    size_t at = 0;
    for (; at + CPU_LINE_BYTES <= bytes; at += CPU_LINE_BYTES) {
        __m256i results[MOST_VECTORS];
        avx2_read_ahead(x + at);
        avx2_read_ahead(y + at);
        EACH_VECTOR(v, n_vectors)
        results[v] = apply(number, avx2_widen(number, x + at, v), avx2_widen(number, y + at, v));
        avx2_narrow(number, dst + at, results, n_vectors, stream);
    }
    if (at < bytes)
        cpu_combine_c(number)(dst + at, x + at, y + at, (bytes - at) / cpu_element_bytes(number), false);
}

CPU_VECTOR_COMBINATIONS(CPU_DEFINE_COMBINE)

cpu_combine_kernel *cpu_combine_avx2(cpu_number number) {
    switch (number) {
        CPU_VECTOR_COMBINATIONS(CPU_LIST_COMBINE)
    default:
        return cpu_combine_c(number);
    }
}
