/* The process that a private daemon lives for. */
#ifndef DAEMON_BASE_OWNER_H
#define DAEMON_BASE_OWNER_H

#include "proto/status.h"

#include <uv.h>

typedef struct owner {
    union {
        uv_handle_t handle;
        uv_poll_t poll;   /* The poll is on a pidfd. */
        uv_timer_t timer; /* The timer probes, where the kernel or a sandbox refuses a pidfd. */
    };
    uv_poll_t lifeline_poll;
    pid_t pid;
    int pidfd, lifeline_fd;
    void (*on_exit)(struct owner *o);
} owner;

/* on_exit is called until the watch is closed. Unlike PR_SET_PDEATHSIG, this outlasts the thread that spawned us.
 * If ready_fd is a socket of packets, as td_spawn's is, the owner has also gone once its end closes, as at an exec. */
td_code owner_watch(owner *o, uv_loop_t *loop, pid_t pid, int ready_fd, void (*on_exit)(owner *o), td_status *st);
/* The loop must run again before the storage goes. */
void owner_close(owner *o);
/* Removes the folder that td_spawn made for the socket, if that is where the socket was. */
void owner_remove_folder(const char *socket_path);

#endif
