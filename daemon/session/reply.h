/* Describing a call's outcome to its client. */
#ifndef DAEMON_SESSION_REPLY_H
#define DAEMON_SESSION_REPLY_H

#include "daemon/session/call.h"

/* Once the op has planned: whether its reply could be longer than a frame. */
bool reply_may_be_long(const call *c);
/* Sends as many frames as the outputs and entries take. */
void reply_send(call *c);

#endif
