/* View and Draft: the daemon's memory, offered through the buffer protocol.
 *
 * Neither can be released by hand, because NumPy keeps a reference to an array's buffer but not an export of it. */
#include "client/python/core/core.h"

typedef struct {
    PyObject ob_base;
    td_view *view;
    bool writable;
} core_view;

PyObject *view_new(td_view *view, bool writable) {
    core_view *self = (core_view *)PyType_GenericAlloc(view_type, 0);
    if (!self) {
        td_view_release(view);
        return NULL;
    }
    self->view = view;
    self->writable = writable;
    return (PyObject *)self;
}

static void view_dealloc(PyObject *self) {
    td_view_release(((core_view *)self)->view);
    core_free(self);
}

static int view_get_buffer(PyObject *object, Py_buffer *buffer, int flags) {
    const core_view *self = (core_view *)object;
    const td_data *data = td_view_data(self->view);
    /* Given a null pointer, NumPy would allocate writeable memory of its own. */
    static const max_align_t nothing;
    const void *bytes = data->size_bytes ? data->bytes : &nothing;
    return PyBuffer_FillInfo(buffer, object, (void *)bytes, (Py_ssize_t)data->size_bytes, !self->writable, flags);
}

PyType_Spec view_spec = {
    .name = "tensord._core.View",
    .basicsize = sizeof(core_view),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots =
        (PyType_Slot[]){
            {Py_tp_dealloc, view_dealloc},
            {Py_bf_getbuffer, view_get_buffer},
            {0},
        },
};

PyObject *draft_new(size_t size_bytes) {
    core_draft *self = (core_draft *)PyType_GenericAlloc(draft_type, 0);
    if (self)
        self->size_bytes = size_bytes;
    return (PyObject *)self;
}

static void draft_dealloc(PyObject *self) {
    td_draft_abort(((core_draft *)self)->draft);
    core_free(self);
}

static int draft_get_buffer(PyObject *object, Py_buffer *buffer, int flags) {
    core_draft *self = (core_draft *)object;
    void *bytes = self->draft ? td_draft_bytes(self->draft) : NULL;
    if (!bytes) {
        buffer->obj = NULL;
        PyErr_SetString(PyExc_BufferError, "the draft has become a tensor");
        return -1;
    }
    return PyBuffer_FillInfo(buffer, object, bytes, (Py_ssize_t)self->size_bytes, false, flags);
}

static PyObject *draft_is_shared(PyObject *self, PyObject *Py_UNUSED(args)) {
    td_draft *draft = ((core_draft *)self)->draft;
    return PyBool_FromLong(draft && td_draft_is_shared(draft));
}

static PyMethodDef draft_methods[] = {{"is_shared", draft_is_shared, METH_NOARGS, NULL}, {0}};

PyType_Spec draft_spec = {
    .name = "tensord._core.Draft",
    .basicsize = sizeof(core_draft),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots =
        (PyType_Slot[]){
            {Py_tp_dealloc, draft_dealloc},
            {Py_tp_methods, draft_methods},
            {Py_bf_getbuffer, draft_get_buffer},
            {0},
        },
};
