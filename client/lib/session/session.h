/* A client's life across its connections: greeting a daemon, losing it, and resuming with the next. */
#ifndef TD_SESSION_H
#define TD_SESSION_H

#include "client/lib/session/resend.h"

/* The id of every Hello and Resume. They never wait, so their replies come in order. */
#define TD_GREETING_ID UINT64_MAX

/* Queues the greeting of a connection that has just been made. */
void td_session_greet(td_client *c);
/* Takes a reply to the greeting. A failure must end the connection. */
td_code td_session_take_reply(td_client *c, const Tensord__Reply *reply, td_status *st);
/* td_request_submit, for a caller that holds the lock. The outputs are in r->handles. */
td_code td_session_submit(td_request *r, size_t n_outputs, td_status *st);
/* The connection is over. If the cause is TD_UNAVAILABLE the daemon may be restarting, so pending requests go on with a
 * new connection where they can. Otherwise they fail. */
void td_session_lose(td_client *c, const td_status *cause);
/* Makes a connection, unless there is one. Never waits. */
td_code td_session_reconnect(td_client *c, td_status *st);
/* In a forked child that has closed its parent's descriptors: fails the pending requests, and goes on with `fd`, or
 * with -1 a connection that is made when first needed. */
void td_session_adopt(td_client *c, int fd, uint64_t number);
/* Fails every pending and later request. */
void td_session_end(td_client *c);

#endif
