/* A client's life across its connections: greeting a daemon, losing it, and resuming with the next. */
#ifndef TD_SESSION_H
#define TD_SESSION_H

#include "client/lib/state/client.h"
#include "proto/tensord.pb-c.h"

/* The id of every Hello and Resume. They never wait, so their replies come in order. */
#define TD_GREETING_ID UINT64_MAX

/* Requests are sent only from then on. So one that is given up earlier is known not to have happened, and cannot take
 * effect whenever a daemon finally reads the socket. */
static inline bool td_session_is_ready(const td_client *c) { return c->fd >= 0 && c->session.n_awaited == 0; }

/* Greets the daemon on a client's first connection, and waits for the answer. */
td_code td_session_begin(td_client *c, int64_t deadline, td_status *st);
/* For a daemon that is there, but has not answered in time. */
td_code td_session_fail_silent(const td_client *c, td_code code, td_status *st);
/* Its failure must end the connection. */
td_code td_session_take_reply(td_client *c, const Tensord__Reply *reply, td_status *st);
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
