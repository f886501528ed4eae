/* NumPy arrays, for the common cases that are worth keeping out of Python. _arrays.py has all the others. */
#include "client/python/core/core.h"

#include "client/lib/state/draft.h"
#include "proto/shape.h"

static PyObject *ndarray_type, *dtype_text;
static PyObject *numbers_by_dtype; /* _arrays.py adds each dtype whose elements travel as they are. */

bool array_init(PyObject *module) {
    OWNED PyObject *numpy = PyImport_ImportModule("numpy");
    return numpy && (ndarray_type = PyObject_GetAttrString(numpy, "ndarray")) &&
           (dtype_text = PyUnicode_InternFromString("dtype")) && (numbers_by_dtype = PyDict_New()) &&
           PyModule_AddObjectRef(module, "PLAIN_DTYPES", numbers_by_dtype) == 0;
}

/* Leaves no exception if it fails: the converter will meet the same problem, and can explain it. */
static bool read_plain(Py_buffer *buffer, td_dtype *dtype, PyObject *value) {
    if ((PyObject *)Py_TYPE(value) != ndarray_type)
        return false;
    OWNED PyObject *descriptor = PyObject_GetAttr(value, dtype_text);
    PyObject *number = descriptor ? PyDict_GetItem(numbers_by_dtype, descriptor) : NULL;
    if (!number || PyObject_GetBuffer(value, buffer, PyBUF_C_CONTIGUOUS) < 0) {
        PyErr_Clear();
        return false;
    }
    *dtype = (td_dtype)PyLong_AsLong(number);
    return true;
}

static bool add_granted(td_request *request, const char *name, core_connection *connection, const td_data *data) {
    td_handle *granted = td_prefetch_take(connection->client, data->size_bytes);
    if (!granted)
        return false;
    td_draft *draft;
    PyThreadState *thread = PyEval_SaveThread();
    const bool opened = td_draft_open(&draft, granted, NULL) == TD_OK;
    td_release(granted);
    if (opened)
        td_draft_fill_and_add(request, name, draft, data);
    PyEval_RestoreThread(thread);
    return opened;
}

static bool add_buffer(td_request *request, const char *name, core_connection *connection, td_dtype dtype,
                       const Py_buffer *buffer) {
    if (buffer->ndim > TD_MAX_RANK || connection->closed)
        return false;
    int64_t shape[TD_MAX_RANK];
    for (int i = 0; i < buffer->ndim; i++)
        shape[i] = buffer->shape[i];
    const td_data data = {dtype, (size_t)buffer->ndim, shape, buffer->buf, (size_t)buffer->len};
    if (data.size_bytes > td_client_inline_bytes(connection->client))
        return add_granted(request, name, connection, &data);
    array_add_data(request, name, &data);
    return true;
}

bool array_add(td_request *request, const char *name, PyObject *connection, PyObject *value) {
    Py_buffer buffer;
    td_dtype dtype;
    if (!read_plain(&buffer, &dtype, value))
        return false;
    const bool added = add_buffer(request, name, (core_connection *)connection, dtype, &buffer);
    PyBuffer_Release(&buffer);
    return added;
}

void array_add_data(td_request *request, const char *name, const td_data *data) {
    enum { SMALL_BYTES = 4096 /* Copying less than this is quicker than handing the GIL over. */ };
    PyThreadState *thread = data->size_bytes > SMALL_BYTES ? PyEval_SaveThread() : NULL;
    td_request_add_data(request, name, data);
    if (thread)
        PyEval_RestoreThread(thread);
}
