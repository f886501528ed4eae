#include "daemon/base/owner.h"

#include "daemon/base/list.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PROBE_MS = 200 };

static void exited(uv_poll_t *poll, int status, int events) {
    (void)status;
    (void)events;
    owner *o = poll->data;
    o->on_exit(o);
}

static void probe(uv_timer_t *timer) {
    owner *o = container_of(timer, owner, timer);
    if (kill(o->pid, 0) < 0 && errno == ESRCH)
        o->on_exit(o);
}

static td_code watch_lifeline(owner *o, uv_loop_t *loop, int fd, td_status *st) {
    int type;
    if (!fd || getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) < 0 || type != SOCK_SEQPACKET)
        return TD_OK;
    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    const int error = copy < 0 ? errno : -uv_poll_init(loop, &o->lifeline_poll, copy);
    if (error) {
        if (copy >= 0)
            close(copy);
        return td_fail(st, TD_UNAVAILABLE, "cannot watch the owner: %s", strerror(error));
    }
    o->lifeline_fd = copy;
    o->lifeline_poll.data = o;
    uv_poll_start(&o->lifeline_poll, UV_DISCONNECT, exited);
    return TD_OK;
}

td_code owner_watch(owner *o, uv_loop_t *loop, pid_t pid, int ready_fd, void (*on_exit)(owner *o), td_status *st) {
    *o = (owner){.pid = pid, .pidfd = (int)syscall(SYS_pidfd_open, pid, 0), .lifeline_fd = -1, .on_exit = on_exit};
    if (o->pidfd < 0 && errno == ESRCH)
        return td_fail(st, TD_NOT_FOUND, "--owner: there is no process %d", pid);
    if (o->pidfd >= 0 && uv_poll_init(loop, &o->poll, o->pidfd) == 0) {
        o->poll.data = o;
        uv_poll_start(&o->poll, UV_READABLE, exited);
    } else {
        uv_timer_init(loop, &o->timer);
        uv_timer_start(&o->timer, probe, PROBE_MS, PROBE_MS);
    }
    const td_code code = watch_lifeline(o, loop, ready_fd, st);
    if (code != TD_OK)
        owner_close(o);
    return code;
}

void owner_close(owner *o) {
    uv_close(&o->handle, NULL);
    if (o->pidfd >= 0)
        close(o->pidfd);
    if (o->lifeline_fd >= 0) {
        uv_close((uv_handle_t *)&o->lifeline_poll, NULL);
        close(o->lifeline_fd);
    }
}

void owner_remove_folder(const char *socket_path) {
    static const char prefix[] = "tensord-";
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", socket_path);
    const char *folder = dirname(path), *slash = strrchr(folder, '/');
    if (slash && strncmp(slash + 1, prefix, sizeof prefix - 1) == 0)
        rmdir(folder);
}
