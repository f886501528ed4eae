#include "client/cli/request.h"

#include "client/cli/variable.h"

void request_add_flag(td_request *r, const char *parameter, const invocation *in, flag f) {
    if (in->flags[f])
        td_request_add_int(r, parameter, flag_rows[f].kind == VALUE_NONE ? true : in->numbers[f]);
}

td_code request_await(td_operation **op, td_request **r, const invocation *in, int64_t timeout_ms, td_handle **outputs,
                      size_t n_outputs, td_status *st) {
    if (timeout_ms != TD_NO_WAIT)
        td_request_add_int(*r, "timeout_ms", timeout_ms);
    *op = td_operation_new(*r, n_outputs, TD_NO_WAIT);
    *r = NULL;
    TD_TRY(td_operation_wait_provisionally(*op, st));
    td_operation_take_outputs(outputs, *op);
    variables_settle(in->variables, true);
    return TD_OK;
}

td_code request_run(td_request **r, const invocation *in, int64_t timeout_ms, td_handle **output, uint64_t *number,
                    td_status *st) {
    __attribute__((cleanup(cleanup_operation))) td_operation *op = NULL;
    TD_TRY(request_await(&op, r, in, timeout_ms, output, output != NULL, st));
    if (number)
        *number = td_operation_number(op);
    return td_operation_wait(op, st);
}
