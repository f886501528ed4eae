#include "client/cli/request.h"

#include "client/cli/print/terminal.h"
#include "client/cli/variable.h"
#include "client/lib/base/deadline.h"

/* The library's waits go on through a signal, so the shell takes them in slices. */
enum { SLICE_MS = 50 };

int64_t now_ms(void) { return td_now() / 1000000; }

void request_add_flag(td_request *r, const char *parameter, const invocation *in, flag f) {
    if (in->flags[f])
        td_request_add_int(r, parameter, flag_rows[f].kind == VALUE_NONE ? true : in->numbers[f]);
}

static td_code fail_silent(const invocation *in, bool writes, td_status *st) {
    td_status_set(st, TD_DEADLINE_EXCEEDED, "%sthe daemon at %s did not answer in time",
                  writes ? "the outcome of the request is unknown: " : "", TD_QUOTED(td_client_address(in->client)));
    st->outcome_unknown = writes;
    return TD_DEADLINE_EXCEEDED;
}

/* The daemon times the wait. The deadline here is for one that is stopped. */
static td_code await_end(td_request *r, const invocation *in, int64_t timeout_ms, bool writes, td_status *st) {
    const int64_t deadline = timeout_ms < 0 ? TD_NEVER : td_deadline(timeout_ms, TD_GRACE_MS);
    bool cancelled = false;
    while (!td_request_wait(r, in->variables ? SLICE_MS : timeout_ms < 0 ? TD_FOREVER : TD_GRACE_MS)) {
        if (td_now() >= deadline)
            return fail_silent(in, writes, st);
        if (interrupt_is_pending() && !cancelled) {
            td_request_cancel(r);
            cancelled = true;
        }
    }
    return TD_OK;
}

td_code request_await(td_request *r, const invocation *in, int64_t timeout_ms, td_handle **outputs, size_t n_outputs,
                      td_status *st) {
    if (timeout_ms != TD_NO_WAIT)
        td_request_add_int(r, "timeout_ms", timeout_ms);
    TD_TRY(td_request_submit(r, outputs, n_outputs, st));
    TD_TRY(await_end(r, in, timeout_ms, n_outputs == 0, st));
    const td_info *info;
    TD_TRY(n_outputs ? td_handle_info(&info, outputs[0], st) : td_request_result(r, st));
    variables_settle(in->variables, true);
    return TD_OK;
}

void cleanup_request(td_request **r) {
    if (*r)
        td_request_cancel(*r);
    td_request_free(*r);
}
