/* A detached session is that of an earlier daemon's client, which has not come back yet. It keeps the handles that the
 * journal had for it, until the client resumes them, gives them up, or ends. */
#ifndef DAEMON_REGISTRY_DETACHED_H
#define DAEMON_REGISTRY_DETACHED_H

#include "daemon/base/countdown.h"
#include "daemon/registry/handle.h"

typedef struct detached_sessions {
    table by_session;
    uv_loop_t *loop;
    uint64_t timeout_ms; /* For a client whose process cannot be watched. */
} detached_sessions;

typedef struct {
    table_entry entry;
    detached_sessions *owner;
    saved_client client;
    table handles;      /* A handle with no object stands for nothing. */
    uint64_t successor; /* The connection that has begun to resume the session, which ends with it. Or 0. */
    int pidfd;          /* -1 if the session has a timeout instead, or is not yet watched. */
    uv_poll_t poll;
    countdown *timeout;
} detached_session;

/* Gives the table for a client's handles, and makes its session if it has none. */
td_code detached_handles_of(table **out, detached_sessions *all, const saved_client *of, td_status *st);
/* Starts to watch the clients, after the recovery. A session whose process has ended goes at once. */
void detached_watch(detached_sessions *all);
detached_session *detached_find(const detached_sessions *all, uint64_t session);
bool detached_include(const detached_sessions *all, pid_t pid);
void detached_end(detached_session *s);
/* The loop must run again. */
void detached_close(detached_sessions *all);

#endif
