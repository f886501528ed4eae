/* A tensor's elements as a NumPy array. */
#include "client/python/core/core.h"

#include "proto/shape.h"

static PyObject *find_storage, *decode_strings; /* The package's two functions. */
static PyObject *storages[UINT8_MAX + 1];       /* NumPy's dtype for each td_dtype, once it has been needed. */

/* Two functions of NumPy's C API make an array in a fraction of the time that calling its class takes. NumPy 1 and 2
 * have them at the same places in their table, so building needs no NumPy. With any later ABI they stay NULL. */
enum { NUMPY_ABI_VERSION = 0, NUMPY_NEW_FROM_DESCR = 94, NUMPY_SET_BASE_OBJECT = 282, LAST_KNOWN_ABI = 0x02000000 };
static PyObject *(*new_from_descr)(PyObject *type, PyObject *storage, int rank, const Py_ssize_t *shape,
                                   const Py_ssize_t *strides, void *bytes, int flags, PyObject *parent);
static int (*set_base_object)(PyObject *array, PyObject *base);

void array_init(void) {
    OWNED PyObject *module = PyImport_ImportModule("numpy._core._multiarray_umath");
    OWNED PyObject *capsule = module ? PyObject_GetAttrString(module, "_ARRAY_API") : NULL;
    void **table = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    PyErr_Clear();
    if (table && ((unsigned (*)(void))table[NUMPY_ABI_VERSION])() <= LAST_KNOWN_ABI) {
        new_from_descr = table[NUMPY_NEW_FROM_DESCR];
        set_base_object = table[NUMPY_SET_BASE_OBJECT];
    }
}

PyObject *array_set_functions(PyObject *Py_UNUSED(module), PyObject *args) {
    if (!PyArg_ParseTuple(args, "OO", &find_storage, &decode_strings))
        return NULL;
    Py_INCREF(args);
    Py_RETURN_NONE;
}

static PyObject *storage_of(td_dtype dtype) {
    const char *name = td_dtype_name(dtype);
    if (!name)
        return core_raise_text(TD_UNIMPLEMENTED, "the tensor has a dtype that this package does not know");
    if (!storages[dtype])
        storages[dtype] = PyObject_CallFunction(find_storage, "s", name);
    return storages[dtype];
}

/* `memory` is a read-only buffer with the data's bytes, and becomes the array's base. */
static PyObject *array_over(PyObject *memory, const td_data *data) {
    OWNED PyObject *shape = memory ? core_shape(data->shape, data->rank) : NULL;
    if (!shape || data->dtype == TD_STRING)
        return shape ? PyObject_CallFunctionObjArgs(decode_strings, memory, shape, NULL) : NULL;
    PyObject *storage = storage_of(data->dtype);
    return storage ? PyObject_CallFunctionObjArgs(ndarray_type, shape, storage, memory, NULL) : NULL;
}

PyObject *array_of_copy(const td_data *data) {
    /* Given the bytes themselves, Python would share one object among all values of one byte. */
    OWNED PyObject *copy = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)data->size_bytes);
    void *bytes = copy ? memcpy(PyBytes_AsString(copy), data->bytes, data->size_bytes) : NULL;
    if (!bytes || !new_from_descr || data->dtype == TD_STRING)
        return array_over(copy, data);
    Py_ssize_t shape[TD_MAX_RANK];
    for (size_t i = 0; i < data->rank; i++)
        shape[i] = data->shape[i];
    /* Both functions take a reference, even if they fail. Without flags the array is read-only. */
    PyObject *storage = Py_XNewRef(storage_of(data->dtype));
    OWNED PyObject *array =
        storage ? new_from_descr(ndarray_type, storage, (int)data->rank, shape, NULL, bytes, 0, NULL) : NULL;
    return array && set_base_object(array, Py_NewRef(copy)) == 0 ? Py_NewRef(array) : NULL;
}

PyObject *array_of_view(td_view *view) {
    OWNED PyObject *memory = view_new(view, false);
    return memory ? array_over(memory, td_view_data(view)) : NULL;
}
