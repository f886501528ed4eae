/* What a provisional reply has consumed, kept until the client acknowledges it or it has to go back. */
#ifndef DAEMON_SESSION_RECEIPT_H
#define DAEMON_SESSION_RECEIPT_H

#include "daemon/session/session.h"

/* Just before the record is committed, which then cannot fail. */
td_code receipt_add(session *s, uint64_t request_id, const record *consuming, td_status *st);
/* Does nothing if the request has no receipt. */
void receipt_settle(session *s, uint64_t request_id, bool keep);
void receipt_undo_all(session *s);

#endif
