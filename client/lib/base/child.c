#include "client/lib/base/child.h"

#include "proto/text.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define FOLDER_TEMPLATE "/tensord-XXXXXX"
#define SOCKET_FILE "/tensord.sock"
#define READY_LINE "ready\n"

enum { READY_FD = 3 };

static td_code make_folder(td_child *daemon, td_status *st) {
    const char *parent = secure_getenv("TMPDIR");
    if (!parent || *parent != '/' || strlen(parent) + sizeof FOLDER_TEMPLATE SOCKET_FILE > sizeof daemon->folder)
        parent = "/tmp";
    char folder[sizeof daemon->folder];
    snprintf(folder, sizeof folder, "%s" FOLDER_TEMPLATE, parent);
    if (!mkdtemp(folder))
        return td_fail(st, TD_UNAVAILABLE, "cannot make a folder for the daemon's socket in %s: %s", TD_QUOTED(parent),
                       strerror(errno));
    memcpy(daemon->folder, folder, sizeof folder);
    snprintf(daemon->socket, sizeof daemon->socket, "%s" SOCKET_FILE, folder);
    return TD_OK;
}

/* A process group of its own keeps the terminal's Ctrl-C, which is meant for this process, from the daemon. */
static int set_attributes(posix_spawnattr_t *attributes) {
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_setsigdefault(attributes, &all);
    posix_spawnattr_setsigmask(attributes, &none);
    return posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
}

static int set_descriptors(posix_spawn_file_actions_t *actions, int ready_fd) {
    int error = posix_spawn_file_actions_adddup2(actions, ready_fd, READY_FD);
    if (!error)
        error = posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
#if __GLIBC__ > 2 || __GLIBC_MINOR__ >= 34
    if (!error)
        error = posix_spawn_file_actions_addclosefrom_np(actions, READY_FD + 1);
#endif
    return error;
}

