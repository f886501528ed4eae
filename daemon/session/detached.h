/* Clients of an earlier daemon that have not come back yet. Each keeps the handles that the journal had for it, until
 * it resumes them, gives them up, or its process ends. */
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
    table handles;      /* One with no object stands for nothing. */
    uint64_t successor; /* The id of the connection that has begun to resume it, and that it ends with. Or 0. */
    int pidfd;          /* -1 if it has a countdown instead, or is not yet watched. */
    uv_poll_t poll;
    countdown *timeout;
} detached_session;

/* Its context is the absentees. */
recovery_handles_fn detached_handles_of;
/* After the recovery. Those whose process has ended go at once. */
void detached_watch(detached_sessions *all);
detached_session *detached_find(const detached_sessions *all, uint64_t session);
bool detached_include(const detached_sessions *all, pid_t pid);
void detached_end(detached_session *a);
/* The loop must run again. */
void detached_close(detached_sessions *all);

#endif
