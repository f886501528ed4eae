#include "daemon/base/supervisor.h"

#include "daemon/base/log.h"
#include "proto/library.h"
#include "proto/shortage.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FIRST_PASSED_FD = 3,
    UNITS_STORE_CAPACITY = 8192, /* FileDescriptorStoreMax= in our units. systemd says so itself only from 254 on. */
    BARRIER_TIMEOUT_US = 20 * 1000 * 1000,
    N_PLACEHOLDERS = 3, /* A barrier opens a socket and a pipe. */
};

static const char library[] = "libsystemd.so.0";

static struct {
    int (*listen_fds_with_names)(int unset_environment, char ***names);
    int (*pid_notify_with_fds)(pid_t pid, int unset_environment, const char *state, const int *fds, unsigned n_fds);
    int (*notify_barrier)(int unset_environment, uint64_t timeout_us);
    int (*watchdog_enabled)(int unset_environment, uint64_t *interval_us);
} sd;

static struct {
    bool is_listening;
    int socket;
    supervisor_file *stored;
    size_t n_stored, store_capacity;
    uint64_t watchdog_us;
    int placeholders[N_PLACEHOLDERS]; /* Closed around each message, so that a full table of descriptors cannot stop
                                         one. */
} manager = {.socket = -1};

static td_code load_library(td_status *st) {
    static const td_symbol symbols[] = {{"sd_listen_fds_with_names", (void *)&sd.listen_fds_with_names},
                                        {"sd_pid_notify_with_fds", (void *)&sd.pid_notify_with_fds},
                                        {"sd_notify_barrier", (void *)&sd.notify_barrier},
                                        {"sd_watchdog_enabled", (void *)&sd.watchdog_enabled}};
    return td_library_load(library, "the library", symbols, sizeof symbols / sizeof *symbols, st);
}

static void open_placeholders(void) {
    for (size_t i = 0; i < N_PLACEHOLDERS; i++)
        manager.placeholders[i] = eventfd(0, EFD_CLOEXEC);
}

static void close_placeholders(void) {
    for (size_t i = 0; i < N_PLACEHOLDERS; i++)
        if (manager.placeholders[i] >= 0)
            close(manager.placeholders[i]);
}

static td_code take_descriptors(td_status *st) {
    static char **names;
    const int n = sd.listen_fds_with_names(true, &names);
    if (n < 0)
        return td_fail(st, TD_UNAVAILABLE, "cannot take the descriptors in $LISTEN_FDS: %s", strerror(-n));
    if (n && !(manager.stored = calloc((size_t)n, sizeof *manager.stored)))
        return td_fail_memory(st, "the stored descriptors");
    for (int i = 0; i < n; i++) {
        const int fd = FIRST_PASSED_FD + i;
        struct stat file;
        if (fstat(fd, &file) < 0)
            return td_fail(st, TD_UNAVAILABLE, "cannot take the descriptors in $LISTEN_FDS: %s", strerror(errno));
        if (!S_ISSOCK(file.st_mode))
            manager.stored[manager.n_stored++] = (supervisor_file){fd, names[i]};
        else if (manager.socket < 0)
            manager.socket = fd;
        else
            return td_fail(st, TD_INVALID_ARGUMENT,
                           "the service manager passed several sockets; keep one ListenStream=, and name other paths "
                           "in Symlinks=");
    }
    return TD_OK;
}

static size_t number_in(const char *variable, size_t otherwise) {
    const char *value = getenv(variable);
    return value && *value ? strtoull(value, NULL, 10) : otherwise;
}

/* Release 254 brought both this variable and this function. The library usually comes with the manager. */
static bool manager_announces_its_store(void) {
    void *function;
    const td_symbol symbol = {"sd_pid_notifyf_with_fds", (void *)&function};
    return getenv("MEMORY_PRESSURE_WATCH") || td_library_load(library, "the library", &symbol, 1, NULL) == TD_OK;
}

