#include "client/lib/session/resend.h"

#include "client/lib/base/deadline.h"
#include "proto/text.h"

td_code td_fail_silent(const td_client *c, td_code code, td_status *st) {
    return td_fail(st, code, "tensord at %s did not answer in time", TD_QUOTED(c->address));
}

/* ---- Joining ---- */

/* Whether the argument is an output of a request that is still held. */
static bool is_unmade(const td_argument *a) { return a->handle && a->handle->request && a->handle->request->is_held; }

static bool has_draft(const td_request *r, bool must_be_stale) {
    const td_argument *a = r->arguments->first;
    while (a && !(a->draft && (a->handle->is_stale || !must_be_stale)))
        a = a->next;
    return a != NULL;
}

static void start_clock(td_request *r) {
    td_client *c = r->client;
    if (!r->arguments->has_timeout)
        r->held_until = td_deadline(c->answer_ms, 0);
    else
        r->held_until = r->deadline == TD_NEVER ? TD_NEVER : r->deadline + TD_GRACE_MS * INT64_C(1000000);
    if (TAILQ_EMPTY(&c->requests.held) || r->held_until < c->requests.held_deadline)
        c->requests.held_deadline = r->held_until;
}

td_code td_resend_issue_or_hold(td_request *r, td_status *st) {
    if (td_client_is_ready(r->client) && TAILQ_EMPTY(&r->client->requests.held) && !has_draft(r, true))
        return td_request_issue(r, st);
    start_clock(r);
    r->is_held = true;
    TAILQ_INSERT_TAIL(&r->client->requests.held, r, link);
    td_client_outbox(r->client)->is_urgent = true;
    return TD_OK;
}

/* The new daemon keeps the old drafts' memory for as long as it is mapped here, and may need it for the new ones. */
static void vacate_drafts(td_request *r) {
    for (td_argument *a = r->arguments->first; a; a = a->next) {
        if (a->draft) {
            a->handle->is_stale = true;
            (void)td_draft_vacate(a->draft, NULL); /* The upload tries again. */
        }
    }
}

/* Puts an issued request at the front of the queue. */
static void take_back(td_request *r) {
    td_request_rewind(r);
    vacate_drafts(r);
    start_clock(r);
    r->is_held = true;
    TAILQ_INSERT_HEAD(&r->client->requests.held, r, link);
}

/* ---- Uploading again, in frames, since the pump cannot wait for a mapping or copy much under the lock ---- */

static td_code start_upload(td_request *r, size_t n_outputs, td_status *st) {
    if (r->upload)
        r->upload->is_independent = r->upload->ends_with_connection = true;
    return td_request_start(r->upload, n_outputs, td_request_issue, st);
}

static td_code allocate(td_request *r, td_argument *a, td_status *st) {
    TD_TRY(td_draft_vacate(a->draft, st));
    r->upload = td_request_make_allocate(r->client, a->draft->size_bytes);
    /* Any other request holds up all that follow it, among which may be the one that would make room. */
    if (r->is_independent && r->arguments->has_timeout)
        td_request_add_int(r->upload, "timeout_ms", td_left_ms(r->deadline));
    TD_TRY(start_upload(r, 1, st));
    td_argument_replace_draft(r, a, r->upload->handles[0]);
    a->draft->uploaded_bytes = 0;
    return TD_OK;
}

static td_code fill(td_request *r, const td_argument *a, td_status *st) {
    td_draft *draft = a->draft;
    const size_t left_bytes = draft->size_bytes - draft->uploaded_bytes;
    const size_t n = left_bytes < TD_MAX_PIECE_BYTES ? left_bytes : TD_MAX_PIECE_BYTES;
    r->upload = td_request_make(r->client, "FillDraft");
    td_request_hold_handle(r->upload, "draft", a->handle, false);
    td_request_add_int(r->upload, "offset", (int64_t)draft->uploaded_bytes);
    td_request_add_text(r->upload, "data", draft->copy + draft->uploaded_bytes, n);
    draft->uploaded_bytes += n;
    return start_upload(r, 0, st);
}

/* Sends one request at a time, so that others pass. r->upload is NULL once all is done. */
static td_code upload(td_request *r, td_status *st) {
    if (r->upload && !td_request_has_ended(r->upload))
        return TD_OK;
    if (r->upload)
        TD_TRY(td_failure_report(r->upload->failure, st));
    td_request_drop_upload(r);
    for (td_argument *a = r->arguments->first; a; a = a->next) {
        if (a->draft && a->handle->is_stale)
            return allocate(r, a, st);
        if (a->draft && a->draft->copy && a->draft->uploaded_bytes < a->draft->size_bytes)
            return fill(r, a, st);
    }
    return TD_OK;
}

/* ---- Leaving ---- */

