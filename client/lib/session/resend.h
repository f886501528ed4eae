/* Pending requests that cannot be queued yet, in order. They wait for a connection to be ready, or for their drafts,
 * which were made on an earlier one, to be uploaded again. */
#ifndef TD_RESEND_H
#define TD_RESEND_H

#include "client/lib/state/client.h"

/* Whether a request that is being submitted must join it. */
bool td_resend_wants(const td_request *r);
void td_resend_append(td_request *r);
/* Puts an issued request at the front, and forgets what has come of its reply. */
void td_resend_take_back(td_request *r);
/* The connection has ended, so uploads start again. */
void td_resend_restart(td_client *c);
/* Queues what can be. */
void td_resend_advance(td_client *c);

/* A daemon that has not answered the greeting cannot time a request, so td_resend_expire is due by this deadline. */
int64_t td_resend_deadline(const td_client *c);
void td_resend_expire(td_client *c);
void td_resend_fail(td_client *c, const td_status *why);

#endif
