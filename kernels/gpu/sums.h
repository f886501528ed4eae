/* The kernels of one TYPE, whose elements are BYTES wide and add up as SUM. DECODE, ENCODE and ADD default to those of
 * an integer. Forgets them all afterwards. */
#ifndef DECODE
#define DECODE(bits) ((SUM)(bits))
#define ENCODE(sum) (sum)
#endif
#ifndef ADD
#define ADD(a, b) ((a) + (b))
#endif
#define LANES (GPU_VEC_BYTES / BYTES)

DEVICE void TYPED(add_vec)(SUM *sums, vec c) {
    UNROLL for (int i = 0; i < LANES; i++) sums[i] = ADD(sums[i], DECODE(get_lane(c, i, BYTES)));
}

DEVICE vec TYPED(encode_vec)(const SUM *sums) {
    vec c = zero_vec();
    UNROLL for (int i = 0; i < LANES; i++) c = with_lane(c, i, BYTES, ENCODE(sums[i]));
    return c;
}

#include "kernels/gpu/add.h"

#define INDEX_BITS 32
#include "kernels/gpu/reduce.h"
#undef INDEX_BITS
#define INDEX_BITS 64
#include "kernels/gpu/reduce.h"
#undef INDEX_BITS

#undef TYPE
#undef BYTES
#undef LANES
#undef SUM
#undef SUMS_IN_FLOAT32
#undef SUMS_IN_FLOAT64
#undef DECODE
#undef ENCODE
#undef ADD
