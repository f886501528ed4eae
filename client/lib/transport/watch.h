/* The descriptor that an event loop watches. It is an epoll instance, because the socket changes at a restart, and a
 * loop that uses epoll itself would not notice another socket under the same number. */
#ifndef TD_WATCH_H
#define TD_WATCH_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int fd, timer_fd; /* -1 until they are asked for. */
    int socket;       /* The socket that is being watched. */
    bool for_room;
    int64_t deadline;
} td_watch;

void td_watch_init(td_watch *w);
/* On failure, errno says why. */
bool td_watch_open(td_watch *w);
/* Makes `fd` readable when the socket is, or has room if that is wanted, and from the deadline on. A socket must be
 * replaced with -1 before it is closed. */
void td_watch_set(td_watch *w, int socket, bool for_room, int64_t deadline);
/* Changes nothing for a parent process that shares it. */
void td_watch_close(td_watch *w);

#endif
