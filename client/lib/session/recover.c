#include "client/lib/session/recover.h"

#include "client/lib/session/resend.h"
#include "client/lib/state/handle.h"
#include "client/lib/state/request.h"

static bool has_draft(const td_request *r) {
    const td_argument *a = r->arguments->first;
    while (a && !a->draft)
        a = a->next;
    return a != NULL;
}

static td_code fail_as(const td_interruption *i, td_status *st) {
    *st = i->why;
    return st->code;
}

/* For a request that the daemon may have run. `overtaken` says that a later one may have changed what this would see.
 */
static td_code judge_doubtful(td_request *r, const td_interruption *i, bool overtaken, td_status *st) {
    if (td_request_is_unrepeatable(r)) {
        td_status_set(st, TD_UNAVAILABLE, "the outcome of the request is unknown: %s", i->why.message);
        st->outcome_unknown = true;
        return TD_UNAVAILABLE;
    }
    if (!i->resumes || (overtaken && !r->independent))
        return fail_as(i, st);
    /* The daemon computes in the buffers that it is given. */
    if (has_draft(r))
        return td_fail(st, TD_DATA_LOSS, "the data that the request carried was lost when the daemon crashed");
    if (!r->arguments->timeout && ++r->n_crashes == TD_MAX_CRASHES)
        return td_fail(st, TD_UNAVAILABLE, "the daemon died %d times with this request unanswered", TD_MAX_CRASHES);
    return TD_OK;
}

/* Fails unless a pending request is to be sent again. */
static td_code judge(td_request *r, const td_interruption *i, bool overtaken, td_status *st) {
    if (!i->orderly && td_request_is_sent(r))
        TD_TRY(judge_doubtful(r, i, overtaken, st));
    if (!i->resumes || r->ends_with_connection)
        return fail_as(i, st);
    return r->cancelled ? td_fail(st, TD_CANCELLED, "the request was cancelled") : TD_OK;
}

/* Without its acknowledgement the daemon puts the item back, so the caller must not have it too. */
static void recover_provisional(td_request *r, const td_interruption *i) {
    if (r->acknowledged && td_request_is_sent(r)) {
        td_request_settle(r, NULL);
    } else if (!i->resumes) {
        td_request_settle(r, td_failure_from(&i->why));
    } else if (r->seen || r->failure || r->arguments->n_moves || !td_pending_reserve(&r->client->pending)) {
        const char *why = "the daemon restarted before the result was taken; nothing was consumed, so ask again";
        td_request_settle(r, td_failure_new(TD_ABORTED, why));
    } else {
        r->state = TD_REQUEST_PENDING;
        td_pending_add(&r->client->pending, r);
        td_resend_take_back(r);
    }
}

void td_recover_requests(td_client *c, const td_interruption *i) {
    if (i->resumes)
        td_resend_restart(c);
    else
        td_resend_fail(c, &i->why);
    bool overtaken = false;
    for (td_request *r; (r = TAILQ_LAST(&c->issued, td_requests)) != NULL;) {
        td_status problem;
        if (r->state == TD_REQUEST_ENDED) {
            recover_provisional(r, i);
        } else if (judge(r, i, overtaken, &problem) == TD_OK) {
            td_resend_take_back(r);
        } else {
            overtaken |= problem.outcome_unknown && !r->independent;
            td_request_end(r, td_failure_from(&problem));
        }
    }
}

void td_recover_handles(td_client *c) {
    td_handle *h;
    LIST_FOREACH(h, &c->handles, link) {
        /* A failed one keeps its own error. */
        h->revoked |= h->failure != NULL;
        h->stale |= td_description_is_mapped(h->description);
        h->gone |= h->revoked || h->stale;
    }
}
