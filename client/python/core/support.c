/* What the module's types share: raising errors, hearing interrupts, and making small objects. */
#include "client/python/core/core.h"

PyObject *ndarray_type;
static PyObject *error_type;
static _Thread_local PyObject *thread_check;

bool core_is_interrupted(void) {
    if (!Py_IsInitialized()) /* A daemon thread may go on waiting while the process exits. */
        return false;
    const PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred() && PyErr_CheckSignals() == 0 && thread_check)
        Py_XDECREF(PyObject_CallNoArgs(thread_check));
    const bool is_interrupted = PyErr_Occurred();
    PyGILState_Release(state);
    return is_interrupted;
}

PyObject *core_set_thread_check(PyObject *Py_UNUSED(module), PyObject *check) {
    PyObject *old = thread_check;
    thread_check = check == Py_None ? NULL : Py_NewRef(check);
    return old ? old : Py_NewRef(Py_None);
}

bool core_init(void) {
    OWNED PyObject *errors = PyImport_ImportModule("tensord._error");
    OWNED PyObject *numpy = errors ? PyImport_ImportModule("numpy") : NULL;
    td_set_interrupt_check(core_is_interrupted);
    return numpy && (error_type = PyObject_GetAttrString(errors, "Error")) &&
           (ndarray_type = PyObject_GetAttrString(numpy, "ndarray"));
}

PyObject *core_failure(const td_status *st) {
    return Py_BuildValue("sNO", td_code_name(st->code), core_text(st->message),
                         st->outcome_unknown ? Py_True : Py_False);
}

PyObject *core_raise(PyObject *failure) {
    OWNED PyObject *error = failure ? PyObject_CallObject(error_type, failure) : NULL;
    if (error)
        PyErr_SetObject(error_type, error);
    return NULL;
}

PyObject *core_raise_text(td_code code, const char *message) {
    OWNED PyObject *failure = Py_BuildValue("sN", td_code_name(code), core_text(message));
    return core_raise(failure);
}

PyObject *core_raise_status(const td_status *st) {
    OWNED PyObject *failure = PyErr_Occurred() ? NULL : core_failure(st);
    return core_raise(failure);
}

PyObject *core_text(const char *text) { return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace"); }

PyObject *core_shape(const int64_t *shape, size_t rank) {
    OWNED PyObject *tuple = PyTuple_New((Py_ssize_t)rank);
    for (size_t i = 0; tuple && i < rank; i++) {
        PyObject *size = PyLong_FromLongLong(shape[i]);
        if (!size || PyTuple_SetItem(tuple, (Py_ssize_t)i, size) < 0)
            return NULL;
    }
    return Py_XNewRef(tuple);
}

void core_free(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}
