/* Streams and events. A command runs only when something waits for it, which is the latest that a real one could. */
#include "tests/cuda-emulator/emulator.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct {
    list link;
    enum { UPLOAD, DOWNLOAD, LAUNCH, RECORD } kind;
    const char *name;
    CUdeviceptr address; /* A copy's. */
    void *host;
    size_t size;
    CUfunction kernel; /* A launch's. */
    unsigned n_blocks, n_threads;
    CUevent event; /* NULL once it has been recorded again, or destroyed. */
    alignas(16) char args[];
} command;

struct CUstream_st {
    resource resource;
    list commands;
};

struct CUevent_st {
    resource resource;
    CUstream stream; /* These two are NULL unless it is pending. */
    command *record;
    unsigned flags, n_queries;
    double milliseconds;
};

static void detach(CUevent event) {
    if (event && event->record) {
        event->record->event = NULL;
        event->record = NULL;
        event->stream = NULL;
    }
}

static CUresult fail_read_only(CUresult error, const char *name, size_t size) {
    return complain(error, "the %s of %zu bytes goes to read-only memory", name, size);
}

static void copy(const command *c) {
    void *bytes = memory_behind(c->address, c->size);
    if (!bytes || !memory_is_pinned(c->host, c->size)) {
        complain(ERROR_ILLEGAL_ADDRESS, "the memory of a queued %s has been freed", c->name);
        return;
    }
    if (c->kind == UPLOAD && memory_is_read_only(c->address)) {
        fail_read_only(ERROR_ILLEGAL_ADDRESS, c->name, c->size);
        return;
    }
    trace(c->name, "\"size\": %zu", c->size);
    memcpy(c->kind == UPLOAD ? bytes : c->host, c->kind == UPLOAD ? c->host : bytes, c->size);
}

static void run(const command *c) {
    if (c->kind == LAUNCH) {
        grid_run(c->kernel, c->n_blocks, c->n_threads, c->args);
    } else if (c->kind != RECORD) {
        copy(c);
    } else if (c->event) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        c->event->milliseconds = (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
    }
}

/* False if there is none. */
static bool retire_first(CUstream stream, bool runs) {
    list *node = list_pop(&stream->commands);
    if (!node)
        return false;
    command *c = container_of(node, command, link);
    if (runs && !current->sticky)
        run(c);
    detach(c->event);
    free(c);
    return true;
}

/* While the file HOLD exists, a stream stands still if it has a command whose name starts with the file's text. */
static bool is_held(CUstream stream) {
    const char *path = SETTING("HOLD");
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    char prefix[32];
    const size_t length = fread(prefix, 1, sizeof prefix, file);
    fclose(file);
    list_for_each(node, &stream->commands) {
        if (strncmp(container_of(node, command, link)->name, prefix, length) == 0)
            return true;
    }
    return false;
}

static CUresult reach(CUevent event) {
    while (event->stream)
        retire_first(event->stream, true);
    return current->sticky;
}

static command *enqueue(CUstream stream, command c, const void *args) {
    const size_t args_bytes = c.kernel ? c.kernel->args_bytes : 0;
    command *queued = malloc(sizeof *queued + args_bytes);
    if (!queued)
        abort();
    *queued = c;
    if (args)
        memcpy(queued->args, args, args_bytes);
    list_append(&stream->commands, &queued->link);
    return queued;
}

static void stream_deinit(resource *r) {
    while (retire_first((CUstream)r, false)) {
    }
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    CALL(true);
    if (flags != CU_STREAM_NON_BLOCKING)
        return complain(CUDA_ERROR_INVALID_VALUE, "only non-blocking streams are emulated");
    *stream = resource_new(sizeof **stream, "stream", stream_deinit);
    list_init(&(*stream)->commands);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    CALL(true);
    if (!resource_is(stream, "stream"))
        return ERROR_INVALID_HANDLE;
    while (retire_first(stream, true)) {
    }
    resource_free(&stream->resource);
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    CALL(true);
    list_for_each(node, &current->resources) {
        resource *r = container_of(node, resource, link);
        while (r->deinit == stream_deinit && retire_first((CUstream)r, true)) {
        }
    }
    return current->sticky;
}

