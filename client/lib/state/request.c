/* A request from its submission on: its reply, its outcome, and settling what it consumed. */
#include "client/lib/state/request.h"

#include "client/lib/base/deadline.h"
#include "client/lib/session/pump.h"
#include "client/lib/session/resend.h"
#include "client/lib/session/session.h"
#include "client/lib/state/handle.h"
#include "client/lib/state/reply_view.h"
#include "proto/shortage.h"

#include <stdlib.h>

/* Outputs up to this size come with the reply, so that an op and a read of its result are one round trip. */
enum { FETCH_BYTES = 512 };

static td_code fail_null(td_status *st) { return td_fail_memory(st, "a request"); }

static void release_outputs(td_request *r) {
    for (size_t i = 0; i < r->n_outputs; i++)
        if (r->handles[i])
            td_handle_unref(r->handles[i]);
}

static void destroy(td_request *r) {
    for (size_t i = 0; i < r->n_outputs; i++)
        if (r->handles[i])
            r->handles[i]->request = NULL;
    if (r->handles != r->few_handles)
        free(r->handles);
    td_request_drop_arguments(r);
    td_failure_unref(r->failure);
    r->client->refs--;
    td_spares_give(&r->client->spare_requests, r);
}

/* ---- Submitting ---- */

/* Until the request is issued, the daemon knows nothing of these, so they count as gone. */
static td_code make_outputs(td_request *r, size_t n_outputs, td_status *st) {
    if (n_outputs > TD_MAX_OUTPUTS)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected at most %d outputs, got %zu", TD_MAX_OUTPUTS, n_outputs);
    r->first_output = n_outputs ? r->client->last_handle + 1 : 0;
    if (n_outputs > sizeof r->few_handles / sizeof *r->few_handles) {
        td_handle **handles = calloc(n_outputs, sizeof *handles);
        if (!handles)
            return td_fail_memory(st, "a request's outputs");
        r->handles = handles;
    }
    for (; r->n_outputs < n_outputs; r->n_outputs++) {
        td_handle *h = td_handle_new(r, r->n_outputs, ++r->client->last_handle);
        if (!h)
            return td_fail_memory(st, "a request's outputs");
        h->gone = true;
        r->handles[r->n_outputs] = h;
    }
    return TD_OK;
}

static td_code check_inputs(const td_request *r, td_status *st) {
    for (const td_argument *a = r->arguments->first; a; a = a->next) {
        if (!a->handle)
            continue;
        TD_TRY(td_handle_check(a->handle, st));
        if (a->handle->stale)
            return td_fail(st, TD_DATA_LOSS, "this view or draft belongs to an earlier connection");
    }
    return TD_OK;
}

static td_code queue_frame(td_request *r, td_status *st) {
    td_client *c = r->client;
    td_arguments *arguments = r->arguments;
    Tensord__Request wire = TENSORD__REQUEST__INIT;
    wire.id = r->id;
    wire.op = arguments->op;
    wire.first_output = r->first_output;
    wire.n_outputs = (uint32_t)r->n_outputs;
    wire.fetch_bytes = r->view || c->inline_bytes < FETCH_BYTES ? (uint32_t)c->inline_bytes : FETCH_BYTES;
    wire.view = r->view;
    wire.will_acknowledge = true;
    wire.independent = r->independent;
    wire.arguments = td_arena_alloc(&arguments->arena, arguments->n_arguments, sizeof *wire.arguments);
    if (!wire.arguments)
        return fail_null(st);
    for (td_argument *a = arguments->first; a; a = a->next)
        wire.arguments[wire.n_arguments++] = &a->wire;
    return td_connection_queue(c, &wire, st);
}

td_code td_request_issue(td_request *r, td_status *st) {
    td_client *c = r->client;
    TD_TRY(check_inputs(r, st));
    TD_TRY(queue_frame(r, st));
    r->position = td_connection_position(c);
    if (r->is_held)
        TAILQ_REMOVE(&c->resend_queue, r, link);
    r->is_held = false;
    TAILQ_INSERT_TAIL(&c->issued, r, link);
    for (size_t i = 0; i < r->n_outputs; i++) {
        if (r->handles[i])
            r->handles[i]->gone = false;
        else
            td_connection_release(c, r->first_output + i, true);
    }
    td_arguments_lend(r->arguments, r->position);
    return TD_OK;
}

