/* What the planners share. */
#include "daemon/device/gpu/plan.h"

#include <assert.h>
#include <string.h>

_Static_assert(sizeof(gpu_tables) <= GPU_TABLE_BYTES, "any table fits on the device");
_Static_assert(GPU_MAX_AXES > JOB_MAX_AXES, "a copy adds an axis for the bytes of an element");

const gpu_sum_kernels *gpu_sum_kernels_of(td_dtype dtype) {
#define ROW(element, type)                                                                                             \
    [SCALAR_##element] = {                                                                                             \
        GPU_SET_##type,                                                                                                \
        GPU_KERNEL_add_##type,                                                                                         \
        GPU_KERNEL_reduce_##type##_32,                                                                                 \
        GPU_KERNEL_reduce_##type##_64                                                                                  \
    }
    static const gpu_sum_kernels by_type[SCALAR_C128 + 1] = {
        ROW(BOOL, b8), ROW(U8, x8),   ROW(I8, x8),   ROW(U16, x16),   ROW(I16, x16), ROW(U32, x32), ROW(I32, x32),
        ROW(U64, x64), ROW(I64, x64), ROW(F16, f16), ROW(BF16, bf16), ROW(F32, f32), ROW(F64, f64)};
    const gpu_sum_kernels *kernels = &by_type[job_type_of(dtype)];
    assert(kernels->set != GPU_SET_move);
    return kernels;
}

gpu_divider gpu_divider_of(uint64_t size) {
    const uint32_t shift = size == 1 ? 0 : 64 - (uint32_t)__builtin_clzll(size - 1);
    const unsigned __int128 excess = ((unsigned __int128)1 << shift) - size;
    const uint64_t fraction = (uint64_t)((excess << 64) / size);
    return (gpu_divider){size, fraction + 1, (uint32_t)(fraction >> 32) + 1, shift};
}

gpu_address gpu_pass_table(gpu_queue *q, int table, void *in_args, size_t room_bytes, const void *items, size_t size) {
    if (size > room_bytes)
        return gpu_queue_table(q, table, items, size);
    memcpy(in_args, items, size);
    return 0;
}