static CUresult enqueue_copy(CUstream stream, command c) {
    if (!resource_is(stream, "stream"))
        return ERROR_INVALID_HANDLE;
    if (!memory_behind(c.address, c.size))
        return complain(CUDA_ERROR_INVALID_VALUE, "the %s of %zu bytes is outside device memory", c.name, c.size);
    if (!memory_is_pinned(c.host, c.size))
        return complain(CUDA_ERROR_INVALID_VALUE, "the %s of %zu bytes is outside pinned memory", c.name, c.size);
    enqueue(stream, c, NULL);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    CALL(true);
    return enqueue_copy(stream,
                        (command){.kind = UPLOAD, .name = "upload", .address = to, .host = (void *)from, .size = size});
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    CALL(true);
    return enqueue_copy(stream,
                        (command){.kind = DOWNLOAD, .name = "download", .address = from, .host = to, .size = size});
}

/* These three wait for no stream, since none of those is blocking. */
static CUresult copy_now(const char *name, void *to, const void *from, size_t size) {
    if (!to || !from)
        return complain(CUDA_ERROR_INVALID_VALUE, "the %s of %zu bytes is outside device memory", name, size);
    trace(name, "\"size\": %zu", size);
    memcpy(to, from, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    CALL(true);
    if (memory_is_read_only(to))
        return fail_read_only(CUDA_ERROR_INVALID_VALUE, "upload", size);
    return copy_now("upload", memory_behind(to, size), from, size);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    CALL(true);
    return copy_now("download", to, memory_behind(from, size), size);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
    CALL(true);
    if (memory_is_read_only(to))
        return fail_read_only(CUDA_ERROR_INVALID_VALUE, "duplicate", size);
    return copy_now("duplicate", memory_behind(to, size), memory_behind(from, size), size);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t size) {
    CALL(true);
    void *bytes = memory_behind(to, size);
    if (!bytes)
        return complain(CUDA_ERROR_INVALID_VALUE, "the memset of %zu bytes is outside device memory", size);
    if (memory_is_read_only(to))
        return fail_read_only(CUDA_ERROR_INVALID_VALUE, "memset", size);
    memset(bytes, value, size);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters,
                        void **extra) {
    CALL(true);
    if (!resource_is(stream, "stream"))
        return ERROR_INVALID_HANDLE;
    if (!function || grid_x == 0 || grid_x > INT32_MAX || block_x == 0 || block_x > 1024 ||
        grid_y * grid_z * block_y * block_z != 1 || shared_bytes || extra)
        return complain(CUDA_ERROR_INVALID_VALUE, "a launch of %u blocks of %u has a bad argument", grid_x, block_x);
    const command c = {
        .kind = LAUNCH, .name = function->name, .kernel = function, .n_blocks = grid_x, .n_threads = block_x};
    enqueue(stream, c, parameters[0]);
    return CUDA_SUCCESS;
}

static void event_deinit(resource *r) { detach((CUevent)r); }

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CALL(true);
    *event = resource_new(sizeof **event, "event", event_deinit);
    (*event)->flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    CALL(true);
    if (!resource_is(event, "event"))
        return ERROR_INVALID_HANDLE;
    resource_free(&event->resource);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    CALL(true);
    if (!resource_is(event, "event") || !resource_is(stream, "stream"))
        return ERROR_INVALID_HANDLE;
    detach(event);
    event->stream = stream;
    event->record = enqueue(stream, (command){.kind = RECORD, .name = "record", .event = event}, NULL);
    event->n_queries = 0;
    return CUDA_SUCCESS;
}

/* The first answer is always no, and asking again counts as waiting. */
CUresult cuEventQuery(CUevent event) {
    CALL(true);
    if (!resource_is(event, "event"))
        return ERROR_INVALID_HANDLE;
    return event->stream && (event->n_queries++ == 0 || is_held(event->stream)) ? CUDA_ERROR_NOT_READY : reach(event);
}

CUresult cuEventSynchronize(CUevent event) {
    CALL(true);
    if (!resource_is(event, "event"))
        return ERROR_INVALID_HANDLE;
    if (!(event->flags & CU_EVENT_BLOCKING_SYNC))
        complain(CUDA_SUCCESS, "waiting for this event would spin");
    if (event->stream && is_held(event->stream))
        trace("held", "\"size\": 0");
    while (event->stream && !current->sticky && is_held(event->stream))
        call_pause();
    return reach(event);
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    CALL(true);
    if (!resource_is(start, "event") || !resource_is(end, "event") ||
        (start->flags | end->flags) & CU_EVENT_DISABLE_TIMING)
        return ERROR_INVALID_HANDLE;
    *milliseconds = (float)(end->milliseconds - start->milliseconds);
    return start->stream || end->stream ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}
