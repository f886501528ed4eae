#include "daemon/server/listener.h"

#include "daemon/base/text.h"
#include "proto/protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LOCK_TRIES = 200, LOCK_RETRY_US = 5000 };

static td_code fail(const listener *l, td_code code, const char *cause, td_status *st) {
    return td_fail(st, code, "cannot listen on '%s': %s", ESCAPED(text_of(l->address.sun_path)), cause);
}

static td_code fail_errno(const listener *l, td_status *st) {
    return fail(l, errno == EACCES || errno == EPERM ? TD_PERMISSION_DENIED : TD_UNAVAILABLE,
                errno == ENOENT ? "its folder does not exist" : strerror(errno), st);
}

static int new_socket(void) { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

static td_code remove_if_stale(const listener *l, td_status *st) {
    struct stat file;
    if (lstat(l->address.sun_path, &file) < 0)
        return TD_OK;
    if (!S_ISSOCK(file.st_mode))
        return fail(l, TD_ALREADY_EXISTS, "it exists, and is not a socket", st);
    const int probe = new_socket();
    if (probe < 0)
        return fail_errno(l, st);
    const int error = connect(probe, (const struct sockaddr *)&l->address, sizeof l->address) < 0 ? errno : 0;
    close(probe);
    /* EAGAIN is a listener with a full backlog. */
    if (error == 0 || error == EAGAIN)
        return fail(l, TD_ALREADY_EXISTS, "another daemon is already listening there", st);
    errno = error;
    if ((error != ECONNREFUSED || unlink(l->address.sun_path) < 0) && errno != ENOENT)
        return fail_errno(l, st);
    return TD_OK;
}

static bool find_own_file(struct stat *file, const listener *l) {
    return lstat(l->address.sun_path, file) == 0 && file->st_dev == l->made.st_dev && file->st_ino == l->made.st_ino;
}

td_code listener_set_access(const listener *l, mode_t mode, gid_t group, td_status *st) {
    const char *path = l->address.sun_path;
    struct stat file;
    if (!find_own_file(&file, l))
        return fail(l, TD_NOT_FOUND, "the socket has been removed or replaced", st);
    const mode_t old_mode = file.st_mode & 0777;
    if (group == (gid_t)-1)
        group = l->made.st_gid;
    /* In between, neither group gets more than it had or will have. */
    if (old_mode & ~mode && chmod(path, old_mode & mode) < 0)
        return fail_errno(l, st);
    if (group != file.st_gid && lchown(path, (uid_t)-1, group) < 0) {
        chmod(path, old_mode);
        return fail(l, TD_PERMISSION_DENIED, "the daemon's user may not give it to that group (--socket-group)", st);
    }
    return mode & ~old_mode && chmod(path, mode) < 0 ? fail_errno(l, st) : TD_OK;
}

static td_code bind_and_listen(listener *l, mode_t mode, gid_t group, td_status *st) {
    TD_TRY(remove_if_stale(l, st));
    /* On Linux the file gets the socket's own mode, so it is private from the start. */
    if ((l->fd = new_socket()) < 0 || fchmod(l->fd, 0600) < 0 ||
        bind(l->fd, (const struct sockaddr *)&l->address, sizeof l->address) < 0)
        return fail_errno(l, st);
    if (lstat(l->address.sun_path, &l->made) < 0)
        return fail_errno(l, st);
    TD_TRY(listener_set_access(l, mode, group, st));
    return listen(l->fd, SOMAXCONN) < 0 ? fail_errno(l, st) : TD_OK;
}

/* Two daemons that start together would each take the other's bound socket for a stale one. The folder may be anyone's
 * to lock, or not ours to read, so the daemon goes on without the lock. */
static int lock_folder(const listener *l) {
    struct sockaddr_un copy = l->address;
    const int fd = open(dirname(copy.sun_path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (int i = 0; fd >= 0 && i < LOCK_TRIES && flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK; i++)
        usleep(LOCK_RETRY_US);
    return fd;
}

static const char *default_path(char storage[PATH_MAX]) {
    const char *chosen = getenv(TD_SOCKET_VARIABLE), *folder = getenv("XDG_RUNTIME_DIR");
    if (chosen && *chosen)
        return chosen;
    if (folder && *folder) {
        snprintf(storage, PATH_MAX, "%s/%s", folder, TD_USER_SOCKET);
        return storage;
    }
    snprintf(storage, PATH_MAX, "%s", TD_SYSTEM_SOCKET);
    mkdir(dirname(storage), 0755);
    return TD_SYSTEM_SOCKET;
}

td_code listener_open(listener *l, const char *path, mode_t mode, gid_t group, td_status *st) {
    *l = (listener){.fd = -1};
    TD_TRY(td_socket_address(&l->address, path ? path : default_path((char[PATH_MAX]){0}), st));
    const int lock = lock_folder(l);
    const td_code code = bind_and_listen(l, mode, group, st);
    if (lock >= 0)
        close(lock);
    if (code != TD_OK)
        listener_close(l);
    return code;
}

static int socket_option(int fd, int name) {
    int value = 0;
    getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
    return value;
}

td_code listener_adopt(listener *l, int fd, td_status *st) {
    *l = (listener){.fd = fd, .adopted = true};
    if (socket_option(fd, SO_DOMAIN) != AF_UNIX || socket_option(fd, SO_TYPE) != SOCK_STREAM ||
        !socket_option(fd, SO_ACCEPTCONN)) {
        listener_close(l);
        return td_fail(
            st, TD_INVALID_ARGUMENT,
            "the service manager must pass a listening Unix socket: ListenStream= with a path, and Accept=no");
    }
    getsockname(fd, (struct sockaddr *)&l->address, &(socklen_t){sizeof l->address - 1});
    if (l->address.sun_path[0] == '\0')
        l->address.sun_path[0] = '@';
    return TD_OK;
}

void listener_close(listener *l) {
    struct stat file;
    if (!l->adopted && find_own_file(&file, l))
        unlink(l->address.sun_path);
    if (l->fd >= 0)
        close(l->fd);
    l->fd = -1;
}
