/* What the CUDA device's files share. */
#ifndef DAEMON_DEVICE_CUDA_INTERNAL_H
#define DAEMON_DEVICE_CUDA_INTERNAL_H

#include "daemon/device/gpu/backend.h"
#include "proto/cuda.h"

/* The embedded kernels. Empty in a build without nvcc. */
extern const char cuda_image[], cuda_image_end[];
extern const char cuda_image_release[]; /* The major version of that nvcc, as text. */

typedef struct {
    gpu_backend backend;
    CUdevice device;
    CUcontext context;
    CUmodule module;
    bool can_share;  /* Whole granules come from cuMemCreate, the only memory that can be exported safely. */
    bool has_shared; /* That has worked, so can_share stays as it is. */
} cuda_backend;

cuda_backend *cuda_backend_of(gpu_backend *b);
/* For the outcome of a step that only acquires something. A driver that is short of it does not always say "out of
 * memory", so unless the current context has broken, any failure becomes TD_RESOURCE_EXHAUSTED and spares the device.
 */
td_code cuda_as_shortage(td_code code, td_status *st);
/* NULL if memory ran out. */
gpu_backend *cuda_backend_new(CUdevice id);

td_code cuda_stream_new(gpu_stream **out, gpu_backend *b, size_t pinned_bytes, td_status *st);
void cuda_stream_free(gpu_stream *stream);
td_code cuda_prepare(gpu_stream *stream, int set, td_status *st);
td_code cuda_upload(gpu_stream *stream, gpu_place to, const void *pinned, size_t size, td_status *st);
td_code cuda_download(gpu_stream *stream, void *pinned, gpu_place from, size_t size, td_status *st);
td_code cuda_launch(gpu_stream *stream, const gpu_launch *launch, td_status *st);
td_code cuda_set_fence(gpu_stream *stream, int fence, td_status *st);
td_code cuda_wait(gpu_stream *stream, int fence, td_status *st);

#endif
