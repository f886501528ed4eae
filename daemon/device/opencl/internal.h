/* What the OpenCL device's files share. */
#ifndef DAEMON_DEVICE_OPENCL_INTERNAL_H
#define DAEMON_DEVICE_OPENCL_INTERNAL_H

#include "daemon/device/gpu/backend.h"
#include "daemon/device/opencl/driver.h"

#include <pthread.h>

typedef struct {
#define OPENCL_POINTER(result, name, parameters) result(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
    OPENCL_FUNCTIONS(OPENCL_POINTER)
} opencl_driver;

extern opencl_driver opencl; /* Filled in by discovery. */

td_code opencl_check(int32_t error, const char *function, td_status *st);
/* Calls a function that returns its error, and yields a td_code. */
#define OPENCL(st, function, ...) opencl_check(opencl.function(__VA_ARGS__), #function, (st))

extern const char opencl_source[];

typedef struct {
    cl_platform_id platform;
    cl_device_id id;
    uint64_t max_allocation_bytes;
    bool has_float64, has_exact_division, is_cpu;
} opencl_device;

typedef struct {
    gpu_backend backend;
    opencl_device device;
    cl_context context;
    /* One for all streams. Small tensors share a buffer, which OpenCL does not let two queues write at once. */
    cl_command_queue queue;
    pthread_mutex_t build_lock;
    cl_program programs[GPU_N_SETS];
} opencl_backend;

opencl_backend *opencl_backend_of(gpu_backend *b);
/* NULL if memory ran out. */
gpu_backend *opencl_backend_new(const opencl_device *device);
/* Builds the set's program unless it has been built. Any thread. */
td_code opencl_program(cl_program *out, opencl_backend *c, int set, td_status *st);

td_code opencl_stream_new(gpu_stream **out, gpu_backend *b, size_t pinned_bytes, td_status *st);
void opencl_stream_free(gpu_stream *stream);
td_code opencl_prepare(gpu_stream *stream, int set, td_status *st);
td_code opencl_upload(gpu_stream *stream, gpu_place to, const void *pinned, size_t size, td_status *st);
td_code opencl_download(gpu_stream *stream, void *pinned, gpu_place from, size_t size, td_status *st);
td_code opencl_launch(gpu_stream *stream, const gpu_launch *launch, td_status *st);
td_code opencl_set_fence(gpu_stream *stream, int fence, td_status *st);
td_code opencl_wait(gpu_stream *stream, int fence, td_status *st);

#endif
