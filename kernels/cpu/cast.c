/* The cast kernels in plain C: to and from each of the types that cpu_cast_hub gives. */
#include "kernels/cpu/kernels.h"

enum { N_LANES = 16 };

CPU_INLINE void cast_step(scalar_type from, scalar_type to, char *dst, const char *src, size_t at, size_t count) {
    uint64_t lanes[N_LANES];
    for (size_t i = 0; i < count; i++)
        cpu_put(lanes, i, SCALAR_BYTES(to), scalar_cast(from, to, cpu_load(src, at + i, SCALAR_BYTES(from))));
    memcpy(dst + at * SCALAR_BYTES(to), lanes, count * SCALAR_BYTES(to));
}

/* The inner loop has a constant length, which compilers vectorise for any processor. */
CPU_INLINE void cast(scalar_type from, scalar_type to, char *dst, const char *src, size_t count, bool stream) {
    (void)stream;
    size_t i = 0;
    for (; i + N_LANES <= count; i += N_LANES)
        cast_step(from, to, dst, src, i, N_LANES);
    for (; i < count; i++)
        cast_step(from, to, dst, src, i, 1);
}

#define BOTH_WAYS(X, a, b) X(a, b) X(b, a)
/* clang-format off */
#define INTEGERS_BUT_I64(X, hub)                                                                                       \
    BOTH_WAYS(X, hub, BOOL) BOTH_WAYS(X, hub, U8) BOTH_WAYS(X, hub, U16) BOTH_WAYS(X, hub, U32) BOTH_WAYS(X, hub, U64) \
    BOTH_WAYS(X, hub, I8) BOTH_WAYS(X, hub, I16) BOTH_WAYS(X, hub, I32)
#define ALL_BUT_FLOAT_HUBS(X, hub)                                                                                     \
    INTEGERS_BUT_I64(X, hub) BOTH_WAYS(X, hub, I64)                                                                    \
    BOTH_WAYS(X, hub, E5M2) BOTH_WAYS(X, hub, E4M3) BOTH_WAYS(X, hub, F16) BOTH_WAYS(X, hub, BF16)
#define CASTS(X) INTEGERS_BUT_I64(X, I64) ALL_BUT_FLOAT_HUBS(X, F32) ALL_BUT_FLOAT_HUBS(X, F64) BOTH_WAYS(X, F32, F64)
/* clang-format on */

CASTS(CPU_DEFINE_CAST)

cpu_cast_kernel *cpu_cast_c(scalar_type from, scalar_type to) {
    switch (CPU_CAST_KEY(from, to)) {
        CASTS(CPU_LIST_CAST)
    default:
        __builtin_trap();
    }
}
