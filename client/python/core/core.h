/* tensord._core: libtensord as Python objects. _core.pyi describes what Python sees.
 *
 * The GIL guards every field here. Whoever lets go of it while using a td_client or a td_handle pins the owner first,
 * so that another thread's close() or release() frees nothing that is in use. */
#ifndef CLIENT_PYTHON_CORE_H
#define CLIENT_PYTHON_CORE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "client/lib/tensord.h"

#include <string.h>

/* Declares a reference that is dropped at the end of its scope. */
#define OWNED __attribute__((cleanup(core_drop)))
static inline void core_drop(PyObject **object) { Py_XDECREF(*object); }

typedef struct {
    PyObject ob_base;
    td_client *client; /* NULL once closed and unpinned. */
    size_t n_pins;
    bool closed;
    PyObject *pipelines; /* By thread id: the list of requests that its innermost pipeline has sent. */
} core_connection;

typedef struct {
    PyObject ob_base;
    td_request *request; /* NULL once the outcome is known. */
    PyObject *failure;   /* From core_failure, or NULL. */
    uint64_t number;
    int64_t limit_ms;   /* How long the daemon may take once the wait has begun, or TD_FOREVER. */
    int64_t deadline;   /* From td_deadline; 0 until then. */
    unsigned waited_in; /* The process, counted in forks, in which a thread is waiting on it without the GIL. */
    bool writes;        /* It has no outputs, so it is run for what it changes. */
    bool cancel_wanted;
    bool raised;
} core_request;

typedef struct {
    PyObject ob_base;
    PyObject *request, *outputs;
    PyObject *given_up; /* Handles of another connection that were moved, or NULL. */
    bool deferred;      /* A pipeline looks after the request. */
} core_receipt;

typedef struct {
    PyObject ob_base;
    td_handle *handle; /* NULL once released and unpinned. */
    size_t n_pins;
    bool released;
    PyObject *connection;
    PyObject *maker; /* The pipelined request that makes it, until that is known to have succeeded. */
} core_handle;

typedef struct {
    PyObject ob_base;
    PyObject *handle;
} core_moved;

typedef struct {
    PyObject ob_base;
    td_draft *draft; /* NULL once a request has taken it. */
    size_t size_bytes;
} core_draft;

extern PyType_Spec connection_spec, request_spec, receipt_spec, pipeline_spec, handle_spec, moved_spec, view_spec,
    draft_spec, foreign_spec, cuda_view_spec;
extern PyTypeObject *connection_type, *request_type, *receipt_type, *pipeline_type, *handle_type, *moved_type,
    *view_type, *draft_type, *foreign_type, *cuda_view_type;

/* module.c. A failure is the arguments of tensord.Error, which the next three raise. They return NULL. */
PyObject *core_failure(td_code code, const char *message, bool outcome_unknown);
PyObject *core_raise(PyObject *failure);
PyObject *core_raise_text(td_code code, const char *message);
PyObject *core_raise_status(const td_status *st);
PyObject *core_text(const char *text);
PyObject *core_shape(const int64_t *shape, size_t rank);
/* The last step of every tp_dealloc. */
void core_free(PyObject *object);

/* connection.c. Returns NULL, with an exception, if the connection is closed. */
td_client *connection_client(core_connection *self);
void connection_unpin(core_connection *self);
void connection_flush(core_connection *self);

/* call.c: Connection's call, perform, complete and submit. */
PyObject *call_with_keywords(PyObject *connection, PyObject *args, PyObject *arguments);
PyObject *call_perform(PyObject *connection, PyObject *args);
PyObject *call_complete(PyObject *connection, PyObject *args);
PyObject *call_submit(PyObject *connection, PyObject *args);

/* array.c */
bool array_init(PyObject *module);
/* Adds a contiguous NumPy array of a plain dtype, if that needs no wait for the daemon. Never raises. */
bool array_add(td_request *request, const char *name, PyObject *connection, PyObject *value);
/* td_request_add_data, without the GIL unless the data is small. */
void array_add_data(td_request *request, const char *name, const td_data *data);

/* request.c. request_new takes the request, even if it fails. */
bool request_watch_forks(void);
PyObject *request_new(td_request *request, int64_t limit_ms, bool writes);
/* Sets td_thread_deadline from a timeout_ms. */
PyObject *request_limit_thread(PyObject *module, PyObject *timeout);
/* Waits for the end, but leaves a consuming reply unacknowledged. Returns false if a signal handler raised. */
bool request_wait_for_end(core_request *self);
/* Waits for the outcome. Returns false, with an exception, on a failure or if a signal handler raised one. */
bool request_await(core_request *self);
void request_cancel(core_request *self);

/* pipeline.c. `requests` is a list with the methods trim and finish. */
PyObject *pipeline_new(PyObject *connection, PyObject *requests);
/* The requests of this thread's innermost pipeline, or NULL. */
PyObject *pipeline_find(PyObject *connection);
bool pipeline_defer(PyObject *requests, PyObject *request);

/* receipt.c */
PyObject *receipt_accept(core_receipt *self);

/* handle.c. handle_new takes the handle, even if it fails; `maker` may be NULL. */
PyObject *handle_new(PyTypeObject *type, td_handle *handle, PyObject *connection, PyObject *maker);
/* Returns NULL, with an exception, if the handle has been released. */
td_handle *handle_get(core_handle *self);
void handle_release(core_handle *self);

/* A blocking call on a handle whose request has ended, made without the GIL. */
typedef struct {
    core_handle *owner;
    td_handle *handle;
    PyThreadState *thread;
    td_status st;
} handle_call;

bool handle_begin(handle_call *b, PyObject *self);
/* Returns false, with an exception, unless the code is TD_OK. */
bool handle_end(handle_call *b, td_code code);

/* memory.c. Each takes its first argument, even if it fails. */
PyObject *view_new(td_view *view, bool writable);
PyObject *draft_new(td_draft *draft, size_t size_bytes);

/* cuda.c: the module's functions of these names. */
PyObject *cuda_ordinal(PyObject *module, PyObject *args);
PyObject *cuda_view(PyObject *module, PyObject *args);
PyObject *cuda_put(PyObject *module, PyObject *args);

/* files.c: the module's load and save. */
PyObject *files_load(PyObject *module, PyObject *args);
PyObject *files_save(PyObject *module, PyObject *args);

/* dlpack.c: the module's to_dlpack and from_dlpack. */
PyObject *dlpack_export(PyObject *module, PyObject *args);
PyObject *dlpack_import(PyObject *module, PyObject *capsule);

#endif
