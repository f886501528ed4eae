/* Private daemons. */
#include "client/lib/api/lifeline.h"
#include "client/lib/base/options.h"
#include "client/lib/state/client.h"
#include "proto/text.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define FOLDER_TEMPLATE "/tensord-XXXXXX"
#define SOCKET_FILE "/tensord.sock"
#define READY_LINE "ready\n"

enum { READY_FD = 3, SOCKET_PATH_BYTES = TD_ADDRESS_BYTES + sizeof SOCKET_FILE };

static const char *socket_path(char out[SOCKET_PATH_BYTES], const td_child *daemon) {
    snprintf(out, SOCKET_PATH_BYTES, "%s" SOCKET_FILE, daemon->folder);
    return out;
}

static td_code make_folder(td_child *daemon, td_status *st) {
    const char *parent = secure_getenv("TMPDIR");
    if (!parent || *parent != '/' || strlen(parent) + sizeof FOLDER_TEMPLATE SOCKET_FILE > TD_ADDRESS_BYTES)
        parent = "/tmp";
    char folder[sizeof daemon->folder];
    snprintf(folder, sizeof folder, "%s" FOLDER_TEMPLATE, parent);
    if (!mkdtemp(folder))
        return td_fail(st, TD_UNAVAILABLE, "cannot make a folder for the daemon's socket in %s: %s", TD_QUOTED(parent),
                       strerror(errno));
    memcpy(daemon->folder, folder, sizeof folder);
    return TD_OK;
}

/* Its own process group keeps the terminal's Ctrl-C, which is meant for this process, from the daemon. */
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
    int fd;
    const int error = td_lifeline_open(&fd, &daemon->pid, is_ours ? SOCK_SEQPACKET : SOCK_STREAM, run_program, argv);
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

static td_code start(td_client **out, td_child *daemon, const td_spawn_options *options, td_status *st) {
    char ready_fd[16], owner[16], path[SOCKET_PATH_BYTES];
    const char *address = find_flag(options->flags, "--socket"), *chosen_owner = find_flag(options->flags, "--owner");
    if (!address) {
        TD_TRY(make_folder(daemon, st));
        address = socket_path(path, daemon);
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

    const td_connect_options where = {.size = sizeof where, .address = address, .label = options->label};
    const td_code code = launch(daemon, argv, !chosen_owner || strcmp(chosen_owner, owner) == 0, st);
    free(argv);
    return code == TD_OK ? td_connect(out, &where, st) : code;
}

td_code td_spawn(td_client **out, const td_spawn_options *options, td_status *st) {
    td_spawn_options known;
    TD_TRY(td_options_copy(&known, sizeof known, options, st));
    td_client *c = NULL;
    td_child daemon = {0};
    const td_code code = start(&c, &daemon, &known, st);
    if (code != TD_OK) {
        td_child_stop(&daemon);
        return code;
    }
    td_client_lock(c);
    c->daemon = daemon;
    td_client_unlock(c);
    *out = c;
    return TD_OK;
}

void td_child_stop(const td_child *daemon) {
    /* If the program has reaped it already, the pid may be another process's by now. */
    if (daemon->pid > 0 && waitpid(daemon->pid, NULL, WNOHANG) == 0) {
        /* In this order, because a late SIGCONT would undo the stop that a leak checker makes at exit. */
        kill(daemon->pid, SIGCONT);
        kill(daemon->pid, SIGTERM);
        TEMP_FAILURE_RETRY(waitpid(daemon->pid, NULL, 0));
    }
    td_lifeline_close(daemon->pid);
    /* A daemon that was killed has left these behind. */
    if (*daemon->folder) {
        unlink(socket_path((char[SOCKET_PATH_BYTES]){0}, daemon));
        rmdir(daemon->folder);
    }
}
