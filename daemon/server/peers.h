/* Who is at the other end of each connection, as the kernel saw it at connect(2), and so who may write. */
#ifndef DAEMON_SERVER_PEERS_H
#define DAEMON_SERVER_PEERS_H

#include "daemon/session/session.h"

/* Credentials are kept so that a reload can judge open connections. A forked child's connection has no credentials of
 * its own, and can outlive its parent's, so credentials are kept by origin. All zeros is empty. */
typedef struct {
    table by_origin;
    size_t sweep_at;
} peers;

typedef struct credentials credentials;

/* The caller passes *out to peers_remember or to free. */
td_code peers_identify(credentials **out, session_peer *peer, const config *rules, int fd, td_status *st);
/* Takes the credentials. Without memory to remember them, a reload takes the session to be in every group. */
void peers_remember(peers *p, credentials *who, const session *s);
/* Applies the service's current rules to its sessions. */
void peers_review(peers *p, service *owner);
void peers_deinit(peers *p);

#endif
