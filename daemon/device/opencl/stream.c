/* A stream's commands, on the device's queue. It has kernel objects of its own, since those hold the arguments. */
#include "daemon/base/list.h"
#include "daemon/device/opencl/internal.h"

#include <stdlib.h>

typedef struct {
    gpu_stream stream;
    cl_command_queue queue;
    cl_mem pinned;
    cl_kernel kernels[GPU_N_KERNELS];
    /* A failed command tells only its own event, so each is kept until it has been waited for. */
    cl_event *events;
    size_t n_events, capacity;
    size_t fences[GPU_N_FENCES]; /* How many of the events come before each. */
} opencl_stream;

static opencl_stream *stream_of(gpu_stream *stream) { return container_of(stream, opencl_stream, stream); }

static void forget_events(opencl_stream *s, size_t n) {
    for (size_t i = 0; i < n; i++)
        opencl.clReleaseEvent(s->events[i]);
    s->n_events -= n;
    for (size_t i = 0; i < s->n_events; i++)
        s->events[i] = s->events[n + i];
    for (int i = 0; i < GPU_N_FENCES; i++)
        s->fences[i] = s->fences[i] > n ? s->fences[i] - n : 0;
}

void opencl_stream_free(gpu_stream *stream) {
    opencl_stream *s = stream_of(stream);
    if (stream->pinned)
        opencl.clEnqueueUnmapMemObject(s->queue, s->pinned, stream->pinned, 0, NULL, NULL);
    opencl.clFinish(s->queue);
    forget_events(s, s->n_events);
    if (s->pinned)
        opencl.clReleaseMemObject(s->pinned);
    for (int i = 0; i < GPU_N_KERNELS; i++)
        if (s->kernels[i])
            opencl.clReleaseKernel(s->kernels[i]);
    free(s->events);
    free(s);
}

/* OpenCL has no call for pinned memory. A mapped buffer in host memory is what drivers pin. */
static td_code pin(opencl_stream *s, cl_context context, size_t size, td_status *st) {
    int32_t error;
    s->pinned = opencl.clCreateBuffer(context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, size, NULL, &error);
    TD_TRY(opencl_check(error, "clCreateBuffer", st));
    s->stream.pinned = opencl.clEnqueueMapBuffer(s->queue, s->pinned, true, CL_MAP_READ | CL_MAP_WRITE, 0, size, 0,
                                                 NULL, NULL, &error);
    return opencl_check(error, "clEnqueueMapBuffer", st);
}

td_code opencl_stream_new(gpu_stream **out, gpu_backend *b, size_t pinned_bytes, td_status *st) {
    const opencl_backend *c = opencl_backend_of(b);
    opencl_stream *s = malloc(sizeof *s);
    if (!s)
        return td_fail_memory(st, "a stream");
    *s = (opencl_stream){.stream.backend = b, .queue = c->queue};
    if (pin(s, c->context, pinned_bytes, st) != TD_OK) {
        opencl_stream_free(&s->stream);
        return st->code;
    }
    *out = &s->stream;
    return TD_OK;
}

td_code opencl_prepare(gpu_stream *stream, int set, td_status *st) {
    cl_kernel *kernels = stream_of(stream)->kernels;
    cl_program program;
    TD_TRY(opencl_program(&program, opencl_backend_of(stream->backend), set, st));
    int32_t error = CL_SUCCESS;
    for (int i = 0; i < GPU_N_KERNELS && error == CL_SUCCESS; i++)
        if (gpu_kernels[i].set == set && !kernels[i])
            kernels[i] = opencl.clCreateKernel(program, gpu_kernels[i].name, &error);
    return opencl_check(error, "clCreateKernel", st);
}

static td_code make_room(opencl_stream *s, td_status *st) {
    if (s->n_events < s->capacity)
        return TD_OK;
    cl_event *events = reallocarray(s->events, 2 * s->capacity + 16, sizeof *events);
    if (!events)
        return td_fail_memory(st, "a command");
    s->events = events;
    s->capacity = 2 * s->capacity + 16;
    return TD_OK;
}

static td_code count_event(opencl_stream *s, td_code code) {
    s->n_events += code == TD_OK;
    return code;
}

/* The stream has room for an event. */
#define ENQUEUE(s, st, function, ...)                                                                                  \
    count_event(s, OPENCL(st, function, (s)->queue, __VA_ARGS__, 0, NULL, &(s)->events[(s)->n_events]))

td_code opencl_upload(gpu_stream *stream, gpu_place to, const void *pinned, size_t size, td_status *st) {
    opencl_stream *s = stream_of(stream);
    TD_TRY(make_room(s, st));
    return ENQUEUE(s, st, clEnqueueWriteBuffer, to.memory->object, false, to.offset, size, pinned);
}

td_code opencl_download(gpu_stream *stream, void *pinned, gpu_place from, size_t size, td_status *st) {
    opencl_stream *s = stream_of(stream);
    TD_TRY(make_room(s, st));
    TD_TRY(ENQUEUE(s, st, clEnqueueReadBuffer, from.memory->object, false, from.offset, size, pinned));
    opencl.clFlush(s->queue); /* Only for an early start: the next fence flushes too. */
    return TD_OK;
}

static td_code launch_with(opencl_stream *s, const gpu_launch *launch, cl_mem args, td_status *st) {
    cl_kernel kernel = s->kernels[launch->kernel];
    TD_TRY(OPENCL(st, clSetKernelArg, kernel, 0, sizeof args, &args));
    for (uint32_t slot = 0; slot < GPU_SLOTS; slot++) {
        cl_mem memory = slot < launch->n_slots ? launch->slots[slot]->object : NULL;
        TD_TRY(OPENCL(st, clSetKernelArg, kernel, 1 + slot, sizeof memory, &memory));
    }
    const size_t local = GPU_THREADS, global = local * launch->n_blocks;
    TD_TRY(make_room(s, st));
    return ENQUEUE(s, st, clEnqueueNDRangeKernel, kernel, 1, NULL, &global, &local);
}

td_code opencl_launch(gpu_stream *stream, const gpu_launch *launch, td_status *st) {
    int32_t error;
    cl_mem args =
        opencl.clCreateBuffer(opencl_backend_of(stream->backend)->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                              gpu_kernels[launch->kernel].args_bytes, (void *)launch->args, &error);
    TD_TRY(opencl_check(error, "clCreateBuffer", st));
    const td_code code = launch_with(stream_of(stream), launch, args, st);
    opencl.clReleaseMemObject(args); /* The command keeps it. */
    return code;
}

td_code opencl_set_fence(gpu_stream *stream, int fence, td_status *st) {
    opencl_stream *s = stream_of(stream);
    s->fences[fence] = s->n_events;
    return OPENCL(st, clFlush, s->queue);
}

td_code opencl_wait(gpu_stream *stream, int fence, td_status *st) {
    opencl_stream *s = stream_of(stream);
    const size_t n = s->fences[fence];
    const int32_t error = n ? opencl.clWaitForEvents((uint32_t)n, s->events) : CL_SUCCESS;
    const td_code code = opencl_check(error, "clWaitForEvents", st);
    if (error == CL_OUT_OF_HOST_MEMORY) /* It has not waited, and may be asked again. */
        return code;
    forget_events(s, n);
    return code == TD_OK ? TD_OK : (st->code = TD_INTERNAL);
}
