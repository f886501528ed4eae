/* The CUDA driver, which the daemon and its clients load when they first need it, and the way both map memory that is
 * shared between them. */
#ifndef TD_CUDA_H
#define TD_CUDA_H

#include "proto/cuda_api.h"
#include "proto/status.h"

#include <stdbool.h>

/* Shared allocations are a multiple of this, and so aligned. Tensors of up to half of it lie together in one. */
enum { TD_CUDA_GRANULE_BYTES = 2 << 20 };

typedef struct {
#define TD_CUDA_POINTER(name, suffix, parameters) CUresult(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
    CUDA_FUNCTIONS(TD_CUDA_POINTER)
} td_cuda_driver;

extern td_cuda_driver td_cuda;

/* Fills in td_cuda, initialises the driver and counts its devices, which may be none. Any thread may call it again. */
td_code td_cuda_start(int *n_devices, td_status *st);

td_code td_cuda_check(CUresult result, const char *function, td_status *st);
/* Calls the driver, and yields a td_code. */
#define TD_CUDA(st, function, ...) td_cuda_check(td_cuda.function(__VA_ARGS__), #function, (st))

/* Maps a whole allocation for a device, with a CU_MEM_ACCESS_FLAGS_ value. The mapping keeps the allocation alive, as
 * its handle does. */
td_code td_cuda_map_whole(CUdeviceptr *out, CUmemGenericAllocationHandle handle, size_t size, CUdevice device,
                          unsigned protection, td_status *st);
/* Does not wait for commands that use the memory. Returns whether the memory is now unmapped. */
bool td_cuda_unmap(CUdeviceptr address, size_t size);

#endif
