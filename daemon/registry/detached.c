#include "daemon/registry/detached.h"

#include <errno.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

detached_session *detached_find(const detached_sessions *all, uint64_t session) {
    return table_find(&all->by_session, &session, sizeof session);
}

bool detached_include(const detached_sessions *all, pid_t pid) {
    table_for_each(detached_session, a, &all->by_session) {
        if (a->client.pid == pid)
            return true;
    }
    return false;
}

td_code detached_handles_of(table **out, detached_sessions *all, const saved_client *of, td_status *st) {
    detached_session *a = detached_find(all, of->session);
    if (!a) {
        if (!(a = table_add_new(&all->by_session, sizeof *a, &of->session, sizeof of->session)))
            return td_fail_memory(st, "an earlier daemon's client");
        *a = (detached_session){a->entry, all, *of, .pidfd = -1};
    }
    *out = &a->handles;
    return TD_OK;
}

static void free_detached(uv_handle_t *poll) {
    bookkeeping_free(container_of((uv_poll_t *)poll, detached_session, poll));
}

void detached_end(detached_session *a) {
    table_for_each(handle, h, &a->handles) {
        handle_unlist(&a->handles, h);
    }
    table_remove(&a->owner->by_session, &a->entry);
    countdown_free(a->timeout);
    if (a->pidfd < 0) {
        bookkeeping_free(a);
        return;
    }
    uv_close((uv_handle_t *)&a->poll, free_detached);
    close(a->pidfd);
}

static void on_timeout(void *a) { detached_end(a); }

static void on_exit_seen(uv_poll_t *poll, int status, int events) {
    (void)status;
    (void)events;
    detached_end(container_of(poll, detached_session, poll));
}

/* Returns false if the client's process has gone. */
static bool watch(detached_session *a) {
    const int pidfd = (int)syscall(SYS_pidfd_open, a->client.pid, 0);
    const bool has_ended = pidfd < 0 ? errno == ESRCH : poll(&(struct pollfd){pidfd, POLLIN, 0}, 1, 0) == 1;
    if (pidfd >= 0 && !has_ended && uv_poll_init(a->owner->loop, &a->poll, pidfd) == 0) {
        a->pidfd = pidfd;
        uv_poll_start(&a->poll, UV_READABLE, on_exit_seen);
        return true;
    }
    if (pidfd >= 0)
        close(pidfd);
    if (!has_ended) /* Without a timer the handles stay until the client comes back, which beats losing them. */
        (void)countdown_new(&a->timeout, a->owner->loop, a->owner->timeout_ms, on_timeout, a, NULL);
    return !has_ended;
}

void detached_watch(detached_sessions *all) {
    table_for_each(detached_session, a, &all->by_session) {
        if (!watch(a))
            detached_end(a);
    }
}

void detached_close(detached_sessions *all) {
    table_for_each(detached_session, a, &all->by_session) {
        detached_end(a);
    }
}
