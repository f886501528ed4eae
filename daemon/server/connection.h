/* A connection is one client's channel and session, and its turns. The server knows a connection by its nodes on the
 * server's lists. A connection frees itself some time after it has ended. */
#ifndef DAEMON_SERVER_CONNECTION_H
#define DAEMON_SERVER_CONNECTION_H

#include "daemon/server/server.h"

/* Takes the descriptor on success. */
td_code connection_open(session **out, server *s, int fd, session_peer peer, td_status *st);
/* Takes a descriptor from the listener, and opens its connection or refuses it. */
void connection_accept(server *s, int fd);
/* Says why, and closes the descriptor. */
void connection_refuse(int fd, td_status *why);

void connection_take_turn(list *due_link);
/* Gives a turn to a connection whose request ring has news. */
void connection_look(list *watch_link);
/* Stops watching a ring that has had no turn since that time, unless it has news. Its client then rings a bell. */
void connection_unwatch(list *watch_link, uint64_t idle_since_ns);
/* Sends what there is room for, ending with why, and closes the channel. Does nothing after the first time. */
void connection_end(list *link, td_status *why);

#endif
