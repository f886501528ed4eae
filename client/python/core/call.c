/* Turns a signature and keyword arguments into a request, and the request's outputs into Python objects.
 *
 * Handles, ints, lists of ints, text and plain arrays are added here. Any other value goes to its parameter's
 * converter, in Python, which returns one of those or a literal. _ops.py builds the signatures. */
#include "client/python/core/core.h"

#include "client/lib/state/draft.h"

#include "proto/protocol.h"

/* The values that a parameter takes as they are. _convert.py has the same numbers. */
enum { TAKES_INT = 1, TAKES_INTS = 2, TAKES_TEXT = 4, TAKES_MANY = 8, TAKES_ARRAY = 16 };

typedef struct {
    PyObject *connection, *arguments;
    int64_t limit_ms;
    td_request *request;
    PyObject *given_up;
} call;

typedef struct {
    const char *name;
    long takes;
    PyObject *convert;
} parameter;

typedef enum { ADDED, UNSUITED, FAILED } outcome;

static void free_ints(int64_t **values) { PyMem_Free(*values); }

static void free_call(call *c) {
    td_request_free(c->request);
    Py_XDECREF(c->given_up);
}

static bool is_sequence(PyObject *value) { return PyList_CheckExact(value) || PyTuple_CheckExact(value); }

static bool read_int(int64_t *out, PyObject *value) {
    int overflow = 1;
    if (PyLong_CheckExact(value))
        *out = PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow;
}

/* *out is the caller's to free, whatever the outcome. */
static outcome read_ints(int64_t **out, size_t *n, PyObject *sequence) {
    *n = (size_t)PySequence_Size(sequence);
    if (!(*out = PyMem_Calloc(*n, sizeof **out))) {
        PyErr_NoMemory();
        return FAILED;
    }
    PyObject *(*item)(PyObject *, Py_ssize_t) = PyList_CheckExact(sequence) ? PyList_GetItem : PyTuple_GetItem;
    for (size_t i = 0; i < *n; i++)
        if (!read_int(&(*out)[i], item(sequence, (Py_ssize_t)i)))
            return UNSUITED;
    return ADDED;
}

static bool add_handle(call *c, const char *name, PyObject *value, bool moved) {
    OWNED PyObject *own = ((core_handle *)value)->connection == c->connection
                              ? Py_NewRef(value)
                              : PyObject_CallMethod(c->connection, "borrow", "O", value);
    td_handle *handle = own ? handle_get((core_handle *)own) : NULL;
    if (!handle)
        return false;
    (moved ? td_request_add_move : td_request_add_handle)(c->request, name, handle);
    if (!moved || own == value)
        return true;
    if (!c->given_up)
        c->given_up = PyList_New(0);
    return c->given_up && PyList_Append(c->given_up, value) == 0;
}

static outcome add_plain(call *c, const char *name, long takes, PyObject *value) {
    const bool moved = PyObject_TypeCheck(value, moved_type);
    if (moved || PyObject_TypeCheck(value, handle_type))
        return add_handle(c, name, moved ? ((core_moved *)value)->handle : value, moved) ? ADDED : FAILED;
    int64_t number;
    if ((takes & TAKES_INT) && read_int(&number, value)) {
        td_request_add_int(c->request, name, number);
        if (strcmp(name, "timeout_ms") == 0)
            c->limit_ms = number;
        return ADDED;
    }
    if ((takes & TAKES_INTS) && is_sequence(value)) {
        __attribute__((cleanup(free_ints))) int64_t *values = NULL;
        size_t n;
        const outcome result = read_ints(&values, &n, value);
        if (result == ADDED)
            td_request_add_ints(c->request, name, values, n);
        return result;
    }
    if ((takes & TAKES_TEXT) && PyBytes_CheckExact(value)) {
        td_request_add_text(c->request, name, PyBytes_AsString(value), (size_t)PyBytes_Size(value));
        return ADDED;
    }
    return (takes & TAKES_ARRAY) && array_add(c->request, name, c->connection, value) ? ADDED : UNSUITED;
}

