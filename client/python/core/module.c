/* The module itself, and the helpers that its types share. */
#include "client/python/core/core.h"

#include "proto/shape.h"

PyTypeObject *connection_type, *request_type, *receipt_type, *pipeline_type, *handle_type, *moved_type, *view_type,
    *draft_type, *foreign_type, *cuda_view_type;
static PyObject *error_type;

PyObject *core_failure(td_code code, const char *message, bool outcome_unknown) {
    return Py_BuildValue("sNO", td_code_name(code), core_text(message), outcome_unknown ? Py_True : Py_False);
}

PyObject *core_raise(PyObject *failure) {
    OWNED PyObject *error = failure ? PyObject_CallObject(error_type, failure) : NULL;
    if (error)
        PyErr_SetObject(error_type, error);
    return NULL;
}

PyObject *core_raise_text(td_code code, const char *message) {
    OWNED PyObject *failure = core_failure(code, message, false);
    return core_raise(failure);
}

PyObject *core_raise_status(const td_status *st) {
    OWNED PyObject *failure = core_failure(st->code, st->message, st->outcome_unknown);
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

static bool add_type(PyTypeObject **out, PyObject *module, PyType_Spec *spec) {
    *out = (PyTypeObject *)PyType_FromSpec(spec);
    return *out && PyModule_AddType(module, *out) == 0;
}

static bool add_dtypes(PyObject *module) {
    OWNED PyObject *dtypes = PyDict_New();
    for (int dtype = 0; dtypes && dtype <= UINT8_MAX; dtype++) {
        const char *name = td_dtype_name((td_dtype)dtype);
        OWNED PyObject *number = PyLong_FromLong(dtype);
        if (!number || (name && PyDict_SetItemString(dtypes, name, number) < 0))
            return false;
    }
    return PyModule_AddObjectRef(module, "DTYPES", dtypes) == 0;
}

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void) {
    static PyMethodDef functions[] = {
        {"load", files_load, METH_VARARGS, NULL},
        {"save", files_save, METH_VARARGS, NULL},
        {"to_dlpack", dlpack_export, METH_VARARGS, NULL},
        {"from_dlpack", dlpack_import, METH_O, NULL},
        {"cuda_ordinal", cuda_ordinal, METH_VARARGS, NULL},
        {"cuda_put", cuda_put, METH_VARARGS, NULL},
        {"cuda_view", cuda_view, METH_VARARGS, NULL},
        {"limit_thread", request_limit_thread, METH_O, NULL},
        {0},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tensord._core", .m_size = -1,
                                     .m_methods = functions};
    OWNED PyObject *errors = PyImport_ImportModule("tensord._error");
    error_type = errors ? PyObject_GetAttrString(errors, "Error") : NULL;
    OWNED PyObject *module = error_type ? PyModule_Create(&definition) : NULL;
    const bool ok = module && add_type(&connection_type, module, &connection_spec) &&
                    add_type(&request_type, module, &request_spec) && add_type(&handle_type, module, &handle_spec) &&
                    add_type(&moved_type, module, &moved_spec) && add_type(&view_type, module, &view_spec) &&
                    add_type(&draft_type, module, &draft_spec) && add_type(&receipt_type, module, &receipt_spec) &&
                    add_type(&pipeline_type, module, &pipeline_spec) &&
                    add_type(&foreign_type, module, &foreign_spec) &&
                    add_type(&cuda_view_type, module, &cuda_view_spec) && add_dtypes(module) && array_init(module) &&
                    request_watch_forks() && PyModule_AddIntConstant(module, "MAX_RANK", TD_MAX_RANK) == 0 &&
                    PyModule_AddStringConstant(module, "VERSION", td_version()) == 0;
    return ok ? Py_NewRef(module) : NULL;
}
