/* tensord: starts the service and its server, reloads their settings, stops them, and tells the service manager. */
#include "daemon/base/bookkeeping.h"
#include "daemon/base/machine.h"
#include "daemon/base/owner.h"
#include "daemon/base/supervisor.h"
#include "daemon/server/server.h"
#include "proto/protocol.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum { EXIT_USAGE = 2, NOTE_BYTES = 64 + sizeof(td_status) };
static const int signals[] = {SIGTERM, SIGINT, SIGHUP};
enum { N_SIGNALS = sizeof signals / sizeof *signals };

typedef struct {
    int argc;
    char **argv;
    config config;
    uv_loop_t loop;
    service service;
    server server;
    uv_timer_t heartbeat;
    char note[NOTE_BYTES];         /* What the last reload adds to the status. */
    char status[128 + NOTE_BYTES]; /* As the service manager last heard it. */
    owner owner;
    uv_signal_t signals[N_SIGNALS];
    bool stopping;
} program;

static void report_start(const config *c, const char *outcome) {
    if (c->ready_fd) {
        dprintf((int)c->ready_fd, "%s\n", outcome);
        close((int)c->ready_fd);
    }
}

static void remark_on(const config *c) {
    if (c->file_is_missing)
        log_info("there is no %s, so the defaults hold", ESCAPED(text_of(c->file)));
    const size_t most_bytes = machine_memory_bytes();
    if (c->memory_bytes > most_bytes)
        log_warning("memory is %s, but RAM or the cgroup's limit is %s, past which the kernel kills the daemon",
                    TD_SIZE_TEXT(c->memory_bytes), TD_SIZE_TEXT(most_bytes));
}

/* ---- The service manager hears that the loop is turning, and a line of status ---- */

static const char *plural(size_t n) { return n == 1 ? "" : "s"; }

/* The status goes out if it has changed, or if there are other assignments to send before it. */
static void send_status(program *p, const char *assignments) {
    const device *host = p->service.devices.host;
    const size_t n_names = table_count(&p->service.registry.names.entries), n_connections = p->server.n_connections;
    char status[sizeof p->status];
    snprintf(status, sizeof status, "%zu name%s, %zu connection%s, %s of %s in use%s%s", n_names, plural(n_names),
             n_connections, plural(n_connections), TD_SIZE_TEXT(host->in_use_bytes), TD_SIZE_TEXT(host->limit_bytes),
             *p->note ? "; " : "", p->note);
    if (*assignments || strcmp(status, p->status) != 0)
        supervisor_notify("%sSTATUS=%s", assignments, status);
    memcpy(p->status, status, sizeof status);
}

static void beat(uv_timer_t *timer) {
    if (supervisor_watchdog_ms())
        supervisor_notify("WATCHDOG=1");
    send_status(container_of(timer, program, heartbeat), "");
}

static void start_heartbeat(program *p) {
    enum { STATUS_INTERVAL_MS = 2000, BEATS_PER_WATCHDOG = 4 };
    const uint64_t beat_ms = (supervisor_watchdog_ms() + BEATS_PER_WATCHDOG - 1) / BEATS_PER_WATCHDOG;
    const uint64_t interval_ms = beat_ms && beat_ms < STATUS_INTERVAL_MS ? beat_ms : STATUS_INTERVAL_MS;
    uv_timer_init(&p->loop, &p->heartbeat);
    if (supervisor_is_listening())
        uv_timer_start(&p->heartbeat, beat, interval_ms, interval_ms);
    send_status(p, "READY=1\n");
}

/* ---- Reloading ---- */

/* A failure changes nothing. */
static td_code change_settings(config_changes *changes, program *p, td_status *st) {
    config next;
    TD_TRY(config_parse(&next, p->argc, p->argv, st));
    *changes = config_prepare_reload(&next, &p->config);
    TD_TRY(server_prepare_reload(&p->server, &next, st));
    p->config = next;
    host_set_limit(p->service.devices.host, next.memory_bytes);
    bookkeeping.limit_bytes = next.max_bookkeeping_bytes;
    log_threshold = next.log_level;
    server_reload(&p->server);
    return TD_OK;
}

static void reload(program *p) {
    /* Type=notify-reload wants the time, which libuv reads from the same clock. */
    supervisor_notify("RELOADING=1\nMONOTONIC_USEC=%" PRIu64, uv_hrtime() / 1000);
    td_status st;
    config_changes changes;
    p->note[0] = '\0';
    if (change_settings(&changes, p, &st) != TD_OK) {
        snprintf(p->note, sizeof p->note, "the reload failed, and the old settings stay: %s", st.message);
        log_error("%s", p->note);
    } else {
        remark_on(&p->config);
        if (*changes.deferred) {
            snprintf(p->note, sizeof p->note, "a restart is needed to change %s", changes.deferred);
            log_warning("%s", p->note);
        }
        log_info("reloaded, and changed %s", *changes.applied ? changes.applied : "nothing");
    }
    send_status(p, "READY=1\n");
}

