/* Learning how an operation has ended, and raising its failure. */
#include "client/python/core/core.h"

bool outcome_take(core_operation *self) {
    td_status st;
    if (!self->has_ended && td_operation_outcome(self->operation, &st) != TD_OK && !(self->failure = core_failure(&st)))
        return false;
    return self->has_ended = true;
}

bool outcome_look(core_operation *self) {
    return self->has_ended || !td_operation_advance_if_due(self->operation) || outcome_take(self);
}

/* Signal handlers have their last turn before anything is acknowledged. */
bool outcome_wait(core_operation *self) {
    while (!self->has_ended) {
        PyThreadState *thread = PyEval_SaveThread();
        (void)td_operation_wait_provisionally(self->operation, NULL);
        PyEval_RestoreThread(thread);
        if (PyErr_Occurred() || PyErr_CheckSignals() < 0)
            return false;
        if (td_operation_advance(self->operation) == TD_OPERATION_HAS_ENDED)
            return outcome_take(self);
    }
    return true;
}

bool outcome_await(core_operation *self) {
    if (!outcome_wait(self))
        return false;
    self->is_raised = self->failure != NULL;
    return !self->failure || core_raise(self->failure);
}
