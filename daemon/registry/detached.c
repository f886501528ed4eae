#include "daemon/registry/detached.h"

#include <errno.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

detached_session *detached_find(const detached_sessions *all, uint64_t session) {
    return table_find(&all->by_session, &session, sizeof session);
}

bool detached_include(const detached_sessions *all, pid_t pid) {
    table_for_each(detached_session, s, &all->by_session) {
        if (s->client.pid == pid)
            return true;
    }
    return false;
}

td_code detached_handles_of(table **out, detached_sessions *all, const saved_client *of, td_status *st) {
    detached_session *s = detached_find(all, of->session);
    if (!s) {
        if (!(s = table_add_new(&all->by_session, sizeof *s, &of->session, sizeof of->session)))
            return td_fail_memory(st, "an earlier daemon's client");
        *s = (detached_session){s->entry, all, *of, .pidfd = -1};
    }
    *out = &s->handles;
    return TD_OK;
}

static void free_detached(uv_handle_t *poll) {
    bookkeeping_free(container_of((uv_poll_t *)poll, detached_session, poll));
}

static void release_handles(void *context) {
    table handles = *(table *)context; /* The session goes at the first pause. */
    table_for_each_in_turns(handle, h, &handles) {
        handle_unlist(&handles, h);
    }
}

void detached_end(detached_session *s) {
    if (chore_is_needed(table_count(&s->handles))) {
        chore_run_cleanup(release_handles, &s->handles);
    } else {
        table_for_each(handle, h, &s->handles) {
            handle_unlist(&s->handles, h);
        }
    }
    table_remove(&s->owner->by_session, &s->entry);
    countdown_free(s->timeout);
    if (s->pidfd < 0) {
        bookkeeping_free(s);
        return;
    }
    uv_close((uv_handle_t *)&s->poll, free_detached);
    close(s->pidfd);
}

static void on_timeout(void *s) { detached_end(s); }

static void on_exit_seen(uv_poll_t *poll, int status, int events) {
    (void)status;
    (void)events;
    detached_end(container_of(poll, detached_session, poll));
}

static void watch(detached_session *s) {
    const int pidfd = (int)syscall(SYS_pidfd_open, s->client.pid, 0);
    const bool has_ended = pidfd < 0 ? errno == ESRCH : poll(&(struct pollfd){pidfd, POLLIN, 0}, 1, 0) == 1;
    if (pidfd >= 0 && !has_ended && uv_poll_init(s->owner->loop, &s->poll, pidfd) == 0) {
        s->pidfd = pidfd;
        uv_poll_start(&s->poll, UV_READABLE, on_exit_seen);
        return;
    }
    if (pidfd >= 0)
        close(pidfd);
    if (has_ended)
        detached_end(s);
    else /* Without a timer the handles stay until the client comes back, which beats losing them. */
        (void)countdown_new(&s->timeout, s->owner->loop, s->owner->timeout_ms, on_timeout, s, NULL);
}

void detached_watch(detached_sessions *all) {
    table_for_each(detached_session, s, &all->by_session) {
        watch(s);
    }
}

void detached_close(detached_sessions *all) {
    table_for_each(detached_session, s, &all->by_session) {
        detached_end(s);
    }
}