/* A literal is a dtype's number, a shape, and either a draft or a contiguous buffer. */
static bool add_literal(call *c, const char *name, PyObject *literal) {
    int dtype;
    PyObject *sizes, *content;
    if (!PyArg_ParseTuple(literal, "iO!O", &dtype, &PyTuple_Type, &sizes, &content))
        return false;
    __attribute__((cleanup(free_ints))) int64_t *shape = NULL;
    size_t rank;
    if (read_ints(&shape, &rank, sizes) != ADDED)
        return false;
    if (Py_IS_TYPE(content, draft_type)) {
        core_draft *draft = (core_draft *)content;
        td_draft *taken = draft->draft;
        draft->draft = NULL;
        /* Copying a draft that a child shares waits for the daemon. */
        PyThreadState *thread = taken && td_draft_is_shared(taken) ? PyEval_SaveThread() : NULL;
        td_request_add_draft(c->request, name, taken, (td_dtype)dtype, shape, rank);
        if (thread)
            PyEval_RestoreThread(thread);
        return true;
    }
    Py_buffer buffer;
    if (PyObject_GetBuffer(content, &buffer, PyBUF_SIMPLE) < 0)
        return false;
    const td_data data = {(td_dtype)dtype, rank, shape, buffer.buf, (size_t)buffer.len};
    array_add_data(c->request, name, &data);
    PyBuffer_Release(&buffer);
    return true;
}

static bool add_value(call *c, const parameter *p, PyObject *value) {
    outcome result = add_plain(c, p->name, p->takes, value);
    if (result != UNSUITED)
        return result == ADDED;
    OWNED PyObject *converted = PyObject_CallFunctionObjArgs(p->convert, value, c->connection, c->arguments, NULL);
    if (!converted)
        return false;
    if (PyTuple_Check(converted))
        return add_literal(c, p->name, converted);
    result = add_plain(c, p->name, TAKES_INT | TAKES_INTS | TAKES_TEXT, converted);
    if (result == UNSUITED)
        PyErr_Format(PyExc_SystemError, "the converter of %s returned %R", p->name, converted);
    return result == ADDED;
}

static bool add_values(call *c, const parameter *p, PyObject *values) {
    if (!PyList_Check(values) && !PyTuple_Check(values)) {
        OWNED PyObject *message =
            PyUnicode_FromFormat("%s: expected a list of tensors, got %R", p->name, Py_TYPE(values));
        const char *text = message ? PyUnicode_AsUTF8AndSize(message, NULL) : NULL;
        if (text)
            core_raise_text(TD_INVALID_ARGUMENT, text);
        return false;
    }
    OWNED PyObject *items = PySequence_Tuple(values); /* A list could change while a converter runs. */
    for (Py_ssize_t i = 0; items && i < PyTuple_Size(items); i++)
        if (!add_value(c, p, PyTuple_GetItem(items, i)))
            return false;
    return items != NULL;
}

static bool add_argument(call *c, PyObject *parameters, PyObject *key, PyObject *value) {
    Py_ssize_t length;
    const char *name = PyUnicode_AsUTF8AndSize(key, &length);
    if (!name)
        return false;
    PyObject *row = PyDict_GetItemWithError(parameters, key);
    if (!row) {
        if (PyErr_Occurred())
            return false;
        if (strlen(name) != (size_t)length) {
            core_raise_text(TD_INVALID_ARGUMENT, "an argument's name contains a NUL");
            return false;
        }
        td_request_add_int(c->request, name, 0); /* The daemon explains that there is no such parameter. */
        return true;
    }
    if (value == Py_None)
        return true;
    const parameter p = {name, PyLong_AsLong(PyTuple_GetItem(row, 0)), PyTuple_GetItem(row, 1)};
    return p.takes & TAKES_MANY ? add_values(c, &p, value) : add_value(c, &p, value);
}

