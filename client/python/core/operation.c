/* Operation: a call that has been built. It is run by reading one of its results, or a step at a time by `aio`.
 *
 * The results are properties because Python runs signal handlers after a call into C, but not after reading an
 * attribute or returning. So with `return operation.result`, no KeyboardInterrupt comes between the acknowledgement of
 * a queue's item and the caller's variable. For the same reason, the objects of a result are made beforehand. */
#include "client/python/core/core.h"

core_operation *operation_new(PyObject *connection, td_operation *operation, PyObject *result, size_t n_outputs) {
    core_operation *self = result ? (core_operation *)PyType_GenericAlloc(operation_type, 0) : NULL;
    if (!self) {
        td_operation_free(operation);
        return NULL;
    }
    self->operation = operation;
    self->connection = Py_NewRef(connection);
    self->result = Py_NewRef(result);
    self->outputs = n_outputs > 1 ? PyMem_Calloc(n_outputs, sizeof *self->outputs) : &self->only_output;
    if (self->outputs)
        return self;
    Py_DECREF(self);
    return (core_operation *)PyErr_NoMemory();
}

static void let_go(core_operation *self) {
    if (self->keeps_result && self->result) {
        core_handle *blank = (core_handle *)self->result;
        td_operation_take_outputs(&blank->handle, self->operation);
        blank->released = !blank->handle;
    }
    td_operation_free(self->operation);
    self->operation = NULL;
    Py_CLEAR(self->result);
    Py_CLEAR(self->borrowed);
    Py_CLEAR(self->given_up);
}

static void operation_dealloc(PyObject *object) {
    core_operation *self = (core_operation *)object;
    let_go(self);
    if (self->outputs != &self->only_output)
        PyMem_Free(self->outputs);
    Py_XDECREF(self->failure);
    Py_DECREF(self->connection);
    core_free(object);
}

/* ---- Results ---- */

/* Without a `maker` the handle's kind is known, so a blank of the class classes[0] gets that kind's class. */
static void fill_handle(core_handle *blank, td_handle *handle, PyObject *maker, PyObject *classes) {
    blank->handle = handle;
    blank->released = false;
    blank->maker = Py_XNewRef(maker);
    const td_info *info;
    PyObject *unknown = classes && !maker ? PyTuple_GetItem(classes, 0) : NULL;
    if ((PyObject *)Py_TYPE((PyObject *)blank) != unknown || td_handle_info(&info, handle, NULL) != TD_OK ||
        info->kind >= PyTuple_Size(classes))
        return;
    /* The classes all have the same layout. */
    Py_SET_TYPE((PyObject *)blank, (PyTypeObject *)Py_NewRef(PyTuple_GetItem(classes, info->kind)));
    Py_DECREF(unknown);
}

/* Gives each blank handle in `result` the next output, and returns how many that took. */
/* NOLINTNEXTLINE(misc-no-recursion): a result is at most a tuple of lists. */
static size_t fill(core_operation *self, PyObject *result, td_handle **outputs) {
    if (result == Py_None)
        return 0;
    const bool is_list = PyList_CheckExact(result);
    if (!is_list && !PyTuple_CheckExact(result)) {
        fill_handle((core_handle *)result, *outputs, self->has_ended ? NULL : (PyObject *)self, self->classes);
        return 1;
    }
    size_t n = 0;
    for (Py_ssize_t i = 0; i < (is_list ? PyList_Size : PyTuple_Size)(result); i++)
        n += fill(self, (is_list ? PyList_GetItem : PyTuple_GetItem)(result, i), outputs + n);
    return n;
}

static void release_given_up(const core_operation *self) {
    for (Py_ssize_t i = 0; self->given_up && i < PyList_Size(self->given_up); i++)
        handle_release((core_handle *)PyList_GetItem(self->given_up, i));
}

static PyObject *take_result(core_operation *self) {
    PyObject *result = self->result;
    self->result = NULL;
    if (Py_IS_TYPE(result, draft_type)) {
        ((core_draft *)result)->draft = td_operation_take_draft(self->operation);
    } else {
        td_operation_take_outputs(self->outputs, self->operation);
        fill(self, result, self->outputs);
    }
    release_given_up(self);
    Py_CLEAR(self->borrowed);
    Py_CLEAR(self->given_up);
    return result;
}

static bool has_result(const core_operation *self) {
    return self->result || core_raise_text(TD_FAILED_PRECONDITION, "the operation's result has been taken");
}

/* An operation that is done with lets go at once, since a traceback may keep it. */
static PyObject *get_final_result(PyObject *object, void *Py_UNUSED(closure)) {
    core_operation *self = (core_operation *)object;
    if (!has_result(self))
        return NULL;
    PyObject *result = outcome_await(self) ? take_result(self) : NULL;
    let_go(self);
    return result;
}

