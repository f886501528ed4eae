/* Requests that may wait, or may consume something. */
#ifndef CLI_REQUEST_H
#define CLI_REQUEST_H

#include "client/cli/cli.h"
#include "client/lib/bindings.h"

/* Adds the flag's number, or true for a switch, if the flag was given. */
void request_add_flag(td_request *r, const char *parameter, const invocation *in, flag f);
/* Takes the request, gives it the timeout unless that is TD_NO_WAIT, and waits for its outcome. What it has consumed
 * still goes back unless td_operation_wait is called. The caller frees *op in any case. */
td_code request_await(td_operation **op, td_request **r, const invocation *in, int64_t timeout_ms, td_handle **outputs,
                      size_t n_outputs, td_status *st);
/* As request_await, for a request that consumes nothing and has at most one output. `number` may be NULL. */
td_code request_run(td_request **r, const invocation *in, int64_t timeout_ms, td_handle **output, uint64_t *number,
                    td_status *st);

static inline void cleanup_request(td_request **r) { td_request_free(*r); }
static inline void cleanup_operation(td_operation **op) { td_operation_free(*op); }

#endif
