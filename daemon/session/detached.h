/* A detached session is that of an earlier daemon's client, which has not come back yet. It keeps the handles that the
 * journal had for it, until the client resumes them, gives them up, or ends. */
#ifndef DAEMON_SESSION_DETACHED_H
#define DAEMON_SESSION_DETACHED_H

#include "daemon/registry/registry.h"

typedef struct {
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

/* The context is the detached_sessions. */
recovery_handles_fn detached_handles_of;
/* Starts to watch the clients, after the recovery. A session whose process has ended goes at once. */
void detached_watch(detached_sessions *all);
detached_session *detached_find(const detached_sessions *all, uint64_t session);
bool detached_include(const detached_sessions *all, pid_t pid);
void detached_end(detached_session *a);
/* The loop must run again. */
void detached_close(detached_sessions *all);

#endif
