/* A preloaded library that stands in for a sandbox, or for a mount of an object store.
 *
 * $SANDBOX has words. Most name a call to refuse, and "loud" reports spins and threads on standard error. If
 * $SANDBOX_ROOT is set, the files about cgroups are read from under it. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static bool has(const char *word) {
    const char *words = getenv("SANDBOX");
    return words && strstr(words, word);
}

static int refuse(int error) {
    errno = error;
    return -1;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

int fallocate(int fd, int mode, off_t offset, off_t length) {
    return mode && has("punch") ? refuse(EOPNOTSUPP) : REAL(fallocate)(fd, mode, offset, length);
}

int madvise(void *start, size_t length, int advice) {
    return advice == MADV_REMOVE && has("remove") ? refuse(ENOSYS) : REAL(madvise)(start, length, advice);
}

int open(const char *path, int flags, ...) {
    const bool is_unnamed = (flags & O_TMPFILE) == O_TMPFILE;
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = is_unnamed || flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return is_unnamed && has("tmpfile") ? refuse(EOPNOTSUPP) : REAL(open)(path, flags, mode);
}

int rename(const char *from, const char *to) {
    struct stat file;
    if (stat(from, &file) == 0 && has(S_ISDIR(file.st_mode) ? "move-folder" : "move-file"))
        return refuse(has("EPERM") ? EPERM : ENOSYS);
    return REAL(rename)(from, to);
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    return has("link") ? refuse(EPERM) : REAL(linkat)(from_folder, from, to_folder, to, flags);
}

int unlink(const char *path) { return has("delete") ? refuse(EPERM) : REAL(unlink)(path); }
int fchmod(int fd, mode_t mode) { return has("chmod") ? refuse(EPERM) : REAL(fchmod)(fd, mode); }

static const char *redirect(char out[PATH_MAX], const char *path) {
    const char *root = getenv("SANDBOX_ROOT");
    if (!root || (strcmp(path, "/proc/self/cgroup") != 0 && strstr(path, "/sys/fs/cgroup") != path))
        return path;
    snprintf(out, PATH_MAX, "%s%s", root, path);
    return out;
}

FILE *fopen(const char *path, const char *mode) { return REAL(fopen)(redirect((char[PATH_MAX]){0}, path), mode); }
int access(const char *path, int mode) { return REAL(access)(redirect((char[PATH_MAX]){0}, path), mode); }

/* A sanitizer's leak check yields too. */
int sched_yield(void) {
    Dl_info caller;
    if (has("loud") && dladdr(__builtin_return_address(0), &caller) && !strstr(caller.dli_fname, "san.so"))
        fputs("spun\n", stderr);
    return REAL(sched_yield)();
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *context) {
    if (has("loud"))
        fputs("started a thread\n", stderr);
    return REAL(pthread_create)(thread, attributes, run, context);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
