#include "daemon/device/gpu/backend.h"

#define ROW(set, name, type) {#name, GPU_SET_##set, sizeof(type)},
const gpu_kernel_info gpu_kernels[GPU_N_KERNELS] = {GPU_KERNELS(ROW)};

/* Older GPUs and drivers take no more. */
#define FITS(set, name, type) _Static_assert(sizeof(type) <= 4096, #type " is too large for a launch");
GPU_KERNELS(FITS)
