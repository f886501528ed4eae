/* float16 and bfloat16, held as their bits. Widening is exact. Narrowing rounds to nearest even and keeps denormals;
 * a NaN stays a NaN, with its sign and the top of its payload, and becomes quiet. Only kernels narrow to bfloat16,
 * so that is in kernels/scalar.h. */
#ifndef TD_HALF_H
#define TD_HALF_H

#include <stdint.h>
#include <string.h>

static inline uint32_t td_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float td_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float td_float16_to_float(uint16_t half) {
    const uint32_t rebias = (127U - 15U) << 23;
    uint32_t sign = (half & 0x8000U) << 16, magnitude = half & 0x7fffU;
    uint32_t bits = (magnitude << 13) + rebias;
    if (magnitude >= 0x7c00U) /* Infinity or NaN. */
        bits += rebias;
    if (magnitude < 0x0400U) /* Zero or denormal. */
        bits = td_float_bits((float)magnitude * 0x1p-24F);
    return td_float_from_bits(sign | bits);
}

static inline uint16_t td_float16_from_float(float value) {
    const uint32_t rebias = (127U - 15U) << 23;
    uint32_t sign = td_float_bits(value) >> 16 & 0x8000U, magnitude = td_float_bits(value) & 0x7fffffffU, half;
    if (magnitude > 0x7f800000U)
        half = 0x7e00U | (magnitude >> 13 & 0x03ffU);
    else if (magnitude >= td_float_bits(0x1p16F))
        half = 0x7c00U;
    else if (magnitude >= td_float_bits(0x1p-14F)) /* A carry out of the fraction raises the exponent, as it should. */
        half = (magnitude - rebias + 0x0fffU + (magnitude >> 13 & 1U)) >> 13;
    else /* Floats just above 0.5 are 2^-24 apart, like float16's denormals, so the addition does the rounding. */
        half = td_float_bits(td_float_from_bits(magnitude) + 0.5F) - td_float_bits(0.5F);
    return (uint16_t)(sign | half);
}

static inline float td_bfloat16_to_float(uint16_t half) { return td_float_from_bits((uint32_t)half << 16); }

#endif
