/* The vectors of any processor, in GNU C alone. Compilers make SSE2 or NEON of them. vector.h describes each function.
 */
#ifndef KERNELS_CPU_VECTOR_PLAIN_H
#define KERNELS_CPU_VECTOR_PLAIN_H

#include "kernels/cpu/kernels.h"

#define VARIANT(name) name##_c
enum { VEC_BYTES = 16, VEC_PICK_BYTES = 16 };
typedef long long vec __attribute__((vector_size(VEC_BYTES)));
#define VEC_OF(type) type __attribute__((vector_size(VEC_BYTES)))

CPU_INLINE vec vec_load_low(const char *src, size_t bytes) {
    vec v = {0};
    if (bytes == VEC_BYTES)
        memcpy(&v, src, sizeof v);
    else
        v[0] = (long long)cpu_load(src, 0, bytes);
    return v;
}

CPU_INLINE void vec_store_low(char *dst, vec v, size_t bytes, bool stream) {
    (void)stream;
    memcpy(dst, &v, bytes);
}

CPU_INLINE void vec_flush_stores(void) {}

CPU_INLINE vec vec_load_strip(vec v, size_t i, const char *src) {
    return (void)v, (void)i, vec_load_low(src, VEC_BYTES);
}
CPU_INLINE vec vec_strip(vec v, size_t i) { return (void)i, v; }
CPU_INLINE void vec_transpose_strips(vec *v) { (void)v; }

#ifdef __clang__
#define VEC_SHUFFLE(type, a, b, ...) (vec) __builtin_shufflevector((VEC_OF(type))(a), (VEC_OF(type))(b), __VA_ARGS__)
#else
#define VEC_SHUFFLE(type, a, b, ...)                                                                                   \
    (vec) __builtin_shuffle((VEC_OF(type))(a), (VEC_OF(type))(b), (VEC_OF(type)){__VA_ARGS__})
#endif

CPU_INLINE vec vec_zip_low(vec a, vec b, size_t width) {
    return width == 1   ? VEC_SHUFFLE(uint8_t, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23)
           : width == 2 ? VEC_SHUFFLE(uint16_t, a, b, 0, 8, 1, 9, 2, 10, 3, 11)
           : width == 4 ? VEC_SHUFFLE(uint32_t, a, b, 0, 4, 1, 5)
                        : VEC_SHUFFLE(uint64_t, a, b, 0, 2);
}

CPU_INLINE vec vec_zip_high(vec a, vec b, size_t width) {
    return width == 1   ? VEC_SHUFFLE(uint8_t, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)
           : width == 2 ? VEC_SHUFFLE(uint16_t, a, b, 4, 12, 5, 13, 6, 14, 7, 15)
           : width == 4 ? VEC_SHUFFLE(uint32_t, a, b, 2, 6, 3, 7)
                        : VEC_SHUFFLE(uint64_t, a, b, 1, 3);
}

CPU_INLINE vec vec_pick(vec v, vec indices) {
#ifdef __clang__
    VEC_OF(uint8_t) picked;
    for (int i = 0; i < VEC_BYTES; i++)
        picked[i] = ((VEC_OF(uint8_t))v)[((VEC_OF(uint8_t))indices)[i] % VEC_BYTES];
    return (vec)picked;
#else
    return (vec)__builtin_shuffle((VEC_OF(uint8_t))v, (VEC_OF(uint8_t))indices);
#endif
}

CPU_INLINE vec vec_extend(scalar_type type, vec v, size_t to_bytes) {
    const long long sign = SCALAR_KIND(type) == SCALAR_SIGNED ? (long long)scalar_top_bit(type) : 0;
#pragma GCC unroll 3
    for (size_t width = SCALAR_BYTES(type); width < to_bytes; width *= 2)
        v = vec_zip_low(v, (vec){0}, width);
    return (v ^ sign) - sign;
}

CPU_INLINE vec vec_low_halves(vec v) {
    v = vec_zip_low(v, vec_zip_high(v, v, 8), 2);
    return vec_zip_low(v, vec_zip_high(v, v, 8), 2);
}

/* These two are proto/half.h's conversions, lane by lane and without branches. */
typedef VEC_OF(int32_t) vec_words;

CPU_INLINE vec vec_from_float16(vec halves) {
    const vec_words bits = (vec_words)vec_zip_low(halves, (vec){0}, 2), magnitude = bits & 0x7fff;
    const vec_words is_denormal = magnitude < 0x400, is_finite = magnitude < 0x7c00;
    const vec_words normal = (magnitude << 13) + (112 << 23) + (~is_finite & 112 << 23);
    const vec_words denormal = (vec_words)(__builtin_convertvector(magnitude, VEC_OF(float)) * 0x1p-24F);
    const vec sign = vec_zip_low((vec){0}, halves, 2) & (vec)((vec_words){0} + INT32_MIN);
    return sign | (vec)((is_denormal & denormal) | (~is_denormal & normal));
}

CPU_INLINE vec vec_to_float16(vec floats) {
    const vec_words bits = (vec_words)floats, magnitude = bits & INT32_MAX;
    const vec_words is_nan = magnitude > 0x7f800000, overflows = magnitude >= 143 << 23,
                    is_denormal = magnitude < 113 << 23;
    const vec_words normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const vec_words denormal = (vec_words)((VEC_OF(float))magnitude + 0.5F) - (126 << 23);
    const vec_words finite = (is_denormal & denormal) | (~is_denormal & normal);
    const vec_words beyond = 0x7c00 | (is_nan & (0x200 | (magnitude >> 13 & 0x3ff)));
    return vec_low_halves((vec)((bits >> 16 & 0x8000) | (overflows & beyond) | (~overflows & finite)));
}

#endif
