/* The part of Resume that cannot be refused. */
#ifndef DAEMON_VERBS_CONNECTION_H
#define DAEMON_VERBS_CONNECTION_H

#include "daemon/session/session.h"

/* If the request is a last Resume that lists no handles, ends those that its session has not taken back. This needs no
 * memory, and does not wait for the request to be run, because the client may never ask again. */
void resume_finish_if_asked(session *s, const Tensord__Request *r);

#endif
