/* A private daemon's lifeline: a socket that only the process which spawned it holds. An exec closes it, and so ends
 * the daemon. A forked child closes its copy at once. For any thread. */
#ifndef TD_LIFELINE_H
#define TD_LIFELINE_H

#include <sys/types.h>

/* Starts the daemon, which gets a copy of the descriptor. Returns an errno. */
typedef int td_launcher(pid_t *out, const char **argv, int fd);

/* Launches a daemon with the other end of a new socket of this type. *fd is borrowed until td_lifeline_close. Returns
 * an errno. */
int td_lifeline_open(int *fd, pid_t *daemon, int socket_type, td_launcher *launch, const char **argv);
void td_lifeline_close(pid_t daemon);

#endif