/* ---- Stopping ---- */

static void close_signals(program *p) {
    for (size_t i = 0; i < N_SIGNALS; i++)
        uv_close((uv_handle_t *)&p->signals[i], NULL);
}

static void stopped(server *s) {
    program *p = container_of(s, program, server);
    service_close(&p->service);
    close_signals(p);
}

static void stop(program *p, const char *reason) {
    if (p->stopping)
        return;
    p->stopping = true;
    log_info("stopping: %s", reason);
    supervisor_notify("STOPPING=1\nSTATUS=");
    uv_close((uv_handle_t *)&p->heartbeat, NULL);
    server_stop(&p->server, stopped);
    if (p->config.owner_pid) {
        owner_close(&p->owner);
        owner_remove_folder(p->server.listener.address.sun_path);
    }
}

static void on_signal(uv_signal_t *watcher, int number) {
    program *p = watcher->data;
    if (number != SIGHUP)
        stop(p, strsignal(number));
    else if (!p->stopping)
        reload(p);
}

static void on_owner_exit(owner *o) { stop(container_of(o, program, owner), "its owner has gone"); }

/* ---- Starting ---- */

static td_code start_service(program *p, td_status *st) {
    const pid_t owner_pid = (pid_t)p->config.owner_pid;
    if (!owner_pid) /* A private daemon may have inherited the variables of the service that spawned it. */
        TD_TRY(supervisor_init(st));
    TD_TRY(service_init(&p->service, &p->loop, &p->config, st));
    if (!owner_pid ||
        owner_watch(&p->owner, &p->loop, owner_pid, (int)p->config.ready_fd, on_owner_exit, st) == TD_OK) {
        if (server_start(&p->server, &p->service, supervisor_socket(), st) == TD_OK)
            return TD_OK;
        if (owner_pid)
            owner_close(&p->owner);
    }
    service_close(&p->service);
    return st->code;
}

/* Signals are caught from the first, so that none can cut recovery short or leave the socket behind. */
static td_code start(program *p, td_status *st) {
    for (size_t i = 0; i < N_SIGNALS; i++) {
        uv_signal_init(&p->loop, &p->signals[i]);
        p->signals[i].data = p;
        uv_signal_start(&p->signals[i], on_signal, signals[i]);
    }
    remark_on(&p->config);
    const td_code code = start_service(p, st);
    if (code != TD_OK)
        close_signals(p);
    return code;
}

static int fail(const config *c, const char *message, int exit_code) {
    /* An owner shares our standard error, and reports what it is told. */
    if (!c->owner_pid || !c->ready_fd)
        log_error("%s", message);
    report_start(c, message);
    return exit_code;
}

static int run(program *p) {
    machine_raise_descriptor_limit(); /* The stored descriptors may be past the soft limit already. */
    const int error = uv_loop_init(&p->loop);
    if (error)
        return fail(&p->config, uv_strerror(error), EXIT_FAILURE);
    td_status st;
    int exit_code = EXIT_SUCCESS;
    if (start(p, &st) == TD_OK) {
        log_info("listening on %s, with %s for tensors", ESCAPED(text_of(p->server.listener.address.sun_path)),
                 TD_SIZE_TEXT(p->config.memory_bytes));
        report_start(&p->config, "ready");
        start_heartbeat(p);
    } else {
        exit_code = fail(&p->config, st.message, EXIT_FAILURE);
    }
    uv_run(&p->loop, UV_RUN_DEFAULT);
    assert(bookkeeping.used_bytes == 0 && bookkeeping.unsent_bytes == 0);
    return uv_loop_close(&p->loop) == 0 ? exit_code : EXIT_FAILURE;
}

/* libuv aborts if it closes a standard stream, and the log would go into whatever else had taken its place. */
static void fill_standard_streams(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && errno == EBADF && open("/dev/null", O_RDWR) < 0)
            exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
    static program p;
    td_status st;
    p.argc = argc;
    p.argv = argv;
    fill_standard_streams();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* A limit on the size of files applies to segments, and must fail only the request. */
    log_init();
    if (config_parse(&p.config, argc, argv, &st) != TD_OK)
        return fail(&p.config, st.message, EXIT_USAGE);
    log_threshold = p.config.log_level;
    if (p.config.help) {
        config_print_help(stdout);
    } else if (p.config.version) {
        printf("tensord %s\n", TD_VERSION);
        devices_print(stdout);
    } else if (p.config.check) {
        config_print(stdout, &p.config);
    } else {
        return run(&p);
    }
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