/* Returns the signature's outputs, borrowed, or NULL. */
static PyObject *build(call *c, PyObject *signature) {
    PyObject *outputs = PyTuple_GetItem(signature, 2);
    if (!outputs)
        return NULL;
    const char *op = PyBytes_AsString(PyTuple_GetItem(signature, 0));
    PyObject *parameters = PyTuple_GetItem(signature, 1);
    if (!op)
        return NULL;
    td_client *client = connection_client((core_connection *)c->connection);
    if (!client)
        return NULL;
    c->request = td_request_new(client, op);
    PyObject *key, *value;
    for (Py_ssize_t position = 0; c->arguments && PyDict_Next(c->arguments, &position, &key, &value);)
        if (!add_argument(c, parameters, key, value))
            return NULL;
    return outputs;
}

/* How long an output's list is, or -1 for a single handle. A count that cannot be right asks for no handles, and is
 * left for the daemon to refuse. */
static Py_ssize_t list_length(const call *c, PyObject *output) {
    PyObject *counter = PyTuple_GetItem(output, 1);
    if (counter == Py_None)
        return -1;
    PyObject *value = c->arguments ? PyDict_GetItem(c->arguments, counter) : NULL;
    const Py_ssize_t n = value ? PyNumber_AsSsize_t(value, NULL) : 0;
    PyErr_Clear();
    return n < 0 || n > TD_MAX_OUTPUTS ? 0 : n;
}

/* Submits the request and gives it to a Request. */
static PyObject *submit(call *c, td_handle **handles, size_t n_handles) {
    td_status st;
    if (td_request_submit(c->request, handles, n_handles, &st))
        return core_raise_status(&st);
    td_request *request = c->request;
    c->request = NULL;
    return request_new(request, c->limit_ms, n_handles == 0);
}

typedef struct {
    td_handle **handles;
    size_t n_handles, n_taken;
    PyObject *connection, *maker;
} results;

static void free_results(results *r) {
    while (r->handles && r->n_taken < r->n_handles)
        td_release(r->handles[r->n_taken++]);
    PyMem_Free(r->handles);
}

/* `classes` has a class for each td_kind, and under 0 one for a handle whose kind is not known yet. */
static PyObject *class_of(const results *r, PyObject *classes) {
    const td_info *info;
    const bool known = !r->maker && td_handle_info(&info, r->handles[r->n_taken], NULL) == TD_OK;
    return PyTuple_GetItem(classes, known && info->kind < PyTuple_Size(classes) ? info->kind : 0);
}

/* `type` is a class, or classes to choose from. */
static PyObject *take_handle(results *r, PyObject *type) {
    if (r->n_taken == r->n_handles)
        return PyErr_Format(PyExc_RuntimeError, "the number of outputs changed during the call");
    PyTypeObject *chosen = (PyTypeObject *)(PyTuple_Check(type) ? class_of(r, type) : type);
    return handle_new(chosen, r->handles[r->n_taken++], r->connection, r->maker);
}

static PyObject *take_output(results *r, const call *c, PyObject *output) {
    PyObject *type = PyTuple_GetItem(output, 0);
    const Py_ssize_t n = list_length(c, output);
    if (n < 0)
        return take_handle(r, type);
    OWNED PyObject *list = PyList_New(n);
    for (Py_ssize_t i = 0; list && i < n; i++) {
        PyObject *handle = take_handle(r, type);
        if (!handle || PyList_SetItem(list, i, handle) < 0)
            return NULL;
    }
    return Py_XNewRef(list);
}

static PyObject *take_outputs(results *r, const call *c, PyObject *outputs) {
    const Py_ssize_t n = PyTuple_Size(outputs);
    if (n <= 1)
        return n ? take_output(r, c, PyTuple_GetItem(outputs, 0)) : Py_NewRef(Py_None);
    OWNED PyObject *tuple = PyTuple_New(n);
    for (Py_ssize_t i = 0; tuple && i < n; i++) {
        PyObject *output = take_output(r, c, PyTuple_GetItem(outputs, i));
        if (!output || PyTuple_SetItem(tuple, i, output) < 0)
            return NULL;
    }
    return Py_XNewRef(tuple);
}

