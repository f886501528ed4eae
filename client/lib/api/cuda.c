/* Tensors in this process's CUDA address space. Nothing else in the library loads the driver.
 *
 * Every step runs in the primary context, which CUDA's runtime and the frameworks share, and leaves the thread's
 * current context as it was. */
#include "proto/cuda.h"

#include "client/lib/api/api.h"
#include "client/lib/base/options.h"
#include "proto/shape.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Up to here a tensor may lie among others, and a copy costs less than the driver's calls to map it. */
enum { MOST_COPIED_BYTES = TD_CUDA_GRANULE_BYTES / 2 };

/* A device's primary context, retained. */
typedef struct {
    CUdevice device;
    CUcontext context;
} gpu;

typedef struct {
    CUdeviceptr base; /* 0 for none. */
    size_t size_bytes;
    CUdeviceptr elements;
    td_handle *view; /* The handle that keeps mapped memory in the daemon. NULL if the memory is this process's own. */
} region;

struct td_cuda_view {
    td_data data;
    gpu gpu;
    region region;
    pid_t pid;
    int64_t shape[];
};

/* ---- Devices ---- */

static td_code take_uuid(void *uuid, const Tensord__Reply *reply, int *fd, td_status *st) {
    (void)fd;
    if (reply->uuid.len != sizeof(cuda_uuid))
        return td_fail(st, TD_INTERNAL, "expected a UUID from the daemon, got %zu bytes", reply->uuid.len);
    memcpy(uuid, reply->uuid.data, sizeof(cuda_uuid));
    return TD_OK;
}

static td_code ask_uuid(cuda_uuid *out, td_handle *tensor, td_status *st) {
    td_request *r = td_request_new(tensor->client, "IdentifyGpu");
    td_request_add_handle(r, "tensor", tensor);
    td_request_set_hook(r, take_uuid, out);
    return td_request_run(r, NULL, 0, st);
}

static td_code find_ordinal(int *out, const cuda_uuid *wanted, td_status *st) {
    int n_devices;
    TD_TRY(td_cuda_start(&n_devices, st));
    for (int ordinal = 0; ordinal < n_devices; ordinal++) {
        CUdevice device;
        cuda_uuid uuid;
        td_code code = TD_CUDA(st, cuDeviceGet, &device, ordinal);
        if (code == TD_OK)
            code = TD_CUDA(st, cuDeviceGetUuid, &uuid, device);
        if (code == TD_RESOURCE_EXHAUSTED)
            return code;
        if (code == TD_OK && memcmp(&uuid, wanted, sizeof uuid) == 0) {
            *out = ordinal;
            return TD_OK;
        }
    }
    return td_fail(st, TD_FAILED_PRECONDITION, "it is not among its devices (see CUDA_VISIBLE_DEVICES)");
}

td_code td_cuda_ordinal(int *out, td_handle *tensor, td_status *st) {
    const td_info *info;
    cuda_uuid uuid;
    td_status why;
    TD_TRY(td_handle_info(&info, tensor, st));
    TD_TRY(ask_uuid(&uuid, tensor, st));
    if (find_ordinal(out, &uuid, &why) == TD_OK)
        return TD_OK;
    return td_fail(st, why.code == TD_RESOURCE_EXHAUSTED ? TD_RESOURCE_EXHAUSTED : TD_FAILED_PRECONDITION,
                   "this process cannot use the daemon's %s: %s", info->device, why.message);
}

/* Retains the device's context, and makes it current. */
static td_code enter(gpu *out, int ordinal, td_status *st) {
    TD_TRY(TD_CUDA(st, cuDeviceGet, &out->device, ordinal));
    TD_TRY(TD_CUDA(st, cuDevicePrimaryCtxRetain, &out->context, out->device));
    const td_code code = TD_CUDA(st, cuCtxPushCurrent, out->context);
    if (code != TD_OK)
        td_cuda.cuDevicePrimaryCtxRelease(out->device);
    return code;
}

