#include "proto/cuda.h"

#include "proto/library.h"

#include <pthread.h>

td_cuda_driver td_cuda;
static td_status loading;

static void load(void) {
#define SYMBOL(name, suffix, parameters) {#name #suffix, &td_cuda.name},
    static const td_symbol symbols[] = {CUDA_FUNCTIONS(SYMBOL)};
    td_library_load("libcuda.so.1", "the CUDA driver", symbols, sizeof symbols / sizeof *symbols, &loading);
}

td_code td_cuda_start(int *n_devices, td_status *st) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (loading.code != TD_OK)
        return td_fail(st, TD_FAILED_PRECONDITION, "%s", loading.message);
    const CUresult result = td_cuda.cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE) {
        *n_devices = 0;
        return TD_OK;
    }
    td_status why;
    if (td_cuda_check(result, "cuInit", &why) == TD_OK)
        return TD_CUDA(st, cuDeviceGetCount, n_devices);
    return td_fail(st, why.code == TD_RESOURCE_EXHAUSTED ? why.code : TD_FAILED_PRECONDITION, "%s%s", why.message,
                   result == CUDA_ERROR_NOT_INITIALIZED ? ", as it does in a child forked after its parent used CUDA"
                                                        : "");
}

td_code td_cuda_check(CUresult result, const char *function, td_status *st) {
    if (result == CUDA_SUCCESS)
        return TD_OK;
    const td_code code = result == CUDA_ERROR_OUT_OF_MEMORY ? TD_RESOURCE_EXHAUSTED : TD_INTERNAL;
    const char *name, *text;
    if (td_cuda.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
        td_cuda.cuGetErrorString(result, &text) != CUDA_SUCCESS)
        return td_fail(st, code, "%s gave CUDA error %u", function, result);
    return td_fail(st, code, "%s gave %s: %s", function, name, text);
}

td_code td_cuda_map_whole(CUdeviceptr *out, CUmemGenericAllocationHandle handle, size_t size, CUdevice device,
                          unsigned protection, td_status *st) {
    const cuda_access access = {{CU_MEM_LOCATION_TYPE_DEVICE, device}, protection};
    CUdeviceptr address;
    TD_TRY(TD_CUDA(st, cuMemAddressReserve, &address, size, TD_CUDA_GRANULE_BYTES, 0, 0));
    td_code code = TD_CUDA(st, cuMemMap, address, size, 0, handle, 0);
    if (code == TD_OK && (code = TD_CUDA(st, cuMemSetAccess, address, size, &access, 1)) != TD_OK)
        td_cuda.cuMemUnmap(address, size);
    if (code == TD_OK)
        *out = address;
    else
        td_cuda.cuMemAddressFree(address, size);
    return code;
}

bool td_cuda_unmap(CUdeviceptr address, size_t size) {
    if (td_cuda.cuMemUnmap(address, size) != CUDA_SUCCESS)
        return false;
    td_cuda.cuMemAddressFree(address, size);
    return true;
}