static td_code submit(td_request *r, size_t n_outputs, td_status *st) {
    td_client *c = r->client;
    TD_TRY(td_session_reconnect(c, st));
    if (!td_pending_reserve(&c->pending))
        return fail_null(st);
    TD_TRY(make_outputs(r, n_outputs, st));
    if (n_outputs == 1 && td_reply_view_is_wanted(r))
        r->view = ++c->last_handle;
    r->id = ++c->last_request;
    if (r->arguments->timeout)
        r->deadline = td_deadline(r->arguments->timeout->integer, 0);
    if (!r->skips_resend_queue && td_resend_wants(r))
        td_resend_append(r);
    else
        TD_TRY(td_request_issue(r, st));
    td_pending_add(&c->pending, r);
    for (const td_argument *a = r->arguments->first; a; a = a->next)
        if (a->moves)
            a->handle->moved = true;
    return TD_OK;
}

td_code td_request_start(td_request *r, size_t n_outputs, td_status *st) {
    if (r->state != TD_REQUEST_BUILDING)
        return td_fail(st, TD_FAILED_PRECONDITION, "the request has already been submitted");
    td_status problem;
    if (!r->failure && submit(r, n_outputs, &problem) != TD_OK) {
        r->failure = td_failure_new(problem.code, problem.message);
        release_outputs(r);
    }
    r->state = r->failure ? TD_REQUEST_ENDED : TD_REQUEST_PENDING;
    if (r->failure)
        td_request_drop_arguments(r);
    else if (r->arguments->n_moves && !r->is_held)
        td_prefetch_renew(r);
    return td_failure_report(r->failure, st);
}

static void give_outputs(td_handle **outputs, size_t n_outputs, const td_request *r) {
    for (size_t i = 0; i < n_outputs; i++)
        outputs[i] = r->handles[i];
}

void td_request_set_independent(td_request *r) {
    if (r)
        r->independent = true;
}

td_code td_request_submit(td_request *r, td_handle **outputs, size_t n_outputs, td_status *st) {
    if (!r)
        return fail_null(st);
    td_client_lock(r->client);
    const td_code code = td_request_start(r, n_outputs, st);
    if (code == TD_OK)
        give_outputs(outputs, n_outputs, r);
    td_client_unlock(r->client);
    return code;
}

/* ---- Repeating ---- */

/* What an op with outputs changes is undone without its acknowledgement, or is the same the second time. */
bool td_request_is_unrepeatable(const td_request *r) {
    static const char *const harmless[] = {"Export", "FillDraft", "Fork",        "IdentifyGpu", "Length", "ListHolders",
                                           "List",   "ListOps",   "ListDevices", "MapSegment",  "Stats",  "WatchTree"};
    bool repeatable = r->n_outputs > 0;
    for (size_t i = 0; i < sizeof harmless / sizeof *harmless; i++)
        repeatable |= td_request_has_op(r, harmless[i]);
    return !repeatable;
}

void td_request_rewind(td_request *r) {
    td_arguments_reclaim(r->arguments);
    for (size_t i = 0; i < r->n_outputs; i++) {
        td_handle *h = r->handles[i];
        if (!h)
            continue;
        h->gone = true;
        if (h->view)
            td_reply_view_drop(h);
        if (i < r->n_described) {
            td_description_unref(h->description);
            td_contents_free(h->contents);
            h->description = NULL;
            h->contents = NULL;
        }
    }
    if (r->frames)
        td_stream_deinit(r->frames);
    r->n_described = r->number = 0;
    r->provisional = r->acknowledged = false;
}

/* ---- Ending ---- */

/* Takes the failure. The first one stands. */
static void fail(td_request *r, td_failure *failure) {
    if (r->failure)
        td_failure_unref(failure);
    else
        r->failure = failure;
    for (size_t i = 0; i < r->n_outputs; i++)
        if (r->handles[i] && !r->handles[i]->failure)
            r->handles[i]->failure = td_failure_ref(r->failure);
}

/* For a request that the daemon takes back, or has never had. */
static void revoke_outputs(td_request *r, td_failure *failure) {
    fail(r, failure);
    for (size_t i = 0; i < r->n_outputs; i++)
        if (r->handles[i])
            r->handles[i]->revoked = true;
}

void td_request_settle(td_request *r, td_failure *failure) {
    r->provisional = false;
    TAILQ_REMOVE(&r->client->issued, r, link);
    td_request_drop_arguments(r);
    if (failure)
        revoke_outputs(r, failure);
}

static td_failure *cancellation(void) { return td_failure_new(TD_CANCELLED, "the request was cancelled"); }

static void put_back(td_request *r) {
    td_connection_cancel(r->client, r->id);
    td_request_settle(r, cancellation());
}