/* Returns an errno. */
static int run_program(pid_t *out, const char **argv, int ready_fd) {
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_init(&attributes);
    posix_spawn_file_actions_init(&actions);
    int error = set_attributes(&attributes);
    if (!error)
        error = set_descriptors(&actions, ready_fd);
    if (!error)
        error = posix_spawnp(out, argv[0], &actions, &attributes, (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

/* ---- Lifelines ----
 *
 * A private daemon's lifeline is a socket that only the process which spawned it holds. An exec closes the socket, and
 * so ends the daemon. A forked child closes its copy at once. */

typedef struct lifeline {
    pid_t daemon;
    int fd;
    TAILQ_ENTRY(lifeline) link;
} lifeline;

/* A fork waits for this lock, so that its child finds every open socket in the list. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, lifeline) lifelines = TAILQ_HEAD_INITIALIZER(lifelines);
static bool forks_are_watched;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void release_lock(void) { pthread_mutex_unlock(&lock); }

static void drop(lifeline *l) {
    TAILQ_REMOVE(&lifelines, l, link);
    close(l->fd);
    free(l);
}

static void after_fork_in_child(void) {
    for (lifeline *l = TAILQ_FIRST(&lifelines), *next; l; l = next) {
        next = TAILQ_NEXT(l, link);
        drop(l);
    }
    release_lock();
}

static void watch_forks(void) { forks_are_watched = pthread_atfork(take_lock, release_lock, after_fork_in_child) == 0; }

/* The owner's end stays clear of the standard streams, which a program that had closed them may later redirect. */
static int make_pair(int ends[2], int socket_type) {
    if (socketpair(AF_UNIX, socket_type | SOCK_CLOEXEC, 0, ends) < 0)
        return errno;
    const int first = ends[0];
    ends[0] = fcntl(first, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    const int error = ends[0] < 0 ? errno : 0;
    close(first);
    if (error)
        close(ends[1]);
    return error;
}

/* Runs the daemon with the other end of a new lifeline. *fd is borrowed until close_lifeline. Returns an errno. */
static int run_on_lifeline(int *fd, pid_t *daemon, int socket_type, const char **argv) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    lifeline *l = forks_are_watched ? malloc(sizeof *l) : NULL;
    if (!l)
        return ENOMEM;
    int ends[2];
    take_lock();
    int error = make_pair(ends, socket_type);
    if (error) {
        free(l);
    } else {
        *l = (lifeline){.fd = *fd = ends[0]};
        TAILQ_INSERT_TAIL(&lifelines, l, link);
        error = run_program(&l->daemon, argv, ends[1]);
        close(ends[1]);
        if (error)
            drop(l);
        else
            *daemon = l->daemon;
    }
    release_lock();
    return error;
}

static void close_lifeline(pid_t daemon) {
    take_lock();
    lifeline *l = TAILQ_FIRST(&lifelines);
    while (l && l->daemon != daemon)
        l = TAILQ_NEXT(l, link);
    if (l)
        drop(l);
    release_lock();
}

/* ---- Starting and stopping ---- */

static td_code await_ready(int fd, const char *program, td_status *st) {
    char text[sizeof st->message];
    size_t length = 0;
    while (length < sizeof text) {
        const ssize_t n = TEMP_FAILURE_RETRY(read(fd, text + length, sizeof text - length));
        if (n <= 0)
            break;
        length += (size_t)n;
        if (length == strlen(READY_LINE) && memcmp(text, READY_LINE, length) == 0)
            return TD_OK;
    }
    while (length && text[length - 1] == '\n')
        length--;
    if (length == 0)
        return td_fail(st, TD_UNAVAILABLE, "%s ended before it was ready", TD_QUOTED(program));
    char escaped[sizeof text];
    return td_fail(st, TD_UNAVAILABLE, "the daemon did not start: %s",
                   td_text_escape(escaped, sizeof escaped, text, length));
}

/* The daemon reports on the lifeline, and goes on watching it only if it is a socket of packets. */
static td_code launch(td_child *daemon, const char **argv, bool is_ours, td_status *st) {
    int fd = -1;
    const int error = run_on_lifeline(&fd, &daemon->pid, is_ours ? SOCK_SEQPACKET : SOCK_STREAM, argv);
    if (error)
        return td_fail(st, TD_UNAVAILABLE, "cannot run %s: %s", TD_QUOTED(argv[0]), strerror(error));
    return await_ready(fd, argv[0], st);
}

/* The flag's last value, which is the one that wins, or NULL. */
static const char *find_flag(const char *const *flags, const char *name) {
    const char *value = NULL;
    const size_t length = strlen(name);
    for (; flags && *flags; flags++) {
        if (strcmp(*flags, name) == 0 && flags[1])
            value = *++flags;
        else if (strncmp(*flags, name, length) == 0 && (*flags)[length] == '=')
            value = *flags + length + 1;
    }
    return value;
}

td_code td_child_start(td_child *daemon, const char **socket, const td_spawn_options *options, td_status *st) {
    char ready_fd[16], owner[16];
    const char *address = find_flag(options->flags, "--socket"), *chosen_owner = find_flag(options->flags, "--owner");
    if (!address) {
        TD_TRY(make_folder(daemon, st));
        address = daemon->socket;
    }
    snprintf(ready_fd, sizeof ready_fd, "%d", READY_FD);
    snprintf(owner, sizeof owner, "%d", getpid());
    const char *program = options->program ? options->program : "tensord";
    const char *const fixed[] = {program,    "--ready-fd", ready_fd,      "--owner", owner,
                                 "--socket", address,      "--log-level", "warning"};
    const size_t n_fixed = sizeof fixed / sizeof *fixed;
    size_t n_flags = 0;
    while (options->flags && options->flags[n_flags])
        n_flags++;
    const char **argv = calloc(n_fixed + n_flags + 1, sizeof *argv);
    if (!argv)
        return td_fail_memory(st, "the daemon's flags");
    for (size_t i = 0; i < n_fixed + n_flags; i++)
        argv[i] = i < n_fixed ? fixed[i] : options->flags[i - n_fixed];

    *socket = address;
    const td_code code = launch(daemon, argv, !chosen_owner || strcmp(chosen_owner, owner) == 0, st);
    free(argv);
    return code;
}

void td_child_stop(const td_child *daemon) {
    /* If the program has reaped the daemon already, the pid may be another process's by now. */
    if (daemon->pid > 0 && waitpid(daemon->pid, NULL, WNOHANG) == 0) {
        /* In this order, because a late SIGCONT would undo the stop that a leak checker makes at exit. */
        kill(daemon->pid, SIGCONT);
        kill(daemon->pid, SIGTERM);
        TEMP_FAILURE_RETRY(waitpid(daemon->pid, NULL, 0));
    }
    close_lifeline(daemon->pid);
    /* A daemon that was killed has left these behind. */
    if (*daemon->folder) {
        unlink(daemon->socket);
        rmdir(daemon->folder);
    }
}
