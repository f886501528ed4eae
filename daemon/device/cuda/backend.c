/* A GPU's context, kernels and memory. Any thread may call, so each method makes the context current. */
#include "daemon/base/list.h"
#include "daemon/device/cuda/internal.h"
#include "daemon/device/gpu/pool.h"

#include <stdlib.h>

_Static_assert((int)GPU_GRANULE_BYTES == (int)TD_CUDA_GRANULE_BYTES, "the pool's blocks can be shared");

cuda_backend *cuda_backend_of(gpu_backend *b) { return container_of(b, cuda_backend, backend); }

td_code cuda_as_shortage(td_code code, td_status *st) {
    if (code == TD_INTERNAL && td_cuda.cuCtxSynchronize() == CUDA_SUCCESS)
        return st->code = TD_RESOURCE_EXHAUSTED;
    return code;
}

static cuda_allocation_properties shareable(const cuda_backend *c) {
    return (cuda_allocation_properties){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                        .requested_handle_types = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                        .location = {CU_MEM_LOCATION_TYPE_DEVICE, c->device}};
}

static bool has(const cuda_backend *c, unsigned attribute) {
    int value;
    return td_cuda.cuDeviceGetAttribute(&value, attribute, c->device) == CUDA_SUCCESS && value;
}

static bool can_share(const cuda_backend *c) {
    const cuda_allocation_properties properties = shareable(c);
    size_t granularity;
    return has(c, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
           has(c, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) &&
           !td_cuda.cuMemGetAllocationGranularity(&granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM) &&
           GPU_GRANULE_BYTES % granularity == 0;
}

static td_code open_device(gpu_backend *b, td_status *st) {
    cuda_backend *c = cuda_backend_of(b);
    CUcontext context;
    TD_TRY(TD_CUDA(st, cuDevicePrimaryCtxRetain, &context, c->device));
    if (TD_CUDA(st, cuCtxSetCurrent, context) != TD_OK ||
        TD_CUDA(st, cuModuleLoadData, &c->module, cuda_image) != TD_OK) {
        td_cuda.cuDevicePrimaryCtxRelease(c->device);
        return st->code;
    }
    c->context = context;
    c->can_share = can_share(c);
    return TD_OK;
}

static bool is_shareable(const cuda_backend *c, size_t size) { return c->can_share && size % GPU_GRANULE_BYTES == 0; }

static td_code allocate_shareable(const cuda_backend *c, gpu_memory *memory, td_status *st) {
    const cuda_allocation_properties properties = shareable(c);
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    TD_TRY(TD_CUDA(st, cuMemCreate, &handle, memory->size, &properties, 0));
    if (td_cuda_map_whole(&address, handle, memory->size, c->device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, st) != TD_OK) {
        td_cuda.cuMemRelease(handle);
        return st->code;
    }
    memory->number = handle;
    memory->address = address;
    return TD_OK;
}

static td_code allocate(gpu_backend *b, gpu_memory *memory, td_status *st) {
    cuda_backend *c = cuda_backend_of(b);
    TD_TRY(TD_CUDA(st, cuCtxSetCurrent, c->context));
    if (is_shareable(c, memory->size)) {
        const td_code code = allocate_shareable(c, memory, st);
        c->has_shared |= code == TD_OK;
        if (c->has_shared || code == TD_RESOURCE_EXHAUSTED)
            return cuda_as_shortage(code, st);
        c->can_share = false; /* A sandbox may refuse what the attributes promise. */
    }
    CUdeviceptr address;
    TD_TRY(cuda_as_shortage(TD_CUDA(st, cuMemAlloc, &address, memory->size), st));
    memory->address = address;
    return TD_OK;
}

/* If these fail, the device has, and its next work will say so. */
static void release(gpu_backend *b, const gpu_memory *memory) {
    const cuda_backend *c = cuda_backend_of(b);
    td_cuda.cuCtxSetCurrent(c->context);
    if (is_shareable(c, memory->size)) {
        td_cuda_unmap(memory->address, memory->size);
        td_cuda.cuMemRelease(memory->number);
    } else {
        td_cuda.cuMemFree(memory->address);
    }
}

static td_code export_memory(gpu_backend *b, const gpu_memory *memory, int *descriptor, td_status *st) {
    const cuda_backend *c = cuda_backend_of(b);
    if (!is_shareable(c, memory->size))
        return td_fail(st, TD_UNIMPLEMENTED, "the driver cannot share this memory between processes");
    int fd;
    TD_TRY(TD_CUDA(st, cuCtxSetCurrent, c->context));
    /* A want of descriptors must not end the device. If it has failed, its next work will say so. */
    if (TD_CUDA(st, cuMemExportToShareableHandle, &fd, memory->number, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0))
        return st->code = TD_UNIMPLEMENTED;
    *descriptor = fd;
    return TD_OK;
}

static void close_device(gpu_backend *b) {
    cuda_backend *c = cuda_backend_of(b);
    if (c->context) {
        td_cuda.cuCtxSetCurrent(c->context);
        td_cuda.cuModuleUnload(c->module);
        td_cuda.cuCtxSetCurrent(NULL);
        td_cuda.cuDevicePrimaryCtxRelease(c->device);
    }
    free(c);
}

gpu_backend *cuda_backend_new(CUdevice id) {
    static const gpu_backend_methods methods = {
        open_device, allocate,      release,     close_device,   cuda_stream_new, cuda_stream_free, cuda_prepare,
        cuda_upload, cuda_download, cuda_launch, cuda_set_fence, cuda_wait,       export_memory};
    cuda_backend *c = malloc(sizeof *c);
    if (!c)
        return NULL;
    *c = (cuda_backend){.backend = {&methods}, .device = id};
    return &c->backend;
}
