/* Runs a session's requests, in the order that docs/protocol.md gives. One request is active at a time. Those that have
 * stepped aside are parked, and take their turn again when they are woken. A transport drives all of this. */
#ifndef DAEMON_SESSION_SCHEDULER_H
#define DAEMON_SESSION_SCHEDULER_H

#include "daemon/session/session.h"

/* Takes the active request further, if it can go. */
void scheduler_continue(session *s);
/* Acts on the retractions among the frames that have just come. A daemon that was stopped or busy finds a write and its
 * retraction side by side, and must not take them in order. */
void scheduler_preview(session *s, const td_stream *frames);
bool scheduler_can_take(const session *s, const td_stream *frames);
/* Takes up a request that has been woken, or else the stream's next frame. A failure must end the connection. */
td_code scheduler_take(session *s, td_stream *frames, td_status *st);
/* For a client that can no longer be answered: honours the acknowledgements that it has sent, or its giving up of an
 * earlier session's handles, and nothing else. */
void scheduler_take_acknowledgements(session *s, td_stream *frames);
/* The connection has ended. A request whose work has started still runs to its end, in later turns. */
void scheduler_close_session(session *s);
/* Frees all that a session holds, once it is closed and no longer busy. False if that takes more turns, in each of
 * which this is to be called again. */
bool scheduler_end_session(session *s);

#endif
