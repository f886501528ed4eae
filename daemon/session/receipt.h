/* What a provisional reply has consumed, kept until the client acknowledges it or it has to go back. */
#ifndef DAEMON_SESSION_RECEIPT_H
#define DAEMON_SESSION_RECEIPT_H

#include "daemon/session/session.h"

/* Just before the record is committed, which then cannot fail. */
td_code session_add_provisional(session *s, uint64_t request_id, const change *consuming, td_status *st);
/* Does nothing if the request has no receipt. */
void session_settle(session *s, uint64_t request_id, bool keep);
void session_undo_provisional(session *s);

#endif
