#include "client/lib/base/failure.h"

#include <stdlib.h>
#include <string.h>

struct td_failure {
    size_t refs;
    td_code code;
    bool outcome_unknown;
    const char *message;
};

static td_failure no_memory = {.code = TD_RESOURCE_EXHAUSTED, .message = "out of memory for an error message"};
static td_failure unknown = {
    .code = TD_UNAVAILABLE, .outcome_unknown = true, .message = "the outcome of the request is unknown"};

td_failure *td_failure_new(td_code code, const char *message) {
    const size_t size = strlen(message) + 1;
    td_failure *failure = malloc(sizeof *failure + size);
    if (!failure)
        return &no_memory;
    *failure = (td_failure){.refs = 1, .code = code, .message = memcpy(failure + 1, message, size)};
    return failure;
}

td_failure *td_failure_from(const td_status *st) {
    td_failure *failure = td_failure_new(st->code, st->message);
    if (failure == &no_memory)
        return st->outcome_unknown ? &unknown : failure;
    failure->outcome_unknown = st->outcome_unknown;
    return failure;
}

td_failure *td_failure_ref(td_failure *failure) {
    if (failure != &no_memory && failure != &unknown)
        failure->refs++;
    return failure;
}

void td_failure_unref(td_failure *failure) {
    if (failure && failure != &no_memory && failure != &unknown && --failure->refs == 0)
        free(failure);
}

td_code td_failure_report(const td_failure *failure, td_status *st) {
    if (!failure)
        return TD_OK;
    td_status_set(st, failure->code, "%s", failure->message);
    if (st)
        st->outcome_unknown = failure->outcome_unknown;
    return failure->code;
}

td_code td_fail_unknown(td_status *st, td_code code, const char *cause) {
    td_status_set(st, code, "%s: %s", unknown.message, cause);
    st->outcome_unknown = true;
    return code;
}
