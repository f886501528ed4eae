/* Requests that the user builds, submits and waits for. state/arguments.c adds the arguments that need no lock. */
#include "client/lib/api/api.h"
#include "client/lib/base/copy.h"
#include "proto/text.h"

td_request *td_request_new(td_client *client, const char *op) {
    TD_LOCK(client);
    return td_request_make(client, op);
}

static void add_handle(td_request *r, const char *name, td_handle *handle, bool moves) {
    if (!r)
        return;
    TD_LOCK(r->client);
    td_request_hold_handle(r, name, handle, moves);
}

void td_request_add_handle(td_request *r, const char *name, td_handle *handle) { add_handle(r, name, handle, false); }
void td_request_add_move(td_request *r, const char *name, td_handle *handle) { add_handle(r, name, handle, true); }

td_code td_request_submit(td_request *r, td_handle **outputs, size_t n_outputs, td_status *st) {
    if (!r)
        return td_fail_memory(st, "a request");
    TD_LOCK(r->client);
    TD_TRY(td_session_submit(r, n_outputs, st));
    for (size_t i = 0; i < n_outputs; i++)
        outputs[i] = r->handles[i];
    return TD_OK;
}

bool td_request_wait(td_request *r, int64_t timeout_ms) {
    if (!r)
        return true;
    TD_LOCK(r->client);
    if (timeout_ms != TD_NO_WAIT && !td_request_has_ended(r))
        td_pump_wait(r->client, td_request_has_ended, r, td_deadline(timeout_ms, 0));
    r->is_seen |= td_request_has_ended(r);
    return td_request_has_ended(r);
}

static bool is_acknowledged(const void *request) { return !td_request_is_acknowledging(request); }

td_code td_request_result(td_request *r, td_status *st) {
    if (!r)
        return td_fail_memory(st, "a request");
    TD_LOCK(r->client);
    if (r->state == TD_REQUEST_BUILDING)
        return td_fail(st, TD_FAILED_PRECONDITION, "the request has not been submitted");
    /* A restart before the acknowledgement has gone may begin the request again. */
    while (td_pump_wait(r->client, td_request_has_ended, r, TD_NEVER) && r->is_provisional) {
        td_request_acknowledge(r);
        td_pump_wait(r->client, is_acknowledged, r, TD_NEVER);
        if (r->is_provisional && r->is_acknowledged)
            td_request_settle(r, NULL);
    }
    return td_failure_report(r->failure, st);
}

uint64_t td_request_number(const td_request *r) { return r->number; }

void td_request_cancel(td_request *r) {
    if (!r)
        return;
    TD_LOCK(r->client);
    td_request_stop(r, false);
}

void td_request_free(td_request *r) {
    if (!r)
        return;
    TD_LOCK(r->client);
    r->is_flushed_on_close = r->state == TD_REQUEST_PENDING && r->n_outputs == 0 && !r->is_cancelled;
    r->client->requests.n_flushed_on_close += r->is_flushed_on_close;
    td_request_abandon(r);
}

/* ---- Tensors as arguments ---- */

static const char *find_fault(const td_request *r, const td_draft *draft) {
    if (!draft || draft->client != r->client)
        return draft ? "a draft of another client" : "a NULL draft";
    const td_handle *allocated = draft->extent.handle;
    return allocated && td_handle_is_inherited(allocated) ? "a draft of the process that forked this one" : NULL;
}

/* Takes the draft, which no forked child writes. */
static void give_draft(td_request *r, const char *name, td_draft *draft, const td_data *data) {
    const char *fault = r ? find_fault(r, draft) : NULL;
    if (fault) {
        td_status st;
        td_status_set(&st, TD_INVALID_ARGUMENT, "argument '%s' is %s", TD_QUOTED(name), fault);
        td_request_spoil(r, &st);
    }
    td_argument *a = td_request_add_literal(r, name, data);
    if (r && a && draft && draft->extent.handle) {
        TD_LOCK(r->client);
        td_argument_bind_draft(r, a, draft);
    } else {
        td_draft_abort(draft);
    }
}

void td_request_add_data(td_request *r, const char *name, const td_data *data) {
    td_draft *draft;
    td_status st;
    if (!td_request_is_building(r) || td_request_fits_inline(r, data->size_bytes)) {
        td_request_add_inline(r, name, data);
    } else if (td_draft_new(&draft, r->client, data->size_bytes, &st) == TD_OK) {
        td_copy(td_draft_bytes(draft), data->bytes, data->size_bytes);
        give_draft(r, name, draft, data);
    } else {
        td_request_spoil(r, &st);
    }
}

void td_request_add_draft(td_request *r, const char *name, td_draft *draft, td_dtype dtype, const int64_t *shape,
                          size_t rank) {
    if (td_request_is_building(r) && draft && draft->client == r->client && td_draft_is_shared(draft)) {
        td_request_add_data(r, name, &(td_data){dtype, rank, shape, td_draft_bytes(draft), draft->size_bytes});
        td_draft_abort(draft);
    } else {
        give_draft(r, name, draft, &(td_data){.dtype = dtype, .rank = rank, .shape = shape});
    }
}