/* Only an upload makes sending wait. */
static bool pipeline_operation(core_operation *self) {
    td_status st;
    PyThreadState *thread = self->borrowed ? PyEval_SaveThread() : NULL;
    const td_code code = td_operation_pipeline(self->operation, &st);
    if (thread)
        PyEval_RestoreThread(thread);
    return code == TD_OK ? !PyErr_Occurred() : core_raise_status(&st) != NULL;
}

PyObject *operation_result(PyObject *object, void *closure) {
    core_operation *self = (core_operation *)object;
    OWNED PyObject *pipeline = (PyObject *)pipeline_find(self->connection);
    if (!has_result(self))
        return NULL;
    if (pipeline)
        td_operation_keep_order(self->operation);
    /* A draft is needed at once, and a handle is given up only after a success. */
    if (!pipeline || Py_IS_TYPE(self->result, draft_type) || self->given_up)
        return get_final_result(object, closure);
    if (!pipeline_operation(self)) {
        let_go(self);
        return NULL;
    }
    OWNED PyObject *result = take_result(self);
    return pipeline_defer((core_pipeline *)pipeline, self) ? Py_NewRef(result) : NULL;
}

static PyObject *get_number(PyObject *object, void *Py_UNUSED(closure)) {
    core_operation *self = (core_operation *)object;
    OWNED PyObject *pipeline = (PyObject *)pipeline_find(self->connection);
    if (pipeline)
        td_operation_keep_order(self->operation);
    if (!has_result(self))
        return NULL;
    PyObject *number = outcome_await(self) ? PyLong_FromUnsignedLongLong(td_operation_number(self->operation)) : NULL;
    if (number)
        release_given_up(self);
    let_go(self);
    return number;
}

static PyObject *get_failure(PyObject *object, void *Py_UNUSED(closure)) {
    const core_operation *self = (core_operation *)object;
    return Py_NewRef(self->failure ? self->failure : Py_None);
}

static PyObject *get_key(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromVoidPtr(((core_operation *)self)->operation);
}

/* ---- Steps ---- */

static PyObject *method_keep_result(PyObject *object, PyObject *Py_UNUSED(args)) {
    core_operation *self = (core_operation *)object;
    self->keeps_result = self->result && PyObject_TypeCheck(self->result, handle_type);
    return Py_NewRef(self->keeps_result ? self->result : Py_None);
}

static PyObject *method_advance(PyObject *object, PyObject *Py_UNUSED(args)) {
    core_operation *self = (core_operation *)object;
    const td_progress progress = self->has_ended ? TD_OPERATION_HAS_ENDED : td_operation_advance(self->operation);
    return progress != TD_OPERATION_HAS_ENDED || outcome_take(self) ? PyLong_FromLong(progress) : NULL;
}

static PyObject *method_is_due(PyObject *self, PyObject *Py_UNUSED(args)) {
    td_operation *operation = ((core_operation *)self)->operation;
    return PyBool_FromLong(!operation || td_operation_is_due(operation));
}

static PyObject *method_copy(PyObject *object, PyObject *Py_UNUSED(args)) {
    core_operation *self = (core_operation *)object;
    if (!self->operation) /* The task was cancelled before a thread was free. */
        Py_RETURN_NONE;
    self->is_copying = true;
    PyThreadState *thread = PyEval_SaveThread();
    td_operation_copy(self->operation);
    PyEval_RestoreThread(thread);
    self->is_copying = false;
    if (self->is_closed)
        let_go(self);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *method_cancel(PyObject *self, PyObject *Py_UNUSED(args)) {
    td_operation_cancel(((core_operation *)self)->operation);
    Py_RETURN_NONE;
}

static PyObject *method_close(PyObject *object, PyObject *Py_UNUSED(args)) {
    core_operation *self = (core_operation *)object;
    self->is_closed = true;
    if (!self->is_copying)
        let_go(self);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"keep_result", method_keep_result, METH_NOARGS, NULL},
    {"advance", method_advance, METH_NOARGS, NULL},
    {"is_due", method_is_due, METH_NOARGS, NULL},
    {"copy", method_copy, METH_NOARGS, NULL},
    {"cancel", method_cancel, METH_NOARGS, NULL},
    {"close", method_close, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "result", .get = operation_result},
    {.name = "final_result", .get = get_final_result},
    {.name = "number", .get = get_number},
    {.name = "failure", .get = get_failure},
    {.name = "key", .get = get_key},
    {0},
};

PyType_Spec operation_spec = {
    .name = "tensord._core.Operation",
    .basicsize = sizeof(core_operation),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots =
        (PyType_Slot[]){{Py_tp_dealloc, operation_dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}},
};