void td_request_abandon(td_request *r) {
    r->abandoned = true;
    r->frames = NULL;
    if (r->state == TD_REQUEST_PENDING) {
        r->client->n_abandoned++;
        return;
    }
    if (r->provisional) {
        td_connection_acknowledge(r->client, r->id);
        td_request_settle(r, NULL);
    }
    destroy(r);
}

void td_request_drop_step(td_request *r) {
    if (r->step && r->step->state == TD_REQUEST_PENDING)
        td_connection_cancel(r->client, r->step->id);
    if (r->step)
        td_request_abandon(r->step);
    r->step = NULL;
}

void td_request_end(td_request *r, td_failure *failure) {
    td_client *c = r->client;
    td_pending_remove(&c->pending, r);
    r->state = TD_REQUEST_ENDED;
    td_completions_add(&c->completions, r);
    c->n_abandoned -= r->abandoned;
    c->n_flushed_on_close -= r->is_flushed_on_close;
    for (const td_argument *a = r->arguments->first; a && !failure; a = a->next)
        if (a->moves)
            a->handle->gone = true;
    if (r->is_held) {
        TAILQ_REMOVE(&c->resend_queue, r, link);
        r->is_held = false;
        td_request_drop_step(r);
        td_request_drop_arguments(r);
        revoke_outputs(r, failure);
    } else if (failure || !r->provisional) {
        td_request_settle(r, NULL);
        if (failure || r->failure)
            fail(r, failure);
    } else if (r->cancelled) {
        put_back(r);
    } else if (r->failure) {
        fail(r, NULL);
    }
    if (r->abandoned)
        td_request_abandon(r);
}

static td_code describe_outputs(td_request *r, const Tensord__Reply *reply, td_status *st) {
    const size_t n = r->n_described + reply->n_outputs;
    if (n > r->n_outputs || (!reply->more && n < r->n_outputs))
        return td_fail(st, TD_INTERNAL, "expected %zu outputs in a reply, got %zu", r->n_outputs, n);
    for (size_t i = 0; i < reply->n_outputs; i++) {
        td_handle *h = r->handles[r->n_described++];
        if (h && !h->description)
            TD_INSIST(td_description_new(&h->description, &r->client->spare_descriptions, reply->outputs[i], st));
        if (r->view && reply->outputs[i]->content_case == TENSORD__VALUE__CONTENT_LOCATION)
            td_reply_view_accept(r, reply->outputs[i]);
        /* A fetch that arrives inline leaves no handle, to release or to resume. */
        if (h && reply->outputs[i]->content_case == TENSORD__VALUE__CONTENT_DATA && td_request_has_op(r, "Fetch"))
            h->gone = true;
    }
    return r->n_outputs == 1 && r->handles[0] ? td_contents_extend(&r->handles[0]->contents, reply, st) : TD_OK;
}

td_code td_request_take_reply(td_request *r, const Tensord__Reply *reply, int *fd, td_status *st) {
    if (reply->code == TD_OK) {
        TD_TRY(describe_outputs(r, reply, st));
        td_status problem;
        if (r->hook && !r->abandoned && !r->failure && r->hook(r->hook_context, reply, fd, &problem) != TD_OK)
            r->failure = td_failure_new(problem.code, problem.message);
        if (r->frames && !r->failure && td_frame_append(r->frames, &reply->base, &problem) != TD_OK)
            r->failure = td_failure_new(problem.code, problem.message);
        r->provisional |= reply->provisional != 0;
        r->number |= reply->number;
        if (reply->more)
            return TD_OK;
    }
    td_request_end(r, reply->code == TD_OK ? NULL : td_failure_new((td_code)reply->code, reply->message));
    return TD_OK;
}

/* ---- Outcomes ---- */

bool td_request_has_ended(const void *request) { return ((const td_request *)request)->state != TD_REQUEST_PENDING; }

bool td_request_is_sent(const td_request *r) { return r->client->sent_bytes >= r->position; }

static bool acknowledgement_is_over(const void *request) {
    const td_request *r = request;
    return !r->provisional || !r->acknowledged || td_request_is_sent(r);
}

/* Whether the request has a final outcome by the deadline. A restart before its acknowledgement may begin it again. */
static bool await_outcome(td_request *r, int64_t deadline) {
    td_client *c = r->client;
    while (td_connection_wait(c, td_request_has_ended, r, deadline) && r->provisional) {
        td_connection_acknowledge(c, r->id);
        r->acknowledged = true;
        r->position = c->starved ? UINT64_MAX : td_connection_position(c);
        td_connection_wait(c, acknowledgement_is_over, r, TD_NEVER);
        if (r->provisional && r->acknowledged)
            td_request_settle(r, NULL);
    }
    return td_request_has_ended(r);
}

