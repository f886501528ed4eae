/* Private daemons: the process, its folder, and what ties its life to this process's. These need no client's lock. */
#ifndef TD_CHILD_H
#define TD_CHILD_H

#include "client/lib/tensord.h"
#include "proto/protocol.h"

#include <sys/types.h>

/* All zeros is none. */
typedef struct {
    pid_t pid;
    char folder[sizeof((struct sockaddr_un){0}).sun_path];
    char socket[sizeof(struct sockaddr_un) + 16]; /* In the folder, if there is one. */
} td_child;

/* Returns once the daemon is ready. *socket is borrowed from `daemon` or the options. Stop even one that failed. */
td_code td_child_start(td_child *daemon, const char **socket, const td_spawn_options *options, td_status *st);
/* Ends the daemon, waits for it and removes its folder. */
void td_child_stop(const td_child *daemon);

#endif