typedef enum { WAIT_NEVER, WAIT_UNLESS_PIPELINED, WAIT_ALWAYS } wait_mode;

/* Returns a Receipt. The mode says whether the request ends first. */
static PyObject *issue(PyObject *connection, PyObject *signature, PyObject *arguments, int64_t limit_ms,
                       wait_mode mode) {
    __attribute__((cleanup(free_call)))
    call c = {.connection = connection, .arguments = arguments, .limit_ms = limit_ms};
    PyObject *outputs = build(&c, signature);
    if (!outputs)
        return NULL;
    OWNED PyObject *pipeline = mode == WAIT_ALWAYS ? NULL : pipeline_find(connection);
    if (PyErr_Occurred())
        return NULL;
    const bool waits = mode != WAIT_NEVER && !pipeline;
    if (!pipeline)
        td_request_set_independent(c.request);

    __attribute__((cleanup(free_results))) results r = {.connection = connection};
    for (Py_ssize_t i = 0; i < PyTuple_Size(outputs); i++) {
        const Py_ssize_t n = list_length(&c, PyTuple_GetItem(outputs, i));
        r.n_handles += n < 0 ? 1 : (size_t)n;
    }
    if (!(r.handles = PyMem_Calloc(r.n_handles, sizeof *r.handles)))
        return PyErr_NoMemory();
    OWNED PyObject *request = submit(&c, r.handles, r.n_handles);
    if (!request || (pipeline && !pipeline_defer(pipeline, request)))
        return NULL;
    if (waits && !request_wait_for_end((core_request *)request))
        return NULL;
    /* A request that was given up on has outputs that nothing describes. */
    if (waits && !((core_request *)request)->request && !request_await((core_request *)request))
        return NULL;
    r.maker = waits ? NULL : request;
    OWNED PyObject *taken = take_outputs(&r, &c, outputs);
    core_receipt *receipt = taken ? (core_receipt *)PyType_GenericAlloc(receipt_type, 0) : NULL;
    if (!receipt)
        return NULL;
    receipt->request = Py_NewRef(request);
    receipt->outputs = Py_NewRef(taken);
    receipt->given_up = Py_XNewRef(c.given_up);
    receipt->deferred = pipeline != NULL;
    return (PyObject *)receipt;
}

PyObject *call_with_keywords(PyObject *connection, PyObject *args, PyObject *arguments) {
    if (PyTuple_Size(args) != 1)
        return PyErr_Format(PyExc_TypeError, "an op takes keyword arguments only");
    OWNED PyObject *receipt = issue(connection, PyTuple_GetItem(args, 0), arguments, TD_FOREVER, WAIT_UNLESS_PIPELINED);
    return receipt ? receipt_accept((core_receipt *)receipt) : NULL;
}

static PyObject *issue_from(PyObject *connection, PyObject *args, wait_mode mode) {
    /* Parsing a format would take a twentieth of a pipelined write. */
    if (PyTuple_Size(args) == 2 && PyDict_CheckExact(PyTuple_GetItem(args, 1)))
        return issue(connection, PyTuple_GetItem(args, 0), PyTuple_GetItem(args, 1), TD_FOREVER, mode);
    PyObject *signature, *arguments;
    long long limit_ms = TD_FOREVER;
    if (!PyArg_ParseTuple(args, "O!O!|L", &PyTuple_Type, &signature, &PyDict_Type, &arguments, &limit_ms))
        return NULL;
    return issue(connection, signature, arguments, limit_ms, mode);
}

PyObject *call_perform(PyObject *connection, PyObject *args) {
    return issue_from(connection, args, WAIT_UNLESS_PIPELINED);
}
PyObject *call_complete(PyObject *connection, PyObject *args) { return issue_from(connection, args, WAIT_ALWAYS); }
PyObject *call_submit(PyObject *connection, PyObject *args) { return issue_from(connection, args, WAIT_NEVER); }
