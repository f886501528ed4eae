#include "daemon/device/cuda/cuda.h"

#include "daemon/base/log.h"
#include "daemon/device/cuda/internal.h"
#include "daemon/device/gpu/gpu.h"
#include "daemon/device/gpu/switches.h"
#include "proto/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LEAST_CAPABILITY = 75 }; /* mk/gpu.mk builds for this and later. */

static td_code count_devices(int *count, int *version, td_status *st) {
    if (cuda_image_end - cuda_image == 0 && !gpu_switch_is_on("emulated"))
        return td_fail(st, TD_UNAVAILABLE, "this build has no CUDA kernels, because it was made without nvcc");
    TD_TRY(td_cuda_start(count, st));
    if (*count == 0)
        return td_fail(st, TD_UNAVAILABLE, "the CUDA driver finds no GPU");
    /* An older driver would refuse the kernels only at the first request, and not say why. */
    const long release = strtol(cuda_image_release, NULL, 10);
    TD_TRY(TD_CUDA(st, cuDriverGetVersion, version));
    if (*version / 1000 < release)
        return td_fail(st, TD_UNAVAILABLE,
                       "the driver is for CUDA %d.%d, and this build's kernels need %ld; update it, or build with an "
                       "older nvcc",
                       *version / 1000, *version % 1000 / 10, release);
    return TD_OK;
}

static td_code make_device(device **out, int ordinal, int version, const device_options *options, td_status *st) {
    CUdevice id;
    char name[80] = "";
    cuda_uuid uuid;
    size_t size;
    int major, minor;
    TD_TRY(TD_CUDA(st, cuDeviceGet, &id, ordinal));
    TD_TRY(TD_CUDA(st, cuDeviceGetName, name, sizeof name - 1, id));
    TD_TRY(TD_CUDA(st, cuDeviceGetUuid, &uuid, id));
    TD_TRY(TD_CUDA(st, cuDeviceTotalMem, &size, id));
    TD_TRY(TD_CUDA(st, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, id));
    TD_TRY(TD_CUDA(st, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, id));
    if (10 * major + minor < LEAST_CAPABILITY)
        return td_fail(st, TD_UNAVAILABLE, "%s has compute capability %d.%d, and tensord needs %d.%d", TD_QUOTED(name),
                       major, minor, LEAST_CAPABILITY / 10, LEAST_CAPABILITY % 10);
    gpu_backend *backend = cuda_backend_new(id);
    device *d = backend ? gpu_new(backend, size, options) : NULL;
    if (!d)
        return td_fail_memory(st, "a device");
    snprintf(d->name, sizeof d->name, "gpu:%d", ordinal);
    snprintf(d->description, sizeof d->description, "%.80s, %s, compute capability %d.%d, CUDA %d.%d", TD_QUOTED(name),
             TD_SIZE_TEXT(size), (char)major, (char)minor, (char)(version / 1000), (char)(version % 1000 / 10));
    _Static_assert(sizeof d->uuid == sizeof uuid, "a device has room for its UUID");
    memcpy(d->uuid, &uuid, sizeof uuid);
    d->has_uuid = true;
    *out = d;
    return TD_OK;
}

/* A device keeps the driver's number, as in PyTorch, even if one before it is left out. */
size_t cuda_discover(device **out, size_t capacity, const device_options *options, td_status *why_none) {
    int count, version;
    if (count_devices(&count, &version, why_none) != TD_OK)
        return 0;
    size_t n = 0;
    for (int ordinal = 0; ordinal < count && n < capacity && why_none->code != TD_RESOURCE_EXHAUSTED; ordinal++) {
        if (make_device(&out[n], ordinal, version, options, why_none) == TD_OK)
            n++;
        else if (count > 1 && why_none->code != TD_RESOURCE_EXHAUSTED)
            log_warning("leaving out gpu:%d: %s", ordinal, why_none->message);
    }
    return n;
}
