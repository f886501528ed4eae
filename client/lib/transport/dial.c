/* Finding a daemon's socket, and connecting to it. */
#include "client/lib/transport/transport.h"
#include "proto/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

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

static td_code open_descriptors(td_transport *t, td_status *st) {
    if (t->fd < 0)
        t->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (t->fd >= 0 && t->wake_fd < 0)
        t->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    const int error = t->fd < 0 || t->wake_fd < 0 ? errno : 0;
    if (error == EMFILE)
        return td_fail(st, TD_RESOURCE_EXHAUSTED,
                       "cannot open a socket: this process has run out of file descriptors (see ulimit -n)");
    return error ? td_fail(st, TD_RESOURCE_EXHAUSTED, "cannot open a socket: %s", strerror(error)) : TD_OK;
}

static td_code try_candidates(td_transport *t, td_dialling *found, const candidates *list, td_status *st) {
    TD_TRY(open_descriptors(t, st));
    int error = 0;
    found->is_absent = true;
    for (size_t i = 0; i < list->n && found->is_absent; i++) {
        memcpy(found->address, list->addresses[i].sun_path, sizeof found->address);
        error = connect(t->fd, (const struct sockaddr *)&list->addresses[i], sizeof *list->addresses) < 0 ? errno : 0;
        found->is_absent = error == ENOENT || error == ECONNREFUSED;
    }
    found->is_busy = error == EAGAIN;
    if (!error)
        return TD_OK;
    if (!found->is_absent) {
        const td_code code = error == EACCES ? TD_PERMISSION_DENIED : TD_UNAVAILABLE;
        return td_fail(st, code, "cannot connect to tensord at %s: %s", TD_QUOTED(found->address), strerror(error));
    }
    const char *first = list->addresses[0].sun_path;
    return td_fail(
        st, TD_UNAVAILABLE,
        "no daemon at %s%s%s (%s); start one with 'tensord --socket %s', or set %s to a running one's socket",
        TD_QUOTED(first), list->n > 1 ? " or " : "", list->n > 1 ? found->address : "", strerror(error),
        TD_QUOTED(first), TD_SOCKET_VARIABLE);
}

/* A forked child, or a process that is given the address, may be in another folder. */
static void make_absolute(char address[TD_ADDRESS_BYTES]) {
    char folder[TD_ADDRESS_BYTES], path[TD_ADDRESS_BYTES];
    if (*address != '/' && getcwd(folder, sizeof folder) &&
        snprintf(path, sizeof path, "%s/%s", folder, address) < (int)sizeof path)
        memcpy(address, path, strlen(path) + 1);
}

td_code td_transport_dial(td_transport *t, td_dialling *found, const char *address, td_status *st) {
    candidates list;
    *found = (td_dialling){0};
    TD_TRY(find_candidates(&list, address, st));
    const td_code code = try_candidates(t, found, &list, st);
    if (code == TD_OK) {
        make_absolute(found->address);
    } else if (t->fd >= 0) {
        close(t->fd);
        t->fd = -1;
    }
    return code;
}

void td_transport_adopt(td_transport *t, int fd) {
    t->fd = fd;
    t->is_dormant = true;
}

td_code td_transport_wake(td_transport *t, td_status *st) {
    if (!t->is_dormant)
        return TD_OK;
    t->is_dormant = false;
    fcntl(t->fd, F_SETFL, O_NONBLOCK);
    return open_descriptors(t, st);
}
