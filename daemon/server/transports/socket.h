/* The Unix socket as a transport. A connection is one client's socket: frames in, replies and descriptors out, and a
 * session between them. The server knows a connection by its nodes on the server's lists. A connection frees itself
 * some time after it has ended. */
#ifndef DAEMON_SERVER_TRANSPORTS_SOCKET_H
#define DAEMON_SERVER_TRANSPORTS_SOCKET_H

#include "daemon/server/server.h"

/* Takes the descriptor on success. */
td_code connection_open(session **out, server *s, int fd, session_peer peer, td_status *st);
/* Takes a descriptor from the listener, and opens its connection or refuses it. */
void connection_accept(server *s, int fd);
/* Says why, and closes the descriptor. */
void connection_refuse(int fd, td_status *why);

void connection_take_turn(list *due_link);
/* Sends what the socket takes at once, ending with why, and closes the socket. Does nothing after the first time. */
void connection_end(list *link, td_status *why);

#endif