static td_code result(td_request *r, td_status *st) {
    if (r->state == TD_REQUEST_BUILDING)
        return td_fail(st, TD_FAILED_PRECONDITION, "the request has not been submitted");
    await_outcome(r, TD_NEVER);
    return td_failure_report(r->failure, st);
}

static void cancel(td_request *r) {
    if (r->is_held) {
        td_request_end(r, cancellation());
        td_connection_notify(r->client);
    } else if (r->state == TD_REQUEST_PENDING && !r->cancelled) {
        td_connection_cancel(r->client, r->id);
    } else if (r->state == TD_REQUEST_ENDED && r->provisional) {
        put_back(r);
    }
    r->cancelled = r->state != TD_REQUEST_BUILDING;
}

bool td_request_wait(td_request *r, int64_t timeout_ms) {
    if (!r)
        return true;
    td_client_lock(r->client);
    const bool ended =
        td_request_has_ended(r) || (timeout_ms != TD_NO_WAIT &&
                                    td_connection_wait(r->client, td_request_has_ended, r, td_deadline(timeout_ms, 0)));
    r->seen |= ended;
    td_client_unlock(r->client);
    return ended;
}

td_code td_request_result(td_request *r, td_status *st) {
    if (!r)
        return fail_null(st);
    td_client_lock(r->client);
    const td_code code = result(r, st);
    td_client_unlock(r->client);
    return code;
}

uint64_t td_request_number(const td_request *r) { return r->number; }

void td_request_cancel(td_request *r) {
    if (!r)
        return;
    td_client_lock(r->client);
    cancel(r);
    td_client_unlock(r->client);
}

void td_request_free(td_request *r) {
    if (!r)
        return;
    td_client *c = r->client;
    td_client_lock(c);
    r->is_flushed_on_close = r->state == TD_REQUEST_PENDING && r->n_outputs == 0 && !r->cancelled;
    c->n_flushed_on_close += r->is_flushed_on_close;
    td_request_abandon(r);
    td_client_unlock(c);
}

/* ---- Blocking ---- */

_Thread_local int64_t td_thread_deadline = TD_NEVER;

static td_code run(td_request *r, td_handle **outputs, size_t n_outputs, int64_t deadline, td_status *st) {
    const int64_t latest = td_deadline(td_left_ms(td_thread_deadline), TD_GRACE_MS);
    r->independent = true;
    TD_TRY(td_request_start(r, n_outputs, st));
    td_code code;
    if (await_outcome(r, deadline < latest ? deadline : latest)) {
        code = td_failure_report(r->failure, st);
    } else {
        code = td_session_fail_silent(r->client, TD_DEADLINE_EXCEEDED, st);
        if (st && !r->is_held && td_request_is_unrepeatable(r)) {
            td_status_set(st, code, "the outcome of the request is unknown: %s", st->message);
            st->outcome_unknown = true;
        }
        cancel(r);
    }
    if (code == TD_OK)
        give_outputs(outputs, n_outputs, r);
    else
        release_outputs(r);
    return code;
}

td_code td_request_run_until(td_request *r, td_handle **outputs, size_t n_outputs, uint64_t *number, int64_t deadline,
                             td_status *st) {
    if (!r)
        return fail_null(st);
    td_client *c = r->client;
    td_client_lock(c);
    const td_code code = run(r, outputs, n_outputs, deadline, st);
    if (code == TD_OK && number)
        *number = r->number;
    td_request_abandon(r);
    td_client_unlock(c);
    return code;
}

td_code td_request_run(td_request *r, td_handle **outputs, size_t n_outputs, td_status *st) {
    return td_request_run_until(r, outputs, n_outputs, NULL, TD_NEVER, st);
}

td_code td_request_read(td_request *r, td_code (*read)(void *context, const Tensord__Reply *reply, td_status *st),
                        void *context, int64_t deadline, td_status *st) {
    if (!r)
        return fail_null(st);
    td_stream frames = {0};
    r->frames = &frames;
    td_code code = td_request_run_until(r, NULL, 0, NULL, deadline, st);
    while (code == TD_OK && td_stream_length(&frames)) {
        td_arena arena;
        td_arena_init(&arena, NULL, 0, SIZE_MAX); /* Each frame has been unpacked under a cap once already. */
        Tensord__Reply *reply;
        code = td_reply_take(&reply, &frames, &arena, st);
        if (code == TD_OK)
            code = read(context, reply, st);
        td_arena_deinit(&arena);
    }
    td_stream_deinit(&frames);
    return code;
}
