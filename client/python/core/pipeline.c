/* Pipeline: the block in which a thread's operations are not waited for. The package keeps their errors.
 *
 * Ctrl-C can stop a Python __exit__ before its first line, which would leave the thread in the block for good. */
#include "client/python/core/core.h"

enum { TRIM_INTERVAL = 1024 /* How many operations a pipeline sends between looks at those that have ended. */ };

typedef struct {
    PyObject ob_base;
    PyObject *connection, *operations;
    PyObject *thread; /* Its id, once the block has been entered. */
    PyObject *outer;  /* The operations of the block around this one, or NULL. */
} core_pipeline;

static PyObject *pipelines_of(PyObject *connection) { return ((core_connection *)connection)->pipelines; }
static PyObject *this_thread(void) { return PyLong_FromUnsignedLong(PyThread_get_thread_ident()); }

PyObject *pipeline_find(PyObject *connection) {
    if (PyDict_Size(pipelines_of(connection)) == 0)
        return NULL;
    OWNED PyObject *thread = this_thread();
    return thread ? Py_XNewRef(PyDict_GetItem(pipelines_of(connection), thread)) : NULL;
}

bool pipeline_defer(PyObject *connection, PyObject *operations, PyObject *operation) {
    if (PyList_Append(operations, operation) < 0)
        return false;
    if (PyList_Size(operations) % TRIM_INTERVAL != 0)
        return true;
    connection_flush((core_connection *)connection);
    OWNED PyObject *result = PyObject_CallMethod(operations, "trim", NULL);
    return result != NULL;
}

PyObject *pipeline_new(PyObject *connection, PyObject *operations) {
    core_pipeline *self = (core_pipeline *)PyType_GenericAlloc(pipeline_type, 0);
    if (self) {
        self->connection = Py_NewRef(connection);
        self->operations = Py_NewRef(operations);
    }
    return (PyObject *)self;
}

static void pipeline_dealloc(PyObject *object) {
    core_pipeline *self = (core_pipeline *)object;
    Py_DECREF(self->operations);
    Py_XDECREF(self->outer);
    Py_XDECREF(self->thread);
    Py_DECREF(self->connection);
    core_free(object);
}

static PyObject *method_enter(PyObject *object, PyObject *Py_UNUSED(args)) {
    core_pipeline *self = (core_pipeline *)object;
    if (self->thread)
        return core_raise_text(TD_FAILED_PRECONDITION, "each block needs a pipeline() of its own");
    if (!(self->thread = this_thread()))
        return NULL;
    PyObject *pipelines = pipelines_of(self->connection);
    self->outer = Py_XNewRef(PyDict_GetItem(pipelines, self->thread));
    return PyDict_SetItem(pipelines, self->thread, self->operations) < 0 ? NULL : Py_NewRef(Py_None);
}

static bool leave(const core_pipeline *self) {
    PyObject *pipelines = pipelines_of(self->connection);
    if (!self->thread || !PyDict_GetItem(pipelines, self->thread)) /* A forked child has left already. */
        return true;
    if (self->outer)
        return PyDict_SetItem(pipelines, self->thread, self->outer) == 0;
    return PyDict_DelItem(pipelines, self->thread) == 0;
}

static PyObject *method_exit(PyObject *object, PyObject *args) {
    const core_pipeline *self = (core_pipeline *)object;
    PyObject *type, *error, *traceback;
    if (!PyArg_ParseTuple(args, "OOO", &type, &error, &traceback) || !leave(self))
        return NULL;
    PyObject *result = type == Py_None ? PyObject_CallMethod(self->operations, "finish", NULL) : Py_NewRef(Py_None);
    /* Any that are left were cut short by an exception, and nobody will wait for them. */
    for (Py_ssize_t i = 0; i < PyList_Size(self->operations); i++)
        td_operation_cancel(((core_operation *)PyList_GetItem(self->operations, i))->operation);
    connection_flush((core_connection *)self->connection);
    return result;
}

static PyMethodDef methods[] = {
    {"__enter__", method_enter, METH_NOARGS, NULL},
    {"__exit__", method_exit, METH_VARARGS, NULL},
    {0},
};

PyType_Spec pipeline_spec = {
    .name = "tensord._core.Pipeline",
    .basicsize = sizeof(core_pipeline),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, pipeline_dealloc}, {Py_tp_methods, methods}, {0}},
};
