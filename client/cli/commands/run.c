/* run: a command with a private daemon. Its exit statuses are those of env(1). */
#include "client/cli/cli.h"
#include "proto/protocol.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_NO_DAEMON = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNALLED = 128 };

/* Gives an empty path if /proc is not mounted. */
static void find_own_folder(char out[PATH_MAX]) {
    const ssize_t length = readlink("/proc/self/exe", out, PATH_MAX - 1);
    out[length > 0 ? length : 0] = '\0';
    if (strrchr(out, '/'))
        *strrchr(out, '/') = '\0';
}

/* With this program's folder last in its path, the command finds tensorctl even in a build tree. */
static td_code set_environment(const char *address, const char *folder, td_status *st) {
    char *path = NULL;
    if (*folder && !strchr(folder, ':') && getenv("PATH") && asprintf(&path, "%s:%s", getenv("PATH"), folder) < 0)
        return td_fail_memory(st, "the environment");
    const bool is_set = setenv(TD_SOCKET_VARIABLE, address, true) == 0 && (!path || setenv("PATH", path, true) == 0);
    free(path);
    return is_set ? TD_OK : td_fail_memory(st, "the environment");
}

/* Returns an errno. */
static int start_command(pid_t *out, char **words, const sigset_t *mask) {
    posix_spawnattr_t attributes;
    sigset_t ignored;
    sigemptyset(&ignored);
    sigaddset(&ignored, SIGXFSZ);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &ignored);
    posix_spawnattr_setsigmask(&attributes, mask);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    const int error = posix_spawnp(out, words[0], NULL, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    return error;
}

/* Returns the wait status. A signal from the terminal has reached the command already, and others are passed on. */
static int await_command(pid_t pid, const sigset_t *signals) {
    int status = 0;
    while (waitpid(pid, &status, WNOHANG) == 0) {
        siginfo_t info;
        const int number = sigwaitinfo(signals, &info);
        if (number > 0 && number != SIGCHLD && (info.si_code != SI_KERNEL || number == SIGHUP))
            kill(pid, number);
    }
    return status;
}

static _Noreturn void fail(const invocation *in, td_client *client, int status, const td_status *st) {
    td_close(client);
    invocation_report(in, st);
    exit(status);
}

static _Noreturn void supervise(const invocation *in, td_client *client, char **words) {
    static const int passed_on[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigset_t signals, before;
    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof passed_on / sizeof *passed_on; i++)
        sigaddset(&signals, passed_on[i]);
    sigprocmask(SIG_BLOCK, &signals, &before);
    pid_t pid;
    const int error = start_command(&pid, words, &before);
    if (error) {
        td_status st;
        td_status_set(&st, error == ENOENT ? TD_NOT_FOUND : TD_FAILED_PRECONDITION, "cannot run %s: %s",
                      TD_QUOTED(words[0]), strerror(error));
        fail(in, client, error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, &st);
    }
    const int status = await_command(pid, &signals);
    td_close(client);
    /* A shell's loop stops at Ctrl-C only if its child dies of it. */
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGINT) {
        raise(SIGINT);
        sigprocmask(SIG_SETMASK, &before, NULL);
    }
    exit(WIFSIGNALED(status) ? EXIT_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status));
}

static td_code run(const invocation *in, td_status *st) {
    size_t n_flags = 0;
    while (*in->words[0] == '-' && n_flags < in->n_words && strcmp(in->words[n_flags], "--") != 0)
        n_flags++;
    const size_t first = *in->words[0] == '-' ? n_flags + 1 : 0;
    if (first >= in->n_words)
        return td_fail(st, CLI_USAGE, "expected -- and a command; see 'tensorctl help run'");
    const char **flags = calloc(n_flags + 3, sizeof *flags);
    if (!flags)
        return td_fail_memory(st, "the daemon's flags");
    memcpy(flags, in->words, n_flags * sizeof *flags);
    flags[n_flags] = in->flags[FLAG_SOCKET] ? "--socket" : NULL;
    flags[n_flags + 1] = in->flags[FLAG_SOCKET];

    /* If SIGCHLD were ignored, the kernel would discard the command's status. */
    signal(SIGCHLD, SIG_DFL);
    char folder[PATH_MAX], program[PATH_MAX + sizeof "/tensord"];
    find_own_folder(folder);
    /* The daemon beside this program is the one that was built with it. */
    snprintf(program, sizeof program, "%s/tensord", folder);
    const td_spawn_options options = {.size = sizeof options,
                                      .program = *folder && access(program, X_OK) == 0 ? program : NULL,
                                      .flags = flags,
                                      .label = "tensorctl run"};
    td_client *client = NULL;
    const td_code code = td_spawn(&client, &options, st);
    free(flags);
    if (code != TD_OK || set_environment(td_client_address(client), folder, st) != TD_OK)
        fail(in, client, EXIT_NO_DAEMON, st);
    supervise(in, client, in->words + first);
}

const command command_run = {
    .name = "run",
    .usage = "[DAEMON-FLAG]... -- COMMAND [ARGUMENT]...",
    .summary = "Run a command with a private daemon, which ends with it",
    .details = "The command finds the daemon through $TENSORD_SOCKET. The exit status is the\n"
               "command's, or 125 if the daemon cannot start, 126 if the command cannot run\n"
               "and 127 if it is not found. 'tensord --help' lists the daemon's flags.\n\n"
               "  tensorctl run --memory 2G -- python train.py\n",
    .kinds = {WORD_FILE},
    .last_repeats = true,
    .offline = true,
    .passes_rest = true,
    .place = NOT_IN_SHELL,
    .run = run,
};
