/* An operation's stages, trying again after a restart, and giving up. */
#include "client/lib/operations/operation.h"

#include "client/lib/base/deadline.h"

enum {
    RETRACTION_MS = 500,  /* How long the daemon has to answer the retraction of a write that is cancelled. */
    LAST_CHANCE_MS = 250, /* A write that is overdue is retracted this long before it would be given up. */
};

td_operation *td_operation_make(td_client *c, td_request *first, size_t n_outputs, int64_t room_ms) {
    td_operation *op = td_free_list_take(&c->free_operations, sizeof *op);
    if (!op) {
        td_request_abandon(first);
        return NULL;
    }
    *op = (td_operation){.client = c, .first = first, .n_outputs = n_outputs, .room_ms = room_ms, .owns_outputs = true};
    td_arena_init(&op->shapes, NULL, 0, SIZE_MAX);
    c->refs++;
    return op;
}

static bool is_submitted(const td_request *r) { return r && r->state != TD_REQUEST_BUILDING; }

static void stop_requests(td_operation *op) {
    td_request *const requests[] = {op->helper, op->second, op->first};
    for (size_t i = 0; i < sizeof requests / sizeof *requests; i++)
        if (is_submitted(requests[i]))
            td_request_stop(requests[i], false);
}

static void drop_request(td_request *r, bool with_outputs) {
    if (!r)
        return;
    r->operation = NULL;
    if (with_outputs)
        td_request_release_outputs(r);
    td_request_abandon(r);
}

void td_operation_destroy(td_operation *op) {
    stop_requests(op);
    drop_request(op->helper, true);
    drop_request(op->second, true);
    drop_request(op->first, op->owns_outputs);
    for (size_t i = 0; i < td_operation_n_inputs(op); i++) {
        td_draft_free(td_operation_inputs(op)[i].draft);
        td_handle_unref(td_operation_inputs(op)[i].source.tensor);
    }
    td_stream_deinit(&op->inputs);
    td_stream_deinit(&op->metadata);
    td_arena_deinit(&op->shapes);
    td_failure_unref(op->failure);
    op->client->refs--;
    td_free_list_give(&op->client->free_operations, op);
}

/* ---- Stages. Each is entered once the request before it has ended, or in a pipeline, has been queued ---- */

static td_code submit(td_operation *op, td_request *r, size_t n_outputs, td_status *st) {
    op->allowed_ms = td_left_ms(op->deadline);
    op->overdue_from = 0;
    op->awaited = r;
    r->operation = op;
    r->is_independent = !op->keeps_order;
    /* A write must not start once its caller has given up on it, even if the retraction is far behind it. */
    if (op->allowed_ms != TD_FOREVER && !op->is_pipelined && !(r->op_flags & OP_REPEATABLE))
        r->expiry_ms = td_wall_clock_ms() + (uint64_t)op->allowed_ms + TD_GRACE_MS - 1;
    td_request_set_timeout(r, op->allowed_ms);
    return td_session_submit(r, n_outputs, st);
}

static td_code begin(td_operation *op, td_status *st) {
    td_request *last = op->second ? op->second : op->first;
    if (last) {
        if (is_submitted(op->first))
            return td_fail(st, TD_FAILED_PRECONDITION, "the request has already been submitted");
        TD_TRY(td_failure_report(op->first->failure ? op->first->failure : last->failure, st));
        /* The caller still has the original of what the operation uploads, but not of what it has moved. */
        op->may_retry = (op->inputs.end || op->second || op->is_bundle) && !op->first->arguments->n_moves;
        op->may_retry &= !op->is_pipelined;
        for (const td_argument *a = last->arguments->first; a && last->arguments->n_moves; a = a->next)
            op->moves_handles |= a->moves && !a->draft;
        last->keeps_arguments = op->may_retry;
        op->first->keeps_arguments = op->may_retry && !op->is_bundle; /* A bundle's frames are made afresh. */
    }
    const int64_t own_ms = last && last->arguments->has_timeout ? last->arguments->timeout_ms : TD_FOREVER;
    op->deadline = td_deadline(op->room_ms != TD_NO_WAIT ? op->room_ms : own_ms, 0);
    op->n_connections = op->client->session.n_connections;
    op->stage = op->inputs.end ? TD_STAGE_RESERVING : TD_STAGE_SENDING;
    return op->is_bundle ? td_bundle_check(op, st) : TD_OK;
}

