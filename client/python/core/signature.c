/* An op's signature in the form that a call reads fastest. The package describes each op once, as a tuple. */
#include "client/python/core/core.h"

static void free_signature(PyObject *capsule) {
    core_signature *self = PyCapsule_GetPointer(capsule, NULL);
    Py_XDECREF(self->description);
    PyMem_Free(self->parameters);
    PyMem_Free(self->outputs);
    PyMem_Free(self);
}

static bool read_parameter(core_parameter *out, PyObject *row) {
    return PyArg_ParseTuple(row, "UlO", &out->keyword, &out->takes, &out->convert) &&
           (out->name = PyUnicode_AsUTF8AndSize(out->keyword, NULL));
}

static bool read_output(core_output *out, PyObject *row) {
    PyObject *type;
    if (!PyArg_ParseTuple(row, "OO", &type, &out->counter))
        return false;
    if (PyTuple_Check(type))
        type = PyTuple_GetItem(out->classes = type, 0);
    return (out->type = (PyTypeObject *)type) != NULL;
}

static bool read_description(core_signature *self) {
    PyObject *parameters, *outputs;
    if (!PyArg_ParseTuple(self->description, "sO!O!", &self->op, &PyTuple_Type, &parameters, &PyTuple_Type, &outputs))
        return false;
    self->n_parameters = PyTuple_Size(parameters);
    self->n_outputs = PyTuple_Size(outputs);
    self->parameters = PyMem_Calloc((size_t)self->n_parameters, sizeof *self->parameters);
    self->outputs = PyMem_Calloc((size_t)self->n_outputs, sizeof *self->outputs);
    bool ok = self->parameters && self->outputs;
    if (!ok)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; ok && i < self->n_parameters; i++)
        ok = read_parameter(&self->parameters[i], PyTuple_GetItem(parameters, i));
    for (Py_ssize_t i = 0; ok && i < self->n_outputs; i++)
        ok = read_output(&self->outputs[i], PyTuple_GetItem(outputs, i));
    return ok;
}

/* Returns a capsule that the connection's dict keeps. */
static PyObject *add_signature(core_connection *connection, PyObject *op) {
    core_signature *self = PyMem_Calloc(1, sizeof *self);
    if (!self)
        return PyErr_NoMemory();
    OWNED PyObject *capsule = PyCapsule_New(self, NULL, free_signature);
    if (!capsule) {
        PyMem_Free(self);
        return NULL;
    }
    self->description = PyObject_CallMethod((PyObject *)connection, "signature", "O", op);
    if (!self->description || !read_description(self))
        return NULL;
    /* Another thread may have added the op meanwhile, and be using that signature. */
    PyObject *earlier = PyDict_GetItem(connection->signatures, op);
    return earlier || PyDict_SetItem(connection->signatures, op, capsule) < 0 ? earlier : capsule;
}

const core_signature *signature_find(PyObject *connection, PyObject *op) {
    core_connection *self = (core_connection *)connection;
    PyObject *capsule = PyDict_GetItemWithError(self->signatures, op);
    if (!capsule && !PyErr_Occurred())
        capsule = add_signature(self, op);
    return capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
}

const core_parameter *signature_parameter(const core_signature *self, PyObject *keyword) {
    const core_parameter *const end = self->parameters + self->n_parameters;
    /* Python interns the keywords that a program spells out, so their addresses nearly always match. */
    for (const core_parameter *p = self->parameters; p < end; p++)
        if (p->keyword == keyword)
            return p;
    for (const core_parameter *p = self->parameters; p < end; p++)
        if (PyUnicode_Compare(p->keyword, keyword) == 0)
            return p;
    return NULL;
}
