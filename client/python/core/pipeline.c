/* Pipeline: the block in which a thread's operations are not waited for, and which keeps their errors.
 *
 * Ctrl-C can stop a Python __exit__ before its first line, which would leave the thread in the block for good. */
#include "client/python/core/core.h"

/* How many operations a pipeline sends between looks at those that have ended. With so few in flight, their memory
 * stays in the cache and on libtensord's free lists. */
enum { TRIM_INTERVAL = 64 };

/* Operations in the order of sending, each a reference. All zeros is none. */
typedef struct {
    core_operation *first, *last;
} operation_list;

struct core_pipeline {
    PyObject ob_base;
    core_connection *connection;
    bool was_entered;
    unsigned long thread;
    core_pipeline *next;   /* Among the connection's. */
    operation_list unseen; /* Those whose outcomes nobody has looked at. */
    operation_list failed;
    size_t n_sent;
};

static void push(operation_list *list, core_operation *operation) {
    *(list->first ? &list->last->next : &list->first) = operation;
    list->last = operation;
    operation->next = NULL;
}

static core_operation *pop(operation_list *list) {
    core_operation *operation = list->first;
    list->first = operation->next;
    return operation;
}

static void clear(operation_list *list) {
    while (list->first)
        Py_DECREF(pop(list));
}

core_pipeline *pipeline_find(PyObject *connection) {
    core_pipeline *self = ((core_connection *)connection)->pipelines;
    for (const unsigned long thread = self ? PyThread_get_thread_ident() : 0; self && self->thread != thread;)
        self = self->next;
    return (core_pipeline *)Py_XNewRef((PyObject *)self);
}

/* Lets go of the oldest operations, as far as they have ended. */
static bool trim(core_pipeline *self) {
    while (self->unseen.first) {
        OWNED PyObject *oldest = Py_NewRef((PyObject *)self->unseen.first);
        core_operation *operation = (core_operation *)oldest;
        if (!outcome_look(operation))
            return false;
        if (!operation->has_ended)
            break;
        if (operation != self->unseen.first) /* Making the failure ran a finalizer that used the pipeline. */
            continue;
        pop(&self->unseen);
        if (operation->failure)
            push(&self->failed, operation);
        else
            Py_DECREF(operation);
    }
    return true;
}

bool pipeline_defer(core_pipeline *self, core_operation *operation) {
    push(&self->unseen, (core_operation *)Py_NewRef((PyObject *)operation));
    if (++self->n_sent % TRIM_INTERVAL != 0)
        return true;
    connection_flush(self->connection);
    return trim(self);
}

static bool wait_for(core_operation *operation) {
    OWNED PyObject *kept = Py_XNewRef((PyObject *)operation);
    return !kept || outcome_wait((core_operation *)kept);
}

/* An op passes its error to the ops that use its outputs, so equal errors stand for one cause. */
static bool raise_first_unraised(const core_pipeline *self) {
    OWNED PyObject *raised = PySet_New(NULL);
    for (const core_operation *each = self->failed.first; raised && each; each = each->next)
        if (each->is_raised && PySet_Add(raised, each->failure) < 0)
            return false;
    for (const core_operation *each = self->failed.first; raised && each; each = each->next)
        if (PySet_Contains(raised, each->failure) != 1)
            return !PyErr_Occurred() && core_raise(each->failure);
    return raised != NULL;
}

static bool finish(core_pipeline *self) {
    /* Once the last has ended, most of the others have too. */
    while (self->unseen.first)
        if (!wait_for(self->unseen.last) || !wait_for(self->unseen.first) || !trim(self))
            return false;
    return !self->failed.first || raise_first_unraised(self);
}

PyObject *pipeline_new(PyObject *connection, PyObject *Py_UNUSED(args)) {
    core_pipeline *self = (core_pipeline *)PyType_GenericAlloc(pipeline_type, 0);
    if (self)
        self->connection = (core_connection *)Py_NewRef(connection);
    return (PyObject *)self;
}

static void pipeline_dealloc(PyObject *object) {
    core_pipeline *self = (core_pipeline *)object;
    clear(&self->unseen);
    clear(&self->failed);
    Py_DECREF(self->connection);
    core_free(object);
}

static PyObject *method_enter(PyObject *object, PyObject *Py_UNUSED(args)) {
    core_pipeline *self = (core_pipeline *)object;
    if (self->was_entered)
        return core_raise_text(TD_FAILED_PRECONDITION, "each block needs a pipeline() of its own");
    self->was_entered = true;
    self->thread = PyThread_get_thread_ident();
    self->next = self->connection->pipelines;
    self->connection->pipelines = (core_pipeline *)Py_NewRef(object);
    Py_RETURN_NONE;
}

/* A forked child has left already. */
static void leave(core_pipeline *self) {
    core_pipeline **link = &self->connection->pipelines;
    while (*link && *link != self)
        link = &(*link)->next;
    if (*link) {
        *link = self->next;
        Py_DECREF(self);
    }
}

PyObject *pipeline_leave_all(PyObject *connection, PyObject *Py_UNUSED(args)) {
    for (const core_connection *owner = (core_connection *)connection; owner->pipelines;)
        leave(owner->pipelines);
    Py_RETURN_NONE;
}

static PyObject *method_exit(PyObject *object, PyObject *args) {
    core_pipeline *self = (core_pipeline *)object;
    PyObject *type, *error, *traceback;
    if (!PyArg_ParseTuple(args, "OOO", &type, &error, &traceback))
        return NULL;
    leave(self);
    const bool ok = type != Py_None || finish(self);
    /* Any that are left were cut short by an exception, and nobody will wait for them. */
    for (const core_operation *each = self->unseen.first; each; each = each->next)
        td_operation_cancel(each->operation);
    connection_flush(self->connection);
    return ok ? Py_NewRef(Py_None) : NULL;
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
