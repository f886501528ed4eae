/* The resend queue: pending requests that cannot be issued yet, in order. They wait for a connection to be ready, or
 * for their drafts, which were made on an earlier connection, to be uploaded again. */
#ifndef TD_RESEND_H
#define TD_RESEND_H

#include "client/lib/state/request.h"

/* Requests are sent only once the greeting has been answered. So one that is given up earlier is known not to have
 * happened, and cannot take effect whenever a daemon finally reads the socket. */
static inline bool td_client_is_ready(const td_client *c) {
    return c->transport.outbox.is_open && c->session.n_awaited == 0;
}

/* For a daemon that is there, but has not answered in time. */
td_code td_fail_silent(const td_client *c, td_code code, td_status *st);

td_enqueue td_resend_issue_or_hold;
/* Issues the held requests that can be. */
void td_resend_advance(td_client *c);
/* A daemon that has not answered the greeting cannot time a request, so td_resend_expire is due by this deadline. */
int64_t td_resend_deadline(const td_client *c);
void td_resend_expire(td_client *c);

typedef struct {
    td_status why;
    bool is_orderly; /* No request without an answer took effect. */
    bool resumes;    /* There is a new connection. */
} td_interruption;

/* A connection has ended: holds the requests that can go on, and fails the others. */
void td_recover_requests(td_client *c, const td_interruption *i);

#endif