static td_code reserve(td_operation *op, td_status *st) {
    op->awaited = NULL;
    TD_TRY(td_upload_reserve(op, st));
    if (op->helper)
        return submit(op, op->helper, !td_operation_inputs(op)[op->n_reserved].draft, st);
    op->stage = TD_STAGE_SENDING;
    for (size_t i = 0; i < td_operation_n_inputs(op); i++)
        if (td_operation_inputs(op)[i].draft)
            op->stage = TD_STAGE_COPYING;
    return TD_OK;
}

/* Replaces the first request with a new MakeBundle, which extends the bundle so far if `extends`. */
static td_code renew_bundle(td_operation *op, bool extends, td_status *st) {
    td_request *next = td_request_make(op->client, "MakeBundle");
    if (!next)
        return td_fail_memory(st, "a request");
    if (extends)
        td_request_hold_handle(next, "base", op->first->handles[0], true);
    else
        op->sent = (td_bundle_cursor){0};
    drop_request(op->first, true);
    op->first = next;
    op->awaited = NULL;
    return TD_OK;
}

static td_code send_first(td_operation *op, td_status *st) {
    if (!op->first) {
        op->stage = TD_STAGE_ENDED;
        return TD_OK;
    }
    if (is_submitted(op->first))
        TD_TRY(renew_bundle(op, true, st));
    for (size_t i = 0; i < td_operation_n_inputs(op) && !op->is_bundle; i++) {
        td_input *in = td_operation_inputs(op) + i;
        td_argument_bind_draft(op->first, in->argument, in->draft);
        in->draft = NULL;
    }
    if (!op->is_bundle || !td_bundle_fill_frame(op, op->first))
        op->stage = op->second ? TD_STAGE_FOLLOWING : TD_STAGE_FINISHING;
    return submit(op, op->first, op->n_outputs, st);
}

static td_code send_second(td_operation *op, td_status *st) {
    if (op->may_retry) /* The second request may wait for long, and the drafts are spent. */
        td_upload_drop(op);
    op->n_tries = 0; /* Making the value is not what ends the daemon. */
    op->stage = TD_STAGE_FINISHING;
    td_argument_bind_handle(op->second, op->value, op->first->handles[0]);
    return submit(op, op->second, 0, st);
}

static bool is_unacknowledged(const td_request *r) {
    return td_request_has_ended(r) && r->is_provisional && !r->is_acknowledged && !r->failure;
}

/* If the daemon restarts before it has the acknowledgement, the request is pending again. */
static void finish(td_operation *op) {
    td_request *r = op->second ? op->second : op->first;
    if (is_unacknowledged(r)) {
        td_request_acknowledge(r);
        td_pump_send(op->client);
        return;
    }
    if (r->is_provisional)
        td_request_settle(r, NULL);
    op->stage = TD_STAGE_ENDED;
}

static td_code enter_stage(td_operation *op, td_status *st) {
    const td_request *r = op->awaited;
    if (r && r != op->helper && r->failure && td_request_has_ended(r)) {
        const td_code code = td_failure_report(r->failure, st);
        const bool is_overdue = code == TD_CANCELLED && op->is_retracted && !op->is_cancelled;
        return is_overdue ? td_fail_silent(op->client, TD_DEADLINE_EXCEEDED, st) : code;
    }
    switch (op->stage) {
    case TD_STAGE_NEW:
        return begin(op, st);
    case TD_STAGE_RESERVING:
        return reserve(op, st);
    case TD_STAGE_SENDING:
        return send_first(op, st);
    case TD_STAGE_FOLLOWING:
        return send_second(op, st);
    case TD_STAGE_FINISHING:
        finish(op);
        break;
    case TD_STAGE_COPYING:
    case TD_STAGE_ENDED:
        break;
    }
    return TD_OK;
}

/* ---- Failing ---- */

/* A restart takes with it whatever has no name yet. */
static bool retry(td_operation *op, td_code code) {
    const uint64_t n_connections = op->client->session.n_connections;
    if (code != TD_DATA_LOSS || !op->may_retry || op->is_retracted || op->n_connections == n_connections)
        return false;
    if (op->helper || ++op->n_tries == TD_MAX_CRASHES)
        return false;
    td_upload_drop(op);
    if (is_submitted(op->second)) {
        td_argument_unbind(op->second, op->value);
        td_request_reset(op->second);
    }
    if (op->is_bundle && renew_bundle(op, false, NULL) != TD_OK)
        return false;
    if (is_submitted(op->first))
        td_request_reset(op->first);
    op->awaited = NULL;
    op->n_connections = n_connections;
    op->stage = TD_STAGE_RESERVING;
    return true;
}

