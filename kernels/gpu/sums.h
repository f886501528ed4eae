/* The kernels that add the scalar_type ELEMENT, in the C type SUM. Their names end in TYPE, which is also their set. */
#ifndef KERNELS_GPU_SUMS_H
#define KERNELS_GPU_SUMS_H
#define BYTES ((int)SCALAR_BYTES(ELEMENT))
#define LANES (GPU_VEC_BYTES / BYTES)
#define DECODE JOIN(DECODE_AS, SUM)
#define DECODE_AS_uint32_t(bits) ((uint32_t)(bits))
#define DECODE_AS_uint64_t(bits) (bits)
#define DECODE_AS_float(bits) scalar_widen(ELEMENT, bits)
#define DECODE_AS_double(bits) double_from_bits(bits)
#define ENCODE JOIN(ENCODE_FROM, SUM)
#define ENCODE_FROM_uint32_t(sum) (sum)
#define ENCODE_FROM_uint64_t(sum) (sum)
#define ENCODE_FROM_float(sum) scalar_narrow(ELEMENT, sum)
#define ENCODE_FROM_double(sum) bits_from_double(sum)
#endif

#if WANTED(TYPE)
#ifndef ADD
#define ADD(a, b) ((a) + (b))
#endif

DEVICE void TYPED(add_vec)(SUM *sums, vec v) {
    UNROLL for (int i = 0; i < LANES; i++) sums[i] = ADD(sums[i], DECODE(get_lane(v, i, BYTES)));
}

DEVICE vec TYPED(encode_vec)(const SUM *sums) {
    vec v = zero_vec();
    UNROLL for (int i = 0; i < LANES; i++) v = with_lane(v, i, BYTES, ENCODE(sums[i]));
    return v;
}

#include "kernels/gpu/add.h"

#define INDEX_BITS 32
#include "kernels/gpu/reduce.h"
#undef INDEX_BITS
#define INDEX_BITS 64
#include "kernels/gpu/reduce.h"
#undef INDEX_BITS
#endif

#undef TYPE
#undef ELEMENT
#undef SUM
#undef ADD
