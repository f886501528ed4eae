/* What the service manager hears while the daemon runs: that the loop is turning, and a line of status. */
#ifndef DAEMON_SERVER_HEARTBEAT_H
#define DAEMON_SERVER_HEARTBEAT_H

#include "daemon/server/server.h"

enum { HEARTBEAT_NOTE_BYTES = 64 + sizeof(td_status) };

typedef struct {
    uv_timer_t timer;
    const server *server;
    char note[HEARTBEAT_NOTE_BYTES];
    char status[128 + HEARTBEAT_NOTE_BYTES]; /* As last sent. */
} heartbeat;

/* Says that the daemon is ready. */
void heartbeat_start(heartbeat *h, const server *s);
void heartbeat_begin_reload(void);
/* Says again that the daemon is ready. The note, which may be empty, stays in the status line until the next reload. */
void heartbeat_end_reload(heartbeat *h, const char *note);
/* The loop must run again before the storage goes. */
void heartbeat_stop(heartbeat *h);

#endif
