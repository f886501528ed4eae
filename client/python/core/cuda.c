/* CudaView, and the module's functions for tensors in this process's CUDA address space. */
#include "client/python/core/core.h"

#include "proto/shape.h"

typedef struct {
    PyObject ob_base;
    td_cuda_view *view;
} core_cuda_view;

/* It waits for the device, and work that is queued there may need the GIL. */
static void release(td_cuda_view *view) {
    PyThreadState *thread = PyEval_SaveThread();
    td_cuda_view_release(view);
    PyEval_RestoreThread(thread);
}

static void view_dealloc(PyObject *self) {
    release(((core_cuda_view *)self)->view);
    core_free(self);
}

static PyObject *view_address(PyObject *self, PyObject *Py_UNUSED(args)) {
    return PyLong_FromUnsignedLongLong((uintptr_t)td_cuda_view_data(((core_cuda_view *)self)->view)->bytes);
}

static PyMethodDef view_methods[] = {{"address", view_address, METH_NOARGS, NULL}, {0}};

PyType_Spec cuda_view_spec = {
    .name = "tensord._core.CudaView",
    .basicsize = sizeof(core_cuda_view),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, view_dealloc}, {Py_tp_methods, view_methods}, {0}},
};

PyObject *cuda_ordinal(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *tensor;
    handle_call b;
    int ordinal;
    if (!PyArg_ParseTuple(args, "O!", handle_type, &tensor) || !handle_begin(&b, tensor) ||
        !handle_end(&b, td_cuda_ordinal(&ordinal, b.handle, &b.st)))
        return NULL;
    return PyLong_FromLong(ordinal);
}

PyObject *cuda_view(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *tensor;
    int is_private;
    handle_call b;
    td_cuda_view *view;
    if (!PyArg_ParseTuple(args, "O!p", handle_type, &tensor, &is_private) || !handle_begin(&b, tensor) ||
        !handle_end(&b, (is_private ? td_cuda_data_private : td_cuda_data)(&view, b.handle, &b.st)))
        return NULL;
    core_cuda_view *self = (core_cuda_view *)PyType_GenericAlloc(cuda_view_type, 0);
    if (self)
        self->view = view;
    else
        release(view);
    return (PyObject *)self;
}

static bool read_shape(td_shape *out, PyObject *sizes) {
    if (PyTuple_Size(sizes) > TD_MAX_RANK)
        return core_raise_text(TD_INVALID_ARGUMENT, "the tensor has too many axes") != NULL;
    out->rank = (int)PyTuple_Size(sizes);
    for (int i = 0; i < out->rank; i++)
        out->dims[i] = PyLong_AsLongLong(PyTuple_GetItem(sizes, i));
    return !PyErr_Occurred();
}

PyObject *cuda_put(PyObject *Py_UNUSED(module), PyObject *args) {
    core_connection *connection;
    PyTypeObject *type;
    PyObject *address, *sizes;
    int ordinal, dtype;
    Py_ssize_t size_bytes;
    td_put_options options = {.size = sizeof options};
    td_shape shape;
    if (!PyArg_ParseTuple(args, "O!O!iO!iO!nz", connection_type, &connection, &PyType_Type, &type, &ordinal,
                          &PyLong_Type, &address, &dtype, &PyTuple_Type, &sizes, &size_bytes, &options.device) ||
        !read_shape(&shape, sizes))
        return NULL;
    const td_data data = {(td_dtype)dtype, (size_t)shape.rank, shape.dims, PyLong_AsVoidPtr(address),
                          (size_t)size_bytes};
    td_client *client = PyErr_Occurred() ? NULL : connection_client(connection);
    if (!client)
        return NULL;
    td_handle *tensor;
    td_status st;
    connection->n_pins++;
    PyThreadState *thread = PyEval_SaveThread();
    const td_code code = td_cuda_put(&tensor, client, &data, ordinal, &options, &st);
    PyEval_RestoreThread(thread);
    connection->n_pins--;                  /* If it was closed meanwhile, the client is freed with it. */
    if (code == TD_OK && PyErr_Occurred()) /* An interrupt ended the direct way, and the way through the host ran. */
        td_release(tensor);
    return code || PyErr_Occurred() ? core_raise_status(&st) : handle_new(type, tensor, (PyObject *)connection);
}
