/* Request: a submitted request, and the wait for its outcome, which a signal handler can interrupt. */
#include "client/python/core/core.h"

#include "client/lib/base/deadline.h"

#include <poll.h>
#include <pthread.h>

enum { SLICE_MS = 50 }; /* The longest that Ctrl-C goes unnoticed. */

/* A fork leaves behind the threads that were waiting. */
static unsigned this_process = 1;

static void count_fork(void) { this_process++; }
static bool is_busy(const core_request *self) { return self->waited_in == this_process; }

bool request_watch_forks(void) { return pthread_atfork(NULL, NULL, count_fork) == 0 || PyErr_NoMemory(); }

PyObject *request_new(td_request *request, int64_t limit_ms, bool writes) {
    core_request *self = (core_request *)PyType_GenericAlloc(request_type, 0);
    if (!self) {
        td_request_cancel(request);
        td_request_free(request);
        return NULL;
    }
    self->request = request;
    self->writes = writes;
    self->limit_ms = limit_ms < 0 ? TD_FOREVER : limit_ms;
    const int64_t left_ms = td_left_ms(td_thread_deadline);
    if (left_ms != TD_FOREVER && (self->limit_ms == TD_FOREVER || left_ms < self->limit_ms))
        self->limit_ms = left_ms;
    return (PyObject *)self;
}

PyObject *request_limit_thread(PyObject *Py_UNUSED(module), PyObject *timeout) {
    const int64_t timeout_ms = PyLong_AsLongLong(timeout);
    if (PyErr_Occurred())
        return NULL;
    td_thread_deadline = td_deadline(timeout_ms, 0);
    Py_RETURN_NONE;
}

/* Nobody has seen what the request consumed, so that goes back. */
static void drop(core_request *self) {
    td_request_cancel(self->request);
    td_request_free(self->request);
    self->request = NULL;
}

static void request_dealloc(PyObject *object) {
    core_request *self = (core_request *)object;
    drop(self);
    Py_XDECREF(self->failure);
    core_free(object);
}

void request_cancel(core_request *self) {
    self->cancel_wanted = is_busy(self);
    if (self->request && !is_busy(self))
        td_request_cancel(self->request);
}

/* Takes the outcome of a request that has ended. */
static bool collect(core_request *self) {
    td_status st;
    const td_code code = td_request_result(self->request, &st);
    if (code != TD_OK && !(self->failure = core_failure(code, st.message, st.outcome_unknown)))
        return false;
    self->number = code == TD_OK ? td_request_number(self->request) : 0;
    td_request_free(self->request);
    self->request = NULL;
    return true;
}

/* Gives a request an outcome if the daemon is long overdue with one. The first call starts the clock. */
static bool watch_deadline(core_request *self) {
    if (self->limit_ms == TD_FOREVER)
        return true;
    if (!self->deadline)
        self->deadline = td_deadline(self->limit_ms, TD_GRACE_MS);
    if (td_now() < self->deadline)
        return true;
    /* One that was held back for a daemon that is restarting ends at once, unsent. */
    td_request_cancel(self->request);
    const bool unsent =
        td_request_wait(self->request, TD_NO_WAIT) && td_request_result(self->request, NULL) == TD_CANCELLED;
    const bool unknown = self->writes && !unsent;
    const char *message = unknown ? "the outcome of the request is unknown: the daemon did not answer in time"
                                  : "the daemon did not answer in time";
    if (!(self->failure = core_failure(TD_DEADLINE_EXCEEDED, message, unknown)))
        return false;
    drop(self);
    return true;
}

/* A td_request belongs to one thread at a time, so a second thread that needs the outcome only naps. */
static bool wait_a_slice(core_request *self) {
    td_request *request = is_busy(self) ? NULL : self->request;
    self->waited_in = this_process;
    PyThreadState *thread = PyEval_SaveThread();
    bool ended = false;
    if (request)
        ended = td_request_wait(request, SLICE_MS);
    else
        poll(NULL, 0, 1);
    PyEval_RestoreThread(thread);
    if (!request)
        return false;
    self->waited_in = 0;
    if (!self->cancel_wanted)
        return ended;
    request_cancel(self);
    return false;
}

static bool has_ended(const core_request *self) {
    return !self->request || (!is_busy(self) && td_request_wait(self->request, TD_NO_WAIT));
}

bool request_wait_for_end(core_request *self) {
    while (!has_ended(self)) {
        const bool ended = wait_a_slice(self);
        if (!ended && !is_busy(self) && !watch_deadline(self))
            return false;
        /* A handler is Python code, during which another thread may take the request over. */
        if (PyErr_CheckSignals() < 0)
            return false;
    }
    return true;
}

static bool wait_for_outcome(core_request *self) {
    return request_wait_for_end(self) && (!self->request || collect(self));
}

bool request_await(core_request *self) {
    if (!wait_for_outcome(self))
        return false;
    if (!self->failure)
        return true;
    self->raised = true;
    core_raise(self->failure);
    return false;
}

static PyObject *method_wait(PyObject *self, PyObject *Py_UNUSED(args)) {
    return wait_for_outcome((core_request *)self) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *method_poll(PyObject *object, PyObject *Py_UNUSED(args)) {
    core_request *self = (core_request *)object;
    if (self->request && !is_busy(self) && td_request_wait(self->request, 0) && !collect(self))
        return NULL;
    return PyBool_FromLong(!self->request);
}

static PyObject *method_has_ended(PyObject *object, PyObject *Py_UNUSED(args)) {
    core_request *self = (core_request *)object;
    if (has_ended(self))
        Py_RETURN_TRUE;
    return is_busy(self) || watch_deadline(self) ? PyBool_FromLong(!self->request) : NULL;
}

static PyObject *method_cancel(PyObject *self, PyObject *Py_UNUSED(args)) {
    request_cancel((core_request *)self);
    Py_RETURN_NONE;
}

static PyObject *get_failure(PyObject *object, void *Py_UNUSED(closure)) {
    const core_request *self = (core_request *)object;
    return Py_NewRef(self->failure ? self->failure : Py_None);
}

static PyObject *get_raised(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(((core_request *)self)->raised);
}

/* A later request may have the same, once this one's outcome is known. */
static PyObject *get_key(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromSize_t((uintptr_t)((core_request *)self)->request);
}

static PyMethodDef methods[] = {
    {"wait", method_wait, METH_NOARGS, NULL},
    {"poll", method_poll, METH_NOARGS, NULL},
    {"has_ended", method_has_ended, METH_NOARGS, NULL},
    {"cancel", method_cancel, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "failure", .get = get_failure},
    {.name = "raised", .get = get_raised},
    {.name = "key", .get = get_key},
    {0},
};

PyType_Spec request_spec = {
    .name = "tensord._core.Request",
    .basicsize = sizeof(core_request),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots =
        (PyType_Slot[]){{Py_tp_dealloc, request_dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}},
};