/* From 254 on, systemd sets $FDSTORE exactly when there is a store. Descriptors that come back prove one all the same,
 * as when the library has been upgraded under a running manager. */
static size_t find_store_capacity(void) {
    if (getenv("FDSTORE") || manager.n_stored || !manager_announces_its_store())
        return number_in("FDSTORE", UNITS_STORE_CAPACITY);
    log_warning("the service has no descriptor store (FileDescriptorStoreMax=), so no tensor will survive a restart");
    return 0;
}

td_code supervisor_init(td_status *st) {
    const char *address = getenv("NOTIFY_SOCKET");
    const bool is_listening = address && *address;
    const bool has_passed = number_in("LISTEN_FDS", 0) && number_in("LISTEN_PID", 0) == (size_t)getpid();
    if (!is_listening && !has_passed)
        return TD_OK;
    if (load_library(st) != TD_OK) {
        td_status_set(st, TD_UNAVAILABLE, "%s needs libsystemd 246 or later: %s",
                      has_passed ? "$LISTEN_FDS" : "$NOTIFY_SOCKET", st->message);
        if (has_passed)
            return TD_UNAVAILABLE;
        log_warning("%s. The service manager will hear nothing, and no tensor will survive a restart", st->message);
        return TD_OK;
    }
    TD_TRY(take_descriptors(st));
    if (!is_listening)
        return TD_OK;
    manager.is_listening = true;
    manager.store_capacity = find_store_capacity();
    if (sd.watchdog_enabled(true, &manager.watchdog_us) <= 0)
        manager.watchdog_us = 0;
    open_placeholders();
    return TD_OK;
}

int supervisor_socket(void) { return manager.socket; }
bool supervisor_is_listening(void) { return manager.is_listening; }
uint64_t supervisor_watchdog_ms(void) { return (manager.watchdog_us + 999) / 1000; }
bool supervisor_has_store(void) { return manager.store_capacity > 0; }
size_t supervisor_store_capacity(void) { return manager.store_capacity; }

size_t supervisor_stored(const supervisor_file **out) {
    *out = manager.stored;
    return manager.n_stored;
}

/* Returns an errno, or 0. With a descriptor, it waits until the manager has dealt with the message. */
static int send_message(const char *message, int fd) {
    close_placeholders();
    int result, n_waits = 0;
    do /* Without READY=1 or WATCHDOG=1, the manager would kill the daemon. */
        result = sd.pid_notify_with_fds(0, false, message, &fd, fd >= 0);
    while ((result == -ENOMEM || result == -ENOBUFS) && td_shortage_wait(&n_waits));
    if (result >= 0 && fd >= 0)
        result = sd.notify_barrier(false, BARRIER_TIMEOUT_US);
    open_placeholders();
    return result < 0 ? -result : 0;
}

void supervisor_notify(const char *format, ...) {
    static int last_error;
    if (!manager.is_listening)
        return;
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    const int error = send_message(message, -1);
    if (error && error != last_error)
        log_warning("cannot reach the service manager: %s", strerror(error));
    last_error = error;
}

td_code supervisor_store(int fd, const char *name, td_status *st) {
    if (!supervisor_has_store())
        return td_fail(st, TD_FAILED_PRECONDITION, "there is no descriptor store");
    /* The manager would keep both, and a later daemon could not tell which of the two is meant. */
    char message[320];
    snprintf(message, sizeof message, "FDSTOREREMOVE=1\nFDNAME=%s", name);
    int error = send_message(message, -1);
    /* The manager would drop a pipe that hangs up, which is what a later daemon must see. */
    snprintf(message, sizeof message, "FDSTORE=1\nFDPOLL=0\nFDNAME=%s", name);
    error = error ? error : send_message(message, fd);
    if (error)
        return td_fail(st, TD_UNAVAILABLE, "the service manager did not store a descriptor: %s", strerror(error));
    return TD_OK;
}

void supervisor_forget(const char *name) {
    if (supervisor_has_store())
        supervisor_notify("FDSTOREREMOVE=1\nFDNAME=%s", name);
}
