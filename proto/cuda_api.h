/* The part of the CUDA driver API that tensord uses, declared here so that it builds without the toolkit.
 * tests/gpu/declarations.c holds all of it against cuda.h. */
#ifndef TD_CUDA_API_H
#define TD_CUDA_API_H

#include <stddef.h>

#define CUDA_CONSTANTS(X)                                                                                              \
    X(CUDA_SUCCESS, 0)                                                                                                 \
    X(CUDA_ERROR_INVALID_VALUE, 1)                                                                                     \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                                     \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)                                                                                   \
    X(CUDA_ERROR_NO_DEVICE, 100)                                                                                       \
    X(CUDA_ERROR_NOT_READY, 600)                                                                                       \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                                                \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                                                \
    X(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 102)                                                    \
    X(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 103)                                            \
    X(CU_STREAM_NON_BLOCKING, 1)                                                                                       \
    X(CU_EVENT_BLOCKING_SYNC, 1)                                                                                       \
    X(CU_EVENT_DISABLE_TIMING, 2)                                                                                      \
    X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)                                                                                \
    X(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1)                                                                     \
    X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                                                                                  \
    X(CU_MEM_ACCESS_FLAGS_PROT_READ, 1)                                                                                \
    X(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                                                                           \
    X(CU_MEM_ALLOC_GRANULARITY_MINIMUM, 0)

typedef struct {
    unsigned type;
    int id;
} cuda_location;

typedef struct {
    unsigned type, requested_handle_types;
    cuda_location location;
    void *windows_only;
    unsigned char flags[8];
} cuda_allocation_properties;

typedef struct {
    cuda_location location;
    unsigned flags;
} cuda_access;

typedef struct {
    char bytes[16];
} cuda_uuid;

#ifndef CUDA_VERSION
#define CUDA_ENUMERATOR(name, value) name = (value),
enum { CUDA_CONSTANTS(CUDA_ENUMERATOR) };
typedef unsigned CUresult;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr, CUmemGenericAllocationHandle;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef cuda_allocation_properties CUmemAllocationProp;
typedef cuda_access CUmemAccessDesc;
typedef cuda_uuid CUuuid;
#endif

/* X(name, suffix of the exported symbol, parameters). A name without its suffix may be an older, different function. */
/* clang-format off */
#define CUDA_FUNCTIONS(X)                                                                                              \
    X(cuInit, , (unsigned flags))                                                                                      \
    X(cuDriverGetVersion, , (int *version))                                                                            \
    X(cuGetErrorName, , (CUresult error, const char **text))                                                           \
    X(cuGetErrorString, , (CUresult error, const char **text))                                                         \
    X(cuDeviceGetCount, , (int *count))                                                                                \
    X(cuDeviceGet, , (CUdevice *device, int ordinal))                                                                  \
    X(cuDeviceGetName, , (char *name, int capacity, CUdevice device))                                                  \
    X(cuDeviceGetUuid, _v2, (CUuuid *uuid, CUdevice device))                                                           \
    X(cuDeviceTotalMem, _v2, (size_t *size, CUdevice device))                                                          \
    X(cuDeviceGetAttribute, , (int *value, unsigned attribute, CUdevice device))                                       \
    X(cuDevicePrimaryCtxRetain, , (CUcontext *context, CUdevice device))                                               \
    X(cuDevicePrimaryCtxRelease, _v2, (CUdevice device))                                                               \
    X(cuCtxSetCurrent, , (CUcontext context))                                                                          \
    X(cuCtxPushCurrent, _v2, (CUcontext context))                                                                      \
    X(cuCtxPopCurrent, _v2, (CUcontext *context))                                                                      \
    X(cuCtxSynchronize, , (void))                                                                                      \
    X(cuModuleLoadData, , (CUmodule *module, const void *image))                                                       \
    X(cuModuleUnload, , (CUmodule module))                                                                             \
    X(cuModuleGetFunction, , (CUfunction *function, CUmodule module, const char *name))                                \
    X(cuMemAlloc, _v2, (CUdeviceptr *address, size_t size))                                                            \
    X(cuMemFree, _v2, (CUdeviceptr address))                                                                           \
    X(cuMemGetAllocationGranularity, , (size_t *size, const CUmemAllocationProp *properties, unsigned option))         \
    X(cuMemCreate, , (CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,        \
                      unsigned long long flags))                                                                       \
    X(cuMemRelease, , (CUmemGenericAllocationHandle handle))                                                           \
    X(cuMemExportToShareableHandle, , (void *descriptor, CUmemGenericAllocationHandle handle, unsigned type,           \
                                       unsigned long long flags))                                                      \
    X(cuMemImportFromShareableHandle, , (CUmemGenericAllocationHandle *handle, void *descriptor, unsigned type))       \
    X(cuMemAddressReserve, , (CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,                   \
                              unsigned long long flags))                                                               \
    X(cuMemAddressFree, , (CUdeviceptr address, size_t size))                                                          \
    X(cuMemMap, , (CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,               \
                   unsigned long long flags))                                                                          \
    X(cuMemUnmap, , (CUdeviceptr address, size_t size))                                                                \
    X(cuMemSetAccess, , (CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t n))                   \
    X(cuMemHostAlloc, , (void **pinned, size_t size, unsigned flags))                                                  \
    X(cuMemFreeHost, , (void *pinned))                                                                                 \
    X(cuStreamCreate, , (CUstream *stream, unsigned flags))                                                            \
    X(cuStreamDestroy, _v2, (CUstream stream))                                                                         \
    X(cuMemcpyHtoD, _v2, (CUdeviceptr to, const void *from, size_t size))                                              \
    X(cuMemcpyDtoH, _v2, (void *to, CUdeviceptr from, size_t size))                                                    \
    X(cuMemcpyDtoD, _v2, (CUdeviceptr to, CUdeviceptr from, size_t size))                                              \
    X(cuMemcpyHtoDAsync, _v2, (CUdeviceptr to, const void *from, size_t size, CUstream stream))                        \
    X(cuMemcpyDtoHAsync, _v2, (void *to, CUdeviceptr from, size_t size, CUstream stream))                              \
    X(cuLaunchKernel, , (CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,     \
                         unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream,                   \
                         void **parameters, void **extra))                                                             \
    X(cuEventCreate, , (CUevent *event, unsigned flags))                                                               \
    X(cuEventDestroy, _v2, (CUevent event))                                                                            \
    X(cuEventRecord, , (CUevent event, CUstream stream))                                                               \
    X(cuEventQuery, , (CUevent event))                                                                                 \
    X(cuEventSynchronize, , (CUevent event))                                                                           \
    X(cuEventElapsedTime, , (float *milliseconds, CUevent start, CUevent end))
/* clang-format on */

#endif
