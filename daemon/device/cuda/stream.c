/* A stream's commands. Its thread serves one device, whose context stays current. */
#include "daemon/base/list.h"
#include "daemon/base/log.h"
#include "daemon/device/cuda/internal.h"
#include "daemon/device/gpu/switches.h"
#include "proto/cores.h"

#include <sched.h>
#include <stdlib.h>
#include <uv.h>

/* Sleeping in the driver costs an interrupt and a wake-up, which is more than a small op takes. */
enum { POLL_NS = 200000 };

typedef struct {
    gpu_stream stream;
    CUstream handle;
    CUevent fences[GPU_N_FENCES];
    CUfunction functions[GPU_N_KERNELS];
    CUevent start; /* Only if launches are timed. */
    size_t n_timed;
} cuda_stream;

static cuda_stream *stream_of(gpu_stream *stream) { return container_of(stream, cuda_stream, stream); }

void cuda_stream_free(gpu_stream *stream) {
    cuda_stream *s = stream_of(stream);
    for (int i = 0; i < GPU_N_FENCES; i++)
        if (s->fences[i])
            td_cuda.cuEventDestroy(s->fences[i]);
    if (s->start)
        td_cuda.cuEventDestroy(s->start);
    if (s->handle)
        td_cuda.cuStreamDestroy(s->handle);
    if (stream->pinned)
        td_cuda.cuMemFreeHost(stream->pinned);
    free(s);
}

static td_code stream_init(cuda_stream *s, size_t pinned_bytes, td_status *st) {
    const bool is_timed = gpu_switch_is_on("time");
    void *pinned;
    TD_TRY(TD_CUDA(st, cuCtxSetCurrent, cuda_backend_of(s->stream.backend)->context));
    TD_TRY(TD_CUDA(st, cuMemHostAlloc, &pinned, pinned_bytes, 0));
    s->stream.pinned = pinned;
    TD_TRY(TD_CUDA(st, cuStreamCreate, &s->handle, CU_STREAM_NON_BLOCKING));
    for (int i = 0; i < GPU_N_FENCES; i++)
        TD_TRY(TD_CUDA(st, cuEventCreate, &s->fences[i],
                       CU_EVENT_BLOCKING_SYNC | (is_timed ? 0 : CU_EVENT_DISABLE_TIMING)));
    return is_timed ? TD_CUDA(st, cuEventCreate, &s->start, 0) : TD_OK;
}

td_code cuda_stream_new(gpu_stream **out, gpu_backend *b, size_t pinned_bytes, td_status *st) {
    cuda_stream *s = calloc(1, sizeof *s);
    if (!s)
        return td_fail_memory(st, "a stream");
    s->stream.backend = b;
    if (stream_init(s, pinned_bytes, st) != TD_OK) {
        cuda_stream_free(&s->stream);
        return cuda_as_shortage(st->code, st);
    }
    *out = &s->stream;
    return TD_OK;
}

/* The driver loads a kernel when it is looked up, which takes device memory. That must not come between two jobs. */
td_code cuda_prepare(gpu_stream *stream, int set, td_status *st) {
    CUmodule module = cuda_backend_of(stream->backend)->module;
    CUfunction *functions = stream_of(stream)->functions;
    for (int i = 0; i < GPU_N_KERNELS; i++)
        if (gpu_kernels[i].set == set)
            TD_TRY(cuda_as_shortage(TD_CUDA(st, cuModuleGetFunction, &functions[i], module, gpu_kernels[i].name), st));
    return TD_OK;
}

td_code cuda_upload(gpu_stream *stream, gpu_place to, const void *pinned, size_t size, td_status *st) {
    return TD_CUDA(st, cuMemcpyHtoDAsync, to.memory->address + to.offset, pinned, size, stream_of(stream)->handle);
}

td_code cuda_download(gpu_stream *stream, void *pinned, gpu_place from, size_t size, td_status *st) {
    return TD_CUDA(st, cuMemcpyDtoHAsync, pinned, from.memory->address + from.offset, size, stream_of(stream)->handle);
}

td_code cuda_launch(gpu_stream *stream, const gpu_launch *launch, td_status *st) {
    cuda_stream *s = stream_of(stream);
    if (s->start && s->n_timed++ == 0)
        TD_TRY(TD_CUDA(st, cuEventRecord, s->start, s->handle));
    void *parameters[] = {(void *)launch->args};
    return TD_CUDA(st, cuLaunchKernel, s->functions[launch->kernel], launch->n_blocks, 1, 1, GPU_THREADS, 1, 1, 0,
                   s->handle, parameters, NULL);
}

static td_code log_time(cuda_stream *s, CUevent end, td_status *st) {
    float milliseconds;
    TD_TRY(TD_CUDA(st, cuEventSynchronize, end));
    TD_TRY(TD_CUDA(st, cuEventElapsedTime, &milliseconds, s->start, end));
    log_info("%zu launches took %.1f us", s->n_timed, 1000 * (double)milliseconds);
    s->n_timed = 0;
    return TD_OK;
}

td_code cuda_set_fence(gpu_stream *stream, int fence, td_status *st) {
    cuda_stream *s = stream_of(stream);
    TD_TRY(TD_CUDA(st, cuEventRecord, s->fences[fence], s->handle));
    return s->n_timed ? log_time(s, s->fences[fence], st) : TD_OK;
}

td_code cuda_wait(gpu_stream *stream, int fence, td_status *st) {
    CUevent event = stream_of(stream)->fences[fence];
    const uint64_t deadline = uv_hrtime() + (td_cores_are_rationed() ? 0 : POLL_NS);
    do {
        const CUresult result = td_cuda.cuEventQuery(event);
        if (result != CUDA_ERROR_NOT_READY)
            return td_cuda_check(result, "cuEventQuery", st);
        sched_yield();
    } while (uv_hrtime() < deadline);
    return TD_CUDA(st, cuEventSynchronize, event);
}