static td_code try_to_issue(bool *issued, td_request *r, td_status *st) {
    for (const td_argument *a = r->arguments->first; a; a = a->next)
        if (is_unmade(a))
            return TD_OK;
    TD_TRY(upload(r, st));
    if (r->upload)
        return TD_OK;
    td_request_set_timeout(r, td_left_ms(r->deadline));
    TD_TRY(td_request_issue(r, st));
    *issued = true;
    return TD_OK;
}

static void fail(td_request *r, const td_status *why) {
    td_client *c = r->client;
    td_request_end(r, td_failure_from(why));
    td_client_notify(c);
}

void td_resend_advance(td_client *c) {
    if (!td_client_is_ready(c))
        return;
    for (td_request *r = TAILQ_FIRST(&c->requests.held), *next; r; r = next) {
        next = TAILQ_NEXT(r, link);
        td_status problem;
        bool issued = false;
        if (try_to_issue(&issued, r, &problem) != TD_OK)
            fail(r, &problem);
        else if (!issued && !r->is_independent)
            return;
    }
}

int64_t td_resend_deadline(const td_client *c) {
    return TAILQ_EMPTY(&c->requests.held) || td_client_is_ready(c) ? TD_NEVER : c->requests.held_deadline;
}

void td_resend_expire(td_client *c) {
    if (td_client_is_ready(c))
        return;
    const int64_t now = td_now();
    c->requests.held_deadline = TD_NEVER;
    for (td_request *r = TAILQ_FIRST(&c->requests.held), *next; r; r = next) {
        next = TAILQ_NEXT(r, link);
        if (r->held_until <= now) {
            td_status why;
            (void)td_fail_silent(c, r->arguments->has_timeout ? TD_DEADLINE_EXCEEDED : TD_UNAVAILABLE, &why);
            fail(r, &why);
        } else if (r->held_until < c->requests.held_deadline) {
            c->requests.held_deadline = r->held_until;
        }
    }
}

/* ---- When a connection ends ---- */

static td_code fail_as(const td_interruption *i, td_status *st) {
    *st = i->why;
    return st->code;
}

/* Judges a request that the daemon may have run. If it is `overtaken`, a later one may have changed what it sees. */
static td_code judge_doubtful(td_request *r, const td_interruption *i, bool overtaken, td_status *st) {
    if (!(r->op_flags & OP_REPEATABLE))
        return td_fail_unknown(st, TD_UNAVAILABLE, i->why.message);
    if (!i->resumes || (overtaken && !r->is_independent))
        return fail_as(i, st);
    /* The daemon computes in the buffers that it is given. */
    if (has_draft(r, false))
        return td_fail(st, TD_DATA_LOSS, "the data that the request carried was lost when the daemon crashed");
    if (!r->arguments->has_timeout && ++r->n_crashes == TD_MAX_CRASHES)
        return td_fail(st, TD_UNAVAILABLE, "the daemon died %d times with this request unanswered", TD_MAX_CRASHES);
    return TD_OK;
}

/* Fails unless a pending request is to be sent again. */
static td_code judge(td_request *r, const td_interruption *i, bool overtaken, td_status *st) {
    if (!i->is_orderly && td_request_is_sent(r))
        TD_TRY(judge_doubtful(r, i, overtaken, st));
    if (!i->resumes || r->ends_with_connection)
        return fail_as(i, st);
    return r->is_cancelled ? td_fail(st, TD_CANCELLED, "the request was cancelled") : TD_OK;
}

/* Without its acknowledgement the daemon puts the item back, so the caller must not have it too. */
static void recover_provisional(td_request *r, const td_interruption *i) {
    if (r->is_acknowledged && td_request_is_sent(r)) {
        td_request_settle(r, NULL);
    } else if (!i->resumes) {
        td_request_settle(r, td_failure_from(&i->why));
    } else if (r->is_seen || r->failure || r->arguments->n_moves || !td_requests_reserve(&r->client->requests)) {
        const char *why = "the daemon restarted before the result was taken; nothing was consumed, so ask again";
        td_request_settle(r, td_failure_new(TD_ABORTED, why));
    } else {
        take_back(r);
    }
}

void td_recover_requests(td_client *c, const td_interruption *i) {
    for (td_request *r = TAILQ_FIRST(&c->requests.held), *next; r; r = next) {
        next = TAILQ_NEXT(r, link);
        td_request_drop_upload(r);
        if (i->resumes)
            vacate_drafts(r);
        else
            fail(r, &i->why);
    }
    bool overtaken = false;
    for (td_request *r; (r = TAILQ_LAST(&c->requests.issued, td_request_list)) != NULL;) {
        td_status problem;
        if (r->state == TD_REQUEST_ENDED) {
            recover_provisional(r, i);
        } else if (judge(r, i, overtaken, &problem) == TD_OK) {
            take_back(r);
        } else {
            overtaken |= problem.outcome_unknown && !r->is_independent;
            td_request_end(r, td_failure_from(&problem));
        }
    }
}
