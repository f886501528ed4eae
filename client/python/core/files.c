/* The module's load and save, which run client/formats without the GIL. */
#include "client/python/core/core.h"

#include "client/formats/formats.h"

#include <time.h>

/* Taking the GIL can cost 5 ms, which is as long as the work between two reports. */
enum { LOOK_EVERY_MS = 50 };

typedef struct {
    core_connection *connection;
    int64_t next_look_ms;
    uint64_t done_bytes;
} watch;

static bool may_go_on(void *context, uint64_t done_bytes, uint64_t total_bytes) {
    watch *w = context;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    const int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;
    const bool is_midway = done_bytes != w->done_bytes && done_bytes != total_bytes;
    w->done_bytes = done_bytes;
    if (is_midway && now_ms < w->next_look_ms)
        return true;
    w->next_look_ms = now_ms + LOOK_EVERY_MS;
    if (!Py_IsInitialized())
        return false;
    const PyGILState_STATE state = PyGILState_Ensure();
    const bool goes_on = !core_is_interrupted() && connection_client(w->connection);
    PyGILState_Release(state);
    return goes_on;
}

PyObject *files_load(PyObject *Py_UNUSED(module), PyObject *args) {
    watch w = {0};
    formats_load_options options = {.progress = {may_go_on, &w}};
    PyTypeObject *tensor_class, *bundle_class;
    const char *path;
    int dtype;
    if (!PyArg_ParseTuple(args, "O!yziO!O!", connection_type, &w.connection, &path, &options.device, &dtype,
                          &PyType_Type, &tensor_class, &PyType_Type, &bundle_class))
        return NULL;
    options.dtype = (td_dtype)dtype;
    td_client *client = connection_client(w.connection);
    if (!client)
        return NULL;
    td_handle *value = NULL;
    const td_info *info = NULL;
    td_status st;
    w.connection->n_pins++;
    PyThreadState *thread = PyEval_SaveThread();
    if (formats_load(&value, client, path, &options, &st) == TD_OK)
        td_handle_info(&info, value, &st);
    PyEval_RestoreThread(thread);
    connection_unpin(w.connection);
    if (info)
        return handle_new(info->kind == TD_KIND_BUNDLE ? bundle_class : tensor_class, value, (PyObject *)w.connection);
    td_release(value);
    return core_raise_status(&st);
}

PyObject *files_save(PyObject *Py_UNUSED(module), PyObject *args) {
    handle_call call;
    watch w = {0};
    formats_save_options options = {.progress = {may_go_on, &w}};
    core_handle *value;
    const char *path;
    if (!PyArg_ParseTuple(args, "O!yz", handle_type, &value, &path, &options.format))
        return NULL;
    w.connection = (core_connection *)value->connection;
    if (!handle_begin(&call, (PyObject *)value))
        return NULL;
    return handle_end(&call, formats_save(path, call.handle, &options, &call.st)) ? Py_NewRef(Py_None) : NULL;
}
