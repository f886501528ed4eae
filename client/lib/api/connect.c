/* Finding a daemon. */
#include "client/lib/base/deadline.h"
#include "client/lib/base/options.h"
#include "client/lib/session/session.h"
#include "proto/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    ANSWER_MS = 30000, /* How long a daemon that listens may take to answer, if the caller gives no timeout. */
    RETRY_NS = 10 * 1000 * 1000,
};

typedef struct {
    struct sockaddr_un addresses[2];
    size_t n;
} candidates;

static td_code find_candidates(candidates *out, const char *address, td_status *st) {
    const char *variable = secure_getenv(TD_SOCKET_VARIABLE), *runtime = secure_getenv("XDG_RUNTIME_DIR");
    if (!address && variable && *variable)
        address = variable;
    out->n = 0;
    if (!address && runtime && *runtime) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", runtime, TD_USER_SOCKET);
        out->n += td_socket_address(&out->addresses[0], path, NULL) == TD_OK;
    }
    return td_socket_address(&out->addresses[out->n++], address ? address : TD_SYSTEM_SOCKET, st);
}

/* Under the lock, so that a fork finds both descriptors. */
static td_code open_socket(td_client *c, td_status *st) {
    if (c->fd < 0)
        c->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (c->fd >= 0 && c->wake_fd < 0)
        c->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    const int error = c->fd < 0 || c->wake_fd < 0 ? errno : 0;
    if (error == EMFILE)
        return td_fail(st, TD_RESOURCE_EXHAUSTED,
                       "cannot open a socket: this process has run out of file descriptors (see ulimit -n)");
    return error ? td_fail(st, TD_RESOURCE_EXHAUSTED, "cannot open a socket: %s", strerror(error)) : TD_OK;
}

static bool is_absent(int error) { return error == ENOENT || error == ECONNREFUSED; }

/* Returns 0, or the errno of the address in c->address. */
static int try_candidates(td_client *c, const candidates *list) {
    int error = ENOENT;
    for (size_t i = 0; i < list->n && is_absent(error); i++) {
        memcpy(c->address, list->addresses[i].sun_path, sizeof c->address);
        error = connect(c->fd, (const struct sockaddr *)&list->addresses[i], sizeof *list->addresses) < 0 ? errno : 0;
    }
    return error;
}

static td_code explain(const td_client *c, const candidates *list, int error, bool waited, td_status *st) {
    if (!is_absent(error)) {
        const td_code code = error == EACCES ? TD_PERMISSION_DENIED : TD_UNAVAILABLE;
        return td_fail(st, code, "cannot connect to tensord at %s: %s", TD_QUOTED(c->address), strerror(error));
    }
    const char *first = list->addresses[0].sun_path;
    return td_fail(
        st, waited ? TD_DEADLINE_EXCEEDED : TD_UNAVAILABLE,
        "no daemon at %s%s%s (%s); start one with 'tensord --socket %s', or set %s to a running one's socket",
        TD_QUOTED(first), list->n > 1 ? " or " : "", list->n > 1 ? c->address : "", strerror(error), TD_QUOTED(first),
        TD_SOCKET_VARIABLE);
}

td_code td_client_wake(td_client *c, td_status *st) {
    fcntl(c->fd, F_SETFL, O_NONBLOCK);
    return open_socket(c, st);
}

static td_code dial(td_client *c, td_status *st) {
    candidates list;
    TD_TRY(find_candidates(&list, c->address, st));
    TD_TRY(open_socket(c, st));
    const int error = connect(c->fd, (const struct sockaddr *)list.addresses, sizeof *list.addresses) < 0 ? errno : 0;
    return error ? explain(c, &list, error, false, st) : TD_OK;
}

td_code td_client_dial(td_client *c, td_status *st) {
    const td_code code = dial(c, st);
    if (code != TD_OK && c->fd >= 0) {
        close(c->fd);
        c->fd = -1;
    }
    return code;
}

/* A forked child, or a process that is given the address, may be in another folder. */
static void anchor_address(td_client *c) {
    char folder[sizeof c->address], path[sizeof c->address];
    if (*c->address != '/' && getcwd(folder, sizeof folder) &&
        snprintf(path, sizeof path, "%s/%s", folder, c->address) < (int)sizeof path)
        memcpy(c->address, path, strlen(path) + 1);
}

static td_code establish(td_client *c, const td_connect_options *options, td_status *st) {
    candidates list;
    TD_TRY(find_candidates(&list, options->address, st));
    if (options->label && !(c->label = strdup(options->label)))
        return td_fail_memory(st, "a label");
    td_client_lock(c);
    td_code code = open_socket(c, st);
    td_client_unlock(c);
    TD_TRY(code);
    c->answer_ms = options->answer_ms ? options->answer_ms : ANSWER_MS;
    const bool waits = options->timeout_ms > 0 || options->timeout_ms == TD_FOREVER;
    const int64_t start_by = td_deadline(options->timeout_ms, 0);
    const int64_t answer_by = options->answer_ms ? td_deadline(options->answer_ms, TD_GRACE_MS)
                                                 : td_deadline(options->timeout_ms, waits ? TD_GRACE_MS : ANSWER_MS);
    for (int error; (error = try_candidates(c, &list)) != 0;) {
        /* EAGAIN is a daemon whose backlog is full. */
        if (td_now() >= (error == EAGAIN ? answer_by : is_absent(error) ? start_by : 0))
            return explain(c, &list, error, waits, st);
        nanosleep(&(struct timespec){.tv_nsec = RETRY_NS}, NULL);
    }

    anchor_address(c);
    td_client_lock(c);
    code = td_session_begin(c, answer_by, st);
    td_client_unlock(c);
    return code;
}

td_code td_connect(td_client **out, const td_connect_options *options, td_status *st) {
    td_connect_options known;
    td_client *c;
    TD_TRY(td_options_copy(&known, sizeof known, options, st));
    TD_TRY(td_client_new(&c, st));
    const td_code code = establish(c, &known, st);
    if (code == TD_OK)
        *out = c;
    else
        td_close(c);
    return code;
}
