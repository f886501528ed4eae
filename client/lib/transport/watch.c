#include "client/lib/transport/watch.h"

#include "client/lib/base/deadline.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { RETRY_MS = 10 };

void td_watch_init(td_watch *w) { *w = (td_watch){.fd = -1, .timer_fd = -1, .socket = -1, .deadline = TD_NEVER}; }

static bool control(const td_watch *w, int operation, int fd, bool for_room) {
    return epoll_ctl(w->fd, operation, fd, &(struct epoll_event){.events = EPOLLIN | (for_room ? EPOLLOUT : 0)}) == 0;
}

bool td_watch_open(td_watch *w) {
    w->fd = epoll_create1(EPOLL_CLOEXEC);
    w->timer_fd = w->fd < 0 ? -1 : timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (w->timer_fd >= 0 && control(w, EPOLL_CTL_ADD, w->timer_fd, false))
        return true;
    const int error = errno;
    td_watch_close(w);
    errno = error;
    return false;
}

static bool set_socket(td_watch *w, int socket, bool for_room) {
    if (w->socket >= 0 && w->socket != socket) {
        control(w, EPOLL_CTL_DEL, w->socket, false);
        w->socket = -1;
    }
    if (socket < 0 || (w->socket == socket && w->for_room == for_room))
        return true;
    if (!control(w, w->socket < 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, socket, for_room))
        return false;
    w->socket = socket;
    w->for_room = for_room;
    return true;
}

void td_watch_set(td_watch *w, int socket, bool for_room, int64_t deadline) {
    if (w->fd < 0)
        return;
    /* While the kernel is short of memory, the timer keeps the loop polling. */
    if (!set_socket(w, socket, for_room))
        deadline = td_deadline(RETRY_MS, 0);
    if (deadline == w->deadline)
        return;
    w->deadline = deadline;
    const struct itimerspec setting = {.it_value = td_timespec(deadline == TD_NEVER ? 0 : deadline)};
    timerfd_settime(w->timer_fd, TFD_TIMER_ABSTIME, &setting, NULL);
}

void td_watch_close(td_watch *w) {
    if (w->fd >= 0)
        close(w->fd);
    if (w->timer_fd >= 0)
        close(w->timer_fd);
    td_watch_init(w);
}