static void restore_context(void) { td_cuda.cuCtxPopCurrent(&(CUcontext){NULL}); }

static void leave(const gpu *g) {
    restore_context();
    td_cuda.cuDevicePrimaryCtxRelease(g->device);
}

static td_code finish_commands(td_status *st) {
    return td_cuda_check(td_cuda.cuCtxSynchronize(), "cuCtxSynchronize", st);
}

/* ---- Regions. Their context is current ---- */

typedef struct {
    int fd;
    uint64_t size_bytes, offset_bytes;
} exported_memory;

static td_code take_export(void *context, const Tensord__Reply *reply, int *fd, td_status *st) {
    exported_memory *o = context;
    if (*fd < 0 || o->fd >= 0)
        return td_fail(st, TD_RESOURCE_EXHAUSTED,
                       "cannot receive a GPU's memory: this process has run out of file descriptors (see ulimit -n)");
    *o = (exported_memory){*fd, reply->number, reply->offset};
    *fd = -1;
    return TD_OK;
}

static td_code map_export(region *out, const gpu *g, const exported_memory *o, td_handle *view, unsigned protection,
                          td_status *st) {
    const uint64_t size_bytes = view->description->info.size_bytes;
    if (o->offset_bytes > o->size_bytes || size_bytes > o->size_bytes - o->offset_bytes)
        return td_fail(st, TD_INTERNAL,
                       "the daemon placed %" PRIu64 " bytes at %" PRIu64 " in an allocation of %" PRIu64, size_bytes,
                       o->offset_bytes, o->size_bytes);
    CUmemGenericAllocationHandle handle;
    CUdeviceptr base;
    void *descriptor = (void *)(intptr_t)o->fd; /* NOLINT(performance-no-int-to-ptr): the driver takes it so. */
    td_code code =
        TD_CUDA(st, cuMemImportFromShareableHandle, &handle, descriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (code == TD_OK) {
        code = td_cuda_map_whole(&base, handle, o->size_bytes, g->device, protection, st);
        td_cuda.cuMemRelease(handle);
    }
    if (code == TD_OK)
        *out = (region){base, o->size_bytes, base + o->offset_bytes, view};
    /* A driver may not support or permit in one process what it does in another. If it has failed, a copy says so. */
    return code == TD_INTERNAL ? TD_UNIMPLEMENTED : code;
}

/* Succeeds with no region if the tensor is small, or if it cannot or may not be shared. */
static td_code map_if_shared(region *out, const gpu *g, td_handle *tensor, unsigned protection, td_status *st) {
    *out = (region){0};
    if (tensor->description->info.size_bytes <= MOST_COPIED_BYTES)
        return TD_OK;
    exported_memory o = {.fd = -1};
    td_handle *view;
    td_request *r = td_request_new(tensor->client, "MapGpu");
    td_request_add_handle(r, "tensor", tensor);
    td_request_set_hook(r, take_export, &o);
    td_code code = td_request_run(r, &view, 1, st);
    if (code == TD_OK && (code = map_export(out, g, &o, view, protection, st)) != TD_OK)
        td_release(view);
    if (o.fd >= 0)
        close(o.fd);
    return code == TD_UNIMPLEMENTED || code == TD_PERMISSION_DENIED ? TD_OK : code;
}

/* The daemon keeps the view until the connection ends, and then never writes that memory again. */
static void keep_in_daemon(td_handle *view) {
    TD_LOCK(view->client);
    view->is_gone = true;
}

/* Unmapping waits for nothing, and a framework drops a tensor while kernels that read it are still queued. */
static void region_free(const region *r) {
    if (!r->base)
        return;
    finish_commands(NULL);
    if (!r->view)
        td_cuda.cuMemFree(r->base);
    else if (!td_cuda_unmap(r->base, r->size_bytes))
        keep_in_daemon(r->view);
    td_release(r->view);
}

static td_code upload(CUdeviceptr to, td_handle *tensor, td_status *st) {
    td_view *view;
    TD_TRY(td_tensor_data(&view, tensor, st));
    const td_code code = TD_CUDA(st, cuMemcpyHtoD, to, td_view_data(view)->bytes, td_view_data(view)->size_bytes);
    td_view_release(view);
    return code;
}

static td_code copy_to_own(region *out, td_handle *tensor, const region *shared, td_status *st) {
    region own = {.size_bytes = tensor->description->info.size_bytes};
    TD_TRY(TD_CUDA(st, cuMemAlloc, &own.base, own.size_bytes));
    own.elements = own.base;
    td_code code = shared->base ? TD_CUDA(st, cuMemcpyDtoD, own.base, shared->elements, own.size_bytes)
                                : upload(own.base, tensor, st);
    /* Either copy may return before the device has the bytes. */
    if (code == TD_OK)
        code = finish_commands(st);
    if (code == TD_OK)
        *out = own;
    else
        region_free(&own);
    return code;
}

/* Other processes see the same memory, so a write through this mapping must fault. */
static td_code region_of(region *out, const gpu *g, td_handle *tensor, bool is_private, td_status *st) {
    region shared;
    TD_TRY(map_if_shared(&shared, g, tensor, CU_MEM_ACCESS_FLAGS_PROT_READ, st));
    if ((shared.base && !is_private) || tensor->description->info.size_bytes == 0) {
        *out = shared;
        return TD_OK;
    }
    const td_code code = copy_to_own(out, tensor, &shared, st);
    region_free(&shared);
    return code;
}

/* ---- Views ---- */

static td_code view_new(td_cuda_view **out, td_handle *tensor, bool is_private, td_status *st) {
    int ordinal;
    TD_TRY(td_cuda_ordinal(&ordinal, tensor, st));
    const td_info *info = &tensor->description->info;
    td_cuda_view *view = malloc(sizeof *view + info->rank * sizeof *view->shape);
    if (!view)
        return td_fail_memory(st, "a view");
    td_code code = enter(&view->gpu, ordinal, st);
    if (code == TD_OK && (code = region_of(&view->region, &view->gpu, tensor, is_private, st)) != TD_OK)
        leave(&view->gpu);
    if (code != TD_OK) {
        free(view);
        return code;
    }
    restore_context();
    const void *bytes = (void *)(uintptr_t)view->region.elements; /* NOLINT(performance-no-int-to-ptr) */
    memcpy(view->shape, info->shape, info->rank * sizeof *view->shape);
    view->data = (td_data){info->dtype, info->rank, view->shape, bytes, info->size_bytes};
    view->pid = getpid();
    *out = view;
    return TD_OK;
}

td_code td_cuda_data(td_cuda_view **out, td_handle *tensor, td_status *st) { return view_new(out, tensor, false, st); }

td_code td_cuda_data_private(td_cuda_view **out, td_handle *tensor, td_status *st) {
    return view_new(out, tensor, true, st);
}

const td_data *td_cuda_view_data(const td_cuda_view *view) { return &view->data; }

void td_cuda_view_release(td_cuda_view *view) {
    if (!view)
        return;
    /* A forked child has neither the memory nor a driver that works. Nor has a process that is exiting. */
    if (view->pid == getpid() && td_cuda.cuCtxPushCurrent(view->gpu.context) == CUDA_SUCCESS) {
        region_free(&view->region);
        leave(&view->gpu);
    } else if (view->region.view) {
        keep_in_daemon(view->region.view);
        td_release(view->region.view);
    }
    free(view);
}

/* ---- Putting ---- */

/* Zeros like the data, on the device that the options mean, if that is this process's device `ordinal`. Else NULL. */
static td_handle *zeros_beside(td_client *client, const td_data *data, int ordinal, const td_put_options *options) {
    static const char zero[16];
    const td_put_options at_once = {.size = sizeof at_once, .device = options->device};
    const td_data scalar = {.dtype = data->dtype, .bytes = zero, .size_bytes = td_dtype_size(data->dtype)};
    td_handle *value, *zeros = NULL;
    cuda_uuid uuid;
    int found;
    if (td_put(&value, client, &scalar, &at_once, NULL) != TD_OK)
        return NULL;
    if (ask_uuid(&uuid, value, NULL) == TD_OK && find_ordinal(&found, &uuid, NULL) == TD_OK && found == ordinal) {
        td_request *r = td_request_new(client, "Fill");
        td_request_add_ints(r, "dims", data->shape, data->rank);
        td_request_add_handle(r, "value", value);
        td_request_run(r, &zeros, 1, NULL);
    }
    td_release(value);
    return zeros;
}

/* Overwrites a new tensor, which nobody else can have seen. *out is NULL if that cannot be done: the way through the
 * host then waits for room, or gives the reason. */
static td_code put_directly(td_handle **out, td_handle *zeros, const gpu *g, CUdeviceptr from, td_status *st) {
    region shared = {0};
    td_code code = zeros ? map_if_shared(&shared, g, zeros, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, st) : TD_OK;
    if (shared.base)
        code = TD_CUDA(st, cuMemcpyDtoD, shared.elements, from, zeros->description->info.size_bytes);
    if (shared.base && code == TD_OK)
        code = finish_commands(st);
    region_free(&shared);
    *out = shared.base && code == TD_OK ? zeros : NULL;
    if (!*out)
        td_release(zeros);
    return code;
}

static td_code put_through_host(td_handle **out, td_client *client, const td_data *data, const td_put_options *options,
                                td_status *st) {
    td_data copy = *data;
    void *bytes = malloc(data->size_bytes ? data->size_bytes : 1);
    if (!(copy.bytes = bytes))
        return td_fail_memory(st, "a tensor's bytes");
    td_code code =
        data->size_bytes ? TD_CUDA(st, cuMemcpyDtoH, bytes, (uintptr_t)data->bytes, data->size_bytes) : TD_OK;
    if (code == TD_OK)
        code = td_put(out, client, &copy, options, st);
    free(bytes);
    return code;
}

static td_code check_data(const td_data *data, td_status *st) {
    td_shape shape;
    size_t size_bytes;
    if (td_dtype_size(data->dtype) == 0)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a dtype of a fixed size, got number %d", data->dtype);
    TD_TRY(td_shape_init(&shape, data->shape, data->rank, st));
    TD_TRY(td_shape_bytes(&size_bytes, &shape, td_dtype_size(data->dtype), st));
    if (size_bytes != data->size_bytes)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected %zu bytes for shape %s, got %zu", size_bytes,
                       TD_SHAPE_TEXT(&shape), data->size_bytes);
    return TD_OK;
}

td_code td_cuda_put(td_handle **out, td_client *client, const td_data *data, int ordinal, const td_put_options *options,
                    td_status *st) {
    td_put_options known;
    int n_devices;
    gpu g;
    TD_TRY(td_options_copy(&known, sizeof known, options, st));
    TD_TRY(check_data(data, st));
    TD_TRY(td_cuda_start(&n_devices, st));
    if (ordinal < 0 || ordinal >= n_devices)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected one of this process's %d CUDA devices, got number %d",
                       n_devices, ordinal);
    TD_TRY(enter(&g, ordinal, st));
    td_handle *made = NULL;
    td_code code = finish_commands(st);
    if (code == TD_OK && data->size_bytes > MOST_COPIED_BYTES)
        code = put_directly(&made, zeros_beside(client, data, ordinal, &known), &g, (uintptr_t)data->bytes, st);
    if (code == TD_OK && !made)
        code = put_through_host(&made, client, data, options, st);
    leave(&g);
    if (code == TD_OK)
        *out = made;
    return code;
}
