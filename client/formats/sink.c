/* The helpers that return false have set errno. */
#include "client/formats/fail.h"
#include "client/formats/path.h"
#include "client/formats/saver.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_LINKS = 40 };

/* Unlike realpath, this also follows a link to a file that is yet to be made. */
static bool follow_links(char out[PATH_MAX], const char *path) {
    bool fits = path_beside(out, "", path);
    for (int i = 0; fits && i < MAX_LINKS; i++) {
        char target[PATH_MAX] = "";
        if (readlink(out, target, sizeof target - 1) < 0)
            break;
        fits = path_beside(out, out, target);
    }
    return fits;
}

static bool make_hidden_name(char out[PATH_MAX], const char *sibling) {
    uint64_t random;
    char name[32];
    if (getrandom(&random, sizeof random, 0) < 0)
        return false;
    snprintf(name, sizeof name, ".tensord-%016" PRIx64, random);
    return path_beside(out, sibling, name);
}

/* Gives the unnamed file this name, or if there is no file, makes one. */
static bool take_name(file_sink *s, const char *path) {
    char unnamed[32];
    snprintf(unnamed, sizeof unnamed, "/proc/self/fd/%d", s->fd);
    if (s->fd < 0)
        s->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    else if (linkat(AT_FDCWD, unnamed, AT_FDCWD, path, AT_SYMLINK_FOLLOW) < 0)
        return false;
    if (s->fd >= 0)
        memcpy(s->temporary, path, strlen(path) + 1);
    return s->fd >= 0;
}

static bool take_hidden_name(file_sink *s) {
    char path[PATH_MAX];
    return make_hidden_name(path, s->path) && take_name(s, path);
}

/* The errors with which a file system says that it lacks a call, or will not do it here. */
static bool is_unsupported(int error) {
    return error == ENOSYS || error == EOPNOTSUPP || error == EINVAL || error == EPERM || error == EXDEV;
}

/* Returns the errno of a trial rename, or 0. It uses an empty folder, because a mount of an object store may never let
 * a file be removed again. */
static int try_rename(const char *sibling) {
    char from[PATH_MAX], to[PATH_MAX];
    if (!make_hidden_name(from, sibling) || !make_hidden_name(to, sibling) || mkdir(from, 0700) < 0)
        return 0;
    const int error = rename(from, to) < 0 ? errno : 0;
    rmdir(error ? from : to);
    return error;
}

static td_code create_beside(file_sink *s, const char *path, td_status *st) {
    char folder[PATH_MAX];
    if (!follow_links(s->path, path) || !path_beside(folder, s->path, "."))
        return fail_errno(st, "write");
    if (s->method == SINK_UNNAMED && access("/proc/self/fd", X_OK) == 0 &&
        (s->fd = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666)) >= 0)
        return TD_OK;
    /* A file that replaces another always tries its own rename, since some mounts refuse only those of folders. */
    const bool is_in_place = !s->replaces && (s->method == SINK_IN_PLACE || is_unsupported(try_rename(s->path)));
    s->method = is_in_place ? SINK_IN_PLACE : SINK_HIDDEN;
    return s->method == SINK_IN_PLACE || take_hidden_name(s) ? TD_OK : fail_errno(st, "write");
}

