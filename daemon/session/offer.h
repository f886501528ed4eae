/* Views that come with a reply, which saves their client the round trip of a Fetch. */
#ifndef DAEMON_SESSION_OFFER_H
#define DAEMON_SESSION_OFFER_H

#include "daemon/session/call.h"

/* Whether the request's `view` has become a handle to a view of its one output. If not, the client can still fetch. */
bool add_view(const call *c);

#endif
