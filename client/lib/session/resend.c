#include "client/lib/session/resend.h"

#include "client/lib/base/deadline.h"
#include "client/lib/session/pump.h"
#include "client/lib/session/session.h"
#include "client/lib/state/draft.h"
#include "client/lib/state/handle.h"
#include "client/lib/state/request.h"

/* ---- Joining ---- */

/* An input that a request in the backlog has yet to make. */
static bool is_unmade(const td_argument *a) { return a->handle && a->handle->request && a->handle->request->is_held; }

bool td_resend_wants(const td_request *r) {
    const td_argument *a = r->arguments->first;
    while (a && !(a->draft && a->handle->stale))
        a = a->next;
    return a || !td_session_is_ready(r->client) || !TAILQ_EMPTY(&r->client->resend_queue);
}

static void start_clock(td_request *r) {
    td_client *c = r->client;
    if (!r->arguments->timeout)
        r->expiry = td_deadline(c->answer_ms, 0);
    else
        r->expiry = r->deadline == TD_NEVER ? TD_NEVER : r->deadline + TD_GRACE_MS * INT64_C(1000000);
    if (TAILQ_EMPTY(&c->resend_queue) || r->expiry < c->resend_deadline)
        c->resend_deadline = r->expiry;
}

void td_resend_append(td_request *r) {
    start_clock(r);
    r->is_held = true;
    TAILQ_INSERT_TAIL(&r->client->resend_queue, r, link);
    r->client->urgent = true;
}

/* The new daemon keeps the old drafts' memory for as long as it is mapped here, and may need it for the new ones. */
static void vacate_drafts(td_request *r) {
    for (td_argument *a = r->arguments->first; a; a = a->next) {
        if (a->draft) {
            a->handle->stale = true;
            (void)td_draft_vacate(a->draft, NULL); /* The upload tries again. */
        }
    }
}

void td_resend_take_back(td_request *r) {
    TAILQ_REMOVE(&r->client->issued, r, link);
    td_request_rewind(r);
    vacate_drafts(r);
    start_clock(r);
    r->is_held = true;
    TAILQ_INSERT_HEAD(&r->client->resend_queue, r, link);
}

void td_resend_restart(td_client *c) {
    td_request *r;
    TAILQ_FOREACH(r, &c->resend_queue, link) {
        td_request_drop_step(r);
        vacate_drafts(r);
    }
}

/* ---- Uploading ---- */

static td_code start_step(td_request *r, size_t n_outputs, td_status *st) {
    if (!r->step)
        return td_fail_memory(st, "a request");
    r->step->independent = r->step->ends_with_connection = r->step->skips_resend_queue = true;
    return td_request_start(r->step, n_outputs, st);
}

static td_code allocate(td_request *r, td_argument *a, td_status *st) {
    TD_TRY(td_draft_vacate(a->draft, st));
    r->step = td_request_make(r->client, "Allocate");
    td_request_add_int(r->step, "size_bytes", (int64_t)a->draft->size_bytes);
    /* Any other request holds up all that follow it, among which may be the one that would make room. */
    if (r->independent && r->arguments->timeout)
        td_request_add_int(r->step, "timeout_ms", td_left_ms(r->deadline));
    TD_TRY(start_step(r, 1, st));
    td_handle_unref(a->handle);
    a->handle = r->step->handles[0];
    a->wire.literal->draft = a->handle->number;
    a->draft->uploaded_bytes = 0;
    return TD_OK;
}

static td_code fill(td_request *r, const td_argument *a, td_status *st) {
    td_draft *draft = a->draft;
    const size_t left_bytes = draft->size_bytes - draft->uploaded_bytes;
    const size_t n = left_bytes < TD_MAX_PIECE_BYTES ? left_bytes : TD_MAX_PIECE_BYTES;
    r->step = td_request_make(r->client, "FillDraft");
    td_request_add_unheld(r->step, "draft", a->handle);
    td_request_add_int(r->step, "offset", (int64_t)draft->uploaded_bytes);
    td_request_add_text(r->step, "data", draft->copy + draft->uploaded_bytes, n);
    draft->uploaded_bytes += n;
    return start_step(r, 0, st);
}

/* Takes one step at a time, so that other requests pass, and none is left in r->step once all is done. */
static td_code upload(td_request *r, td_status *st) {
    if (r->step && !td_request_has_ended(r->step))
        return TD_OK;
    if (r->step)
        TD_TRY(td_failure_report(r->step->failure, st));
    td_request_drop_step(r);
    for (td_argument *a = r->arguments->first; a; a = a->next) {
        if (a->draft && a->handle->stale)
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
    if (r->step)
        return TD_OK;
    Tensord__Argument *timeout = r->arguments->timeout;
    if (timeout && timeout->integer > 0)
        timeout->integer = td_left_ms(r->deadline);
    TD_TRY(td_request_issue(r, st));
    *issued = true;
    return TD_OK;
}

static void fail(td_request *r, const td_status *why) {
    td_client *c = r->client;
    td_request_end(r, td_failure_new(why->code, why->message));
    td_connection_notify(c);
}

void td_resend_advance(td_client *c) {
    if (!td_session_is_ready(c))
        return;
    for (td_request *r = TAILQ_FIRST(&c->resend_queue), *next; r; r = next) {
        next = TAILQ_NEXT(r, link);
        td_status problem;
        bool issued = false;
        if (try_to_issue(&issued, r, &problem) != TD_OK)
            fail(r, &problem);
        else if (!issued && !r->independent)
            return;
    }
}

int64_t td_resend_deadline(const td_client *c) {
    return TAILQ_EMPTY(&c->resend_queue) || td_session_is_ready(c) ? TD_NEVER : c->resend_deadline;
}

void td_resend_expire(td_client *c) {
    if (td_session_is_ready(c))
        return;
    const int64_t now = td_now();
    c->resend_deadline = TD_NEVER;
    for (td_request *r = TAILQ_FIRST(&c->resend_queue), *next; r; r = next) {
        next = TAILQ_NEXT(r, link);
        if (r->expiry <= now) {
            td_status why;
            (void)td_session_fail_silent(c, r->arguments->timeout ? TD_DEADLINE_EXCEEDED : TD_UNAVAILABLE, &why);
            fail(r, &why);
        } else if (r->expiry < c->resend_deadline) {
            c->resend_deadline = r->expiry;
        }
    }
}

void td_resend_fail(td_client *c, const td_status *why) {
    for (td_request *r; (r = TAILQ_FIRST(&c->resend_queue)) != NULL;)
        fail(r, why);
}
