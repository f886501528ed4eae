/* A device's context, programs and memory. */
#include "daemon/base/list.h"
#include "daemon/device/opencl/internal.h"
#include "proto/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

opencl_backend *opencl_backend_of(gpu_backend *b) { return container_of(b, opencl_backend, backend); }

static td_code open_device(gpu_backend *b, td_status *st) {
    opencl_backend *c = opencl_backend_of(b);
    const intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)c->device.platform, 0};
    int32_t error;
    if (!c->context && !(c->context = opencl.clCreateContext(properties, 1, &c->device.id, NULL, NULL, &error)))
        return opencl_check(error, "clCreateContext", st);
    c->queue = opencl.clCreateCommandQueue(c->context, c->device.id, 0, &error);
    return opencl_check(error, "clCreateCommandQueue", st);
}

static td_code fail_to_build(const opencl_backend *c, cl_program program, td_status *st) {
    char text[sizeof st->message] = "", *log = NULL;
    size_t size;
    if (!opencl.clGetProgramBuildInfo(program, c->device.id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size) &&
        (log = calloc(size + 1, 1)) &&
        !opencl.clGetProgramBuildInfo(program, c->device.id, CL_PROGRAM_BUILD_LOG, size, log, NULL))
        td_text_escape(text, sizeof text, log, strlen(log));
    free(log);
    return td_fail(st, TD_UNIMPLEMENTED, "the driver cannot compile this op's kernels: %s", text);
}

static td_code build(opencl_backend *c, int set, td_status *st) {
    if (set == GPU_SET_f64 && !c->device.has_float64)
        return td_fail(st, TD_UNIMPLEMENTED, "this device has no arithmetic for float64 and complex128");
    const char *source = opencl_source;
    int32_t error;
    cl_program program = opencl.clCreateProgramWithSource(c->context, 1, &source, NULL, &error);
    TD_TRY(opencl_check(error, "clCreateProgramWithSource", st));
    char options[128];
    snprintf(options, sizeof options, "-cl-std=CL1.2 -w -DGPU_SET=%d%s%s", set, c->device.is_cpu ? " -DGPU_ON_CPU" : "",
             c->device.has_exact_division ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
    error = opencl.clBuildProgram(program, 1, &c->device.id, options, NULL, NULL);
    if (error == CL_SUCCESS) {
        c->programs[set] = program;
        return TD_OK;
    }
    const td_code code =
        error == CL_BUILD_PROGRAM_FAILURE ? fail_to_build(c, program, st) : opencl_check(error, "clBuildProgram", st);
    opencl.clReleaseProgram(program);
    return st->code = code == TD_INTERNAL ? TD_UNIMPLEMENTED : code; /* No build does the device any harm. */
}

td_code opencl_program(cl_program *out, opencl_backend *c, int set, td_status *st) {
    pthread_mutex_lock(&c->build_lock);
    const td_code code = c->programs[set] ? TD_OK : build(c, set, st);
    *out = c->programs[set];
    pthread_mutex_unlock(&c->build_lock);
    return code;
}

static td_code allocate(gpu_backend *b, gpu_memory *memory, td_status *st) {
    const opencl_backend *c = opencl_backend_of(b);
    if (memory->size > c->device.max_allocation_bytes)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "its largest buffer is %s",
                       TD_SIZE_TEXT(c->device.max_allocation_bytes));
    int32_t error;
    cl_mem object = opencl.clCreateBuffer(c->context, CL_MEM_READ_WRITE, memory->size, NULL, &error);
    if (object) {
        /* A driver may put off finding memory until a command needs it. Failing now loses nothing. */
        error = opencl.clEnqueueWriteBuffer(c->queue, object, true, 0, 1, "", 0, NULL, NULL);
        if (error == CL_SUCCESS) {
            memory->address = 0;
            memory->object = object;
            return TD_OK;
        }
        opencl.clReleaseMemObject(object);
    }
    return opencl_check(error, object ? "clEnqueueWriteBuffer" : "clCreateBuffer", st);
}

static void release(gpu_backend *b, const gpu_memory *memory) {
    (void)b;
    opencl.clReleaseMemObject(memory->object);
}

static void close_device(gpu_backend *b) {
    opencl_backend *c = opencl_backend_of(b);
    for (int set = 0; set < GPU_N_SETS; set++)
        if (c->programs[set])
            opencl.clReleaseProgram(c->programs[set]);
    if (c->queue)
        opencl.clReleaseCommandQueue(c->queue);
    if (c->context)
        opencl.clReleaseContext(c->context);
    free(c);
}

gpu_backend *opencl_backend_new(const opencl_device *device) {
    static const gpu_backend_methods methods = {
        open_device,        allocate,       release,       close_device,    opencl_stream_new,
        opencl_stream_free, opencl_prepare, opencl_upload, opencl_download, opencl_launch,
        opencl_set_fence,   opencl_wait,    NULL};
    opencl_backend *c = malloc(sizeof *c);
    if (!c)
        return NULL;
    *c = (opencl_backend){.backend = {&methods}, .device = *device, .build_lock = PTHREAD_MUTEX_INITIALIZER};
    return &c->backend;
}