static void end(td_operation *op, const td_status *why) {
    op->stage = TD_STAGE_ENDED;
    if (!op->failure)
        op->failure = td_failure_from(why);
    stop_requests(op);
    td_client_notify(op->client);
}

/* Whether the daemon may have made, or may yet make, a change that cannot be taken back. */
static bool is_writing(const td_operation *op) {
    const td_request *r = op->awaited;
    if (!r || r == op->helper || r->is_held)
        return false;
    /* Opening a container can be repeated, but the name that it creates stays. */
    return !(r->op_flags & OP_REPEATABLE) || r->op_flags & OP_OPENS || op->moves_handles;
}

/* The daemon answers with the write's outcome, or says that the write is under way. */
static void retract(td_operation *op, int64_t answer_ms) {
    op->is_retracted = true;
    op->awaited->is_under_way = false;
    op->overdue_from = td_deadline(answer_ms, 0);
    td_request_stop(op->awaited, true);
}

/* A cancelled write counts as not having happened only if the daemon will see the retraction before it starts the
 * write. */
static void give_up(td_operation *op) {
    const td_outbox *outbox = td_client_outbox(op->client);
    const bool is_in_sight =
        td_stream_length(&outbox->frames) == 0 && outbox->sent_bytes - op->awaited->position <= TD_PREVIEW_BYTES / 2;
    const td_code code = !op->is_cancelled ? TD_DEADLINE_EXCEEDED : is_in_sight ? TD_CANCELLED : TD_UNAVAILABLE;
    td_status why;
    (void)td_fail_silent(op->client, code, &why);
    if (is_writing(op))
        td_fail_unknown(&why, code, why.message);
    end(op, &why);
}

/* A long write is waited for as long as the daemon goes on saying that it is under way. */
static void chase(td_operation *op) {
    if (is_writing(op) && !op->is_retracted)
        retract(op, LAST_CHANCE_MS);
    else if (is_writing(op) && op->awaited->is_under_way && !op->is_interrupted)
        retract(op, RETRACTION_MS);
    else
        give_up(op);
}

void td_operation_stop(td_operation *op) {
    td_request *r = op->awaited;
    if (op->stage == TD_STAGE_ENDED || op->is_cancelled)
        return;
    if (r && r->is_provisional && r->is_acknowledged) {
        finish(op);
    } else if (op->is_detached) {
        stop_requests(op);
    } else if (is_writing(op)) {
        op->is_cancelled = true;
        retract(op, RETRACTION_MS);
    } else {
        end(op, &(td_status){.code = TD_CANCELLED, .message = "the request was cancelled"});
    }
}

/* ---- Stepping ---- */

bool td_operation_can_step(const void *operation) {
    const td_operation *op = operation;
    const td_request *r = op->awaited;
    if (!r || op->stage == TD_STAGE_ENDED || (op->is_pipelined && r != op->helper && op->stage != TD_STAGE_FINISHING))
        return true;
    return td_request_has_ended(r) && !td_request_is_acknowledging(r);
}

/* The daemon times every wait, so this clock is only for a daemon that is stopped. It starts when somebody waits, since
 * a pipelined request may have lain in the outbox. */
static bool is_overdue(td_operation *op) {
    if (!op->overdue_from)
        op->overdue_from = td_deadline(op->allowed_ms, TD_GRACE_MS - (is_writing(op) ? LAST_CHANCE_MS : 0));
    else if (op->overdue_from != TD_NEVER && !op->awaited->is_acknowledged)
        return td_now() >= op->overdue_from;
    return false;
}

td_progress td_operation_step(td_operation *op, bool acknowledges) {
    if (op->failure)
        op->stage = TD_STAGE_ENDED;
    while (op->stage != TD_STAGE_ENDED && op->stage != TD_STAGE_COPYING) {
        if (op->is_pipelined && !op->is_detached && op->stage == TD_STAGE_FINISHING) {
            op->is_detached = true;
            return TD_OPERATION_WAITS;
        }
        if (!acknowledges && op->stage == TD_STAGE_FINISHING && is_unacknowledged(op->awaited))
            return TD_OPERATION_HAS_ENDED;
        td_status st;
        if (td_operation_can_step(op)) {
            if (enter_stage(op, &st) != TD_OK && !retry(op, st.code))
                end(op, &st);
        } else if (is_overdue(op)) {
            td_pump_receive(op->client); /* The owner may have been away for long. */
            if (!td_operation_can_step(op))
                chase(op);
        } else {
            return TD_OPERATION_WAITS;
        }
    }
    return op->stage == TD_STAGE_ENDED ? TD_OPERATION_HAS_ENDED : TD_OPERATION_MUST_COPY;
}
