/* The module's load and save, which run client/formats without the GIL. */
#include "client/python/core/core.h"

#include "client/formats/formats.h"
#include "client/lib/base/deadline.h"

/* Taking the GIL can cost 5 ms, which is as long as the work between two reports. */
enum { LOOK_EVERY_MS = 50 };

typedef struct {
    PyThreadState **thread;
    core_connection *connection;
    PyObject *is_cancelled; /* To call. */
    int64_t next_look;
    uint64_t done_bytes;
} watch;

/* Runs signal handlers, and leaves an exception if one raises. */
static bool may_go_on(void *context, uint64_t done_bytes, uint64_t total_bytes) {
    watch *w = context;
    const bool is_midway = done_bytes != w->done_bytes && done_bytes != total_bytes;
    w->done_bytes = done_bytes;
    if (is_midway && td_now() < w->next_look)
        return true;
    w->next_look = td_deadline(LOOK_EVERY_MS, 0);
    PyEval_RestoreThread(*w->thread);
    const bool is_well = !PyErr_Occurred() && PyErr_CheckSignals() == 0 && connection_client(w->connection);
    PyObject *cancelled = is_well ? PyObject_CallNoArgs(w->is_cancelled) : NULL;
    const bool goes_on = cancelled == Py_False;
    Py_XDECREF(cancelled);
    *w->thread = PyEval_SaveThread();
    return goes_on;
}

PyObject *files_load(PyObject *Py_UNUSED(module), PyObject *args) {
    PyThreadState *thread;
    watch w = {.thread = &thread};
    formats_load_options options = {.progress = {may_go_on, &w}};
    PyTypeObject *tensor_class, *bundle_class;
    const char *path;
    int dtype;
    if (!PyArg_ParseTuple(args, "O!yziO!O!O", connection_type, &w.connection, &path, &options.device, &dtype,
                          &PyType_Type, &tensor_class, &PyType_Type, &bundle_class, &w.is_cancelled))
        return NULL;
    options.dtype = (td_dtype)dtype;
    td_client *client = connection_client(w.connection);
    if (!client)
        return NULL;
    td_handle *value = NULL;
    const td_info *info = NULL;
    td_status st;
    w.connection->n_pins++;
    thread = PyEval_SaveThread();
    if (formats_load(&value, client, path, &options, &st) == TD_OK)
        td_handle_info(&info, value, &st);
    PyEval_RestoreThread(thread);
    connection_unpin(w.connection);
    if (info)
        return handle_new(info->kind == TD_KIND_BUNDLE ? bundle_class : tensor_class, value, (PyObject *)w.connection,
                          NULL);
    td_release(value);
    return PyErr_Occurred() ? NULL : core_raise_status(&st);
}

PyObject *files_save(PyObject *Py_UNUSED(module), PyObject *args) {
    handle_call call;
    watch w = {.thread = &call.thread};
    formats_save_options options = {.progress = {may_go_on, &w}};
    core_handle *value;
    const char *path;
    if (!PyArg_ParseTuple(args, "O!yzO", handle_type, &value, &path, &options.format, &w.is_cancelled))
        return NULL;
    w.connection = (core_connection *)value->connection;
    if (!handle_begin(&call, (PyObject *)value))
        return NULL;
    const td_code code = formats_save(path, call.handle, &options, &call.st);
    handle_end(&call, TD_OK);
    if (code == TD_OK)
        Py_RETURN_NONE;
    return PyErr_Occurred() ? NULL : core_raise_status(&call.st);
}