static td_code push_to_file(sink *to, const void *bytes, size_t n, td_status *st) {
    file_sink *s = (file_sink *)to;
    /* A file that is written in place is made only now, so that a writer's refusal leaves none. */
    if (s->fd < 0 && !take_name(s, s->path))
        return fail_errno(st, "write");
    for (size_t at = 0; at < n;) {
        const size_t wanted = n - at < METER_STEP_BYTES ? n - at : METER_STEP_BYTES;
        const ssize_t written = write(s->fd, (const char *)bytes + at, wanted);
        if (written < 0 && errno == EAGAIN) /* Whoever shares standard output may have made it non-blocking. */
            poll(&(struct pollfd){.fd = s->fd, .events = POLLOUT}, 1, METER_POLL_MS);
        else if (written < 0 && errno != EINTR)
            return fail_errno(st, "write");
        const size_t n_written = written > 0 ? (size_t)written : 0;
        at += n_written;
        TD_TRY(meter_advance(s->meter, n_written, st));
        if (n_written < wanted) /* A signal may have cut the write short. */
            TD_TRY(meter_report(s->meter, st));
        /* The disk works meanwhile, which leaves little for the final fsync. */
        if (*s->path && wanted == METER_STEP_BYTES)
            sync_file_range(s->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    }
    return TD_OK;
}

td_code file_sink_init(file_sink *s, const char *path, sink_method method, meter *m, td_status *st) {
    *s = (file_sink){.sink.push = push_to_file, .fd = -1, .meter = m, .method = method};
    struct stat old;
    if (path && stat(path, &old) < 0)
        return errno == ENOENT ? create_beside(s, path, st) : fail_errno(st, "write");
    if (!path || !S_ISREG(old.st_mode)) {
        s->fd = path ? open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY) : fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
        return s->fd >= 0 ? TD_OK : fail_errno(st, "write");
    }
    /* A rename would replace even a file that is write-protected. */
    if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) < 0)
        return fail_errno(st, "write");
    s->replaces = true;
    TD_TRY(create_beside(s, path, st));
    /* Only root can keep the owner. If the group cannot be kept either, the new one gets none of its rights. */
    const bool same_group = fchown(s->fd, old.st_uid, old.st_gid) == 0 || fchown(s->fd, (uid_t)-1, old.st_gid) == 0;
    fchmod(s->fd, old.st_mode & (same_group ? 0777 : 0707));
    return TD_OK;
}

void file_sink_deinit(file_sink *s) {
    if (s->fd >= 0)
        close(s->fd);
    if (*s->temporary)
        unlink(s->temporary);
}

/* Makes the new name outlast a power cut. A failure is not reported, since the file has been replaced by now. */
static void sync_folder(const char *path) {
    char folder[PATH_MAX];
    const int fd = path_beside(folder, path, ".") ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
}

static td_code fail_rename(const file_sink *s, td_status *st) {
    if (!s->replaces && is_unsupported(errno))
        return TD_UNIMPLEMENTED;
    /* EBUSY is for a file that is mounted by itself, and EPERM for another user's in a sticky folder. */
    if (errno == EBUSY || (is_unsupported(errno) && errno != EPERM))
        return td_fail(st, TD_FAILED_PRECONDITION,
                       "cannot replace the file safely, as rename fails here (%s); remove it first, or use a new name",
                       strerror(errno));
    return fail_errno(st, s->replaces ? "replace the file by a rename" : "write");
}

td_code file_sink_commit(file_sink *s, td_status *st) {
    if (!*s->path)
        return TD_OK;
    if (fsync(s->fd) < 0 && errno != EINVAL && errno != ENOSYS && errno != EOPNOTSUPP)
        return fail_errno(st, "write");
    /* A new file needs no rename, unless another has just taken its path. */
    const bool has_path =
        s->method == SINK_IN_PLACE || (s->method == SINK_UNNAMED && !s->replaces && take_name(s, s->path));
    if (!has_path && s->method == SINK_UNNAMED && !take_hidden_name(s))
        return is_unsupported(errno) ? TD_UNIMPLEMENTED : fail_errno(st, "write");
    /* A network's file system may report a failed write only at the close, and may not rename a file that is open. */
    const int fd = s->fd;
    s->fd = -1;
    if (close(fd) < 0 && errno != EINTR)
        return fail_errno(st, "write");
    if (!has_path && rename(s->temporary, s->path) < 0)
        return fail_rename(s, st);
    *s->temporary = '\0';
    sync_folder(s->path);
    return TD_OK;
}
