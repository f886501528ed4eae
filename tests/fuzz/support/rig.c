#include "tests/fuzz/support/rig.h"

#include "daemon/base/bookkeeping.h"
#include "daemon/base/store.h"
#include "daemon/device/host/workers.h"
#include "daemon/server/connection.h"
#include "tests/fuzz/support/clock.h"
#include "tests/fuzz/support/scribble.h"
#include "tests/fuzz/support/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_SEGMENTS = 4, TRANSIT_SECONDS = 60, OWN_REQUEST = 1 << 30 };

typedef struct {
    int fd; /* 0 while it is not connected. */
    td_rings rings;
    bool has_scribbled;
    td_stream in;
    int descriptor; /* That has come ahead of its reply, or 0. */
    int segments[MAX_SEGMENTS];
    size_t n_segments;
} rig_client;

static struct {
    uv_loop_t loop;
    int listener;
    config config;
    service service;
    server server;
    bool is_running;
    list tasks;
    uint64_t n_random, free_descriptors;
    rig_client clients[RIG_N_CLIENTS];
    const Tensord__Reply *last_reply;
} rig;

service *rig_service(void) { return &rig.service; }

/* ---- What the daemon finds in place of threads, chance, a log and other processes ---- */

static bool run_tasks(void) {
    const bool has_tasks = !list_is_empty(&rig.tasks);
    for (list *node; (node = list_pop(&rig.tasks));) {
        task *t = container_of(node, task, link);
        task_run_here(t);
        mailbox_post(&rig.service.devices.mailbox, &t->done);
    }
    return has_tasks;
}

WRAP(td_code, workers_new, (workers * *out, size_t n_threads, mailbox *box, td_status *st)) {
    (void)n_threads, (void)box, (void)st;
    *out = NULL;
    return TD_OK;
}

WRAP(void, workers_submit, (workers * w, task *t)) {
    (void)w;
    list_append(&rig.tasks, &t->link);
}

WRAP(void, workers_free, (workers * w)) {
    (void)w;
    run_tasks();
}

WRAP(int, sched_yield, (void)) { return 0; }

/* Every word of the nth draw is 64 n, so that the fuzzer can guess tickets and sessions. */
WRAP(int, uv_random,
     (uv_loop_t * loop, uv_random_t *request, void *out, size_t size, unsigned flags, uv_random_cb cb)) {
    (void)loop, (void)request, (void)flags, (void)cb;
    rig.n_random += 64;
    for (size_t at = 0; at < size; at += sizeof rig.n_random)
        memcpy((char *)out + at, &rig.n_random, sizeof rig.n_random);
    return 0;
}

__attribute__((format(printf, 2, 3))) WRAP(void, log_write, (log_level level, const char *format, ...)) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments); /* NOLINT(clang-analyzer-valist.Uninitialized): it is. */
    va_end(arguments);
    (void)level;
    require_printable(line);
}

/* A stored client's process cannot be watched, so it is given until TRANSIT_SECONDS. */
WRAP(long, syscall, (long number, ...)) {
    REQUIRE(number == SYS_pidfd_open);
    errno = ENOSYS;
    return -1;
}

/* ---- Requests ---- */

Tensord__Request *request_new(const char *op, uint64_t first_output, uint32_t n_outputs) {
    Tensord__Request *r = message_new(&tensord__request__descriptor);
    r->id = OWN_REQUEST;
    r->op = bytes_of(op);
    r->first_output = first_output;
    r->n_outputs = n_outputs;
    return r;
}

Tensord__Argument *request_add(Tensord__Request *r, const char *name, Tensord__Argument__ValueCase form) {
    Tensord__Argument **all = message_alloc(r->n_arguments + 1, sizeof *all);
    for (size_t i = 0; i < r->n_arguments; i++)
        all[i] = r->arguments[i];
    r->arguments = all;
    Tensord__Argument *a = all[r->n_arguments++] = message_new(&tensord__argument__descriptor);
    a->name = bytes_of(name);
    a->value_case = form;
    return a;
}

/* ---- Clients ---- */

/* What does not fit is dropped. */
static void send_bytes(rig_client *c, const void *bytes, size_t size) {
    td_stream copy = {0};
    if (c->rings.writes && size && td_stream_append(&copy, bytes, size))
        td_rings_write(&c->rings, &copy, size, false);
    td_stream_deinit(&copy);
    const ssize_t n = c->rings.writes ? 0 : send(c->fd, bytes, size, MSG_NOSIGNAL);
    c->rings.socket_sent_bytes += n > 0 ? (size_t)n : 0;
}

static void send_request(rig_client *c, const Tensord__Request *r) {
    td_stream frame = {0};
    REQUIRE_OK(td_frame_append(&frame, &r->base, &st));
    send_bytes(c, frame.data, td_stream_length(&frame));
    td_stream_deinit(&frame);
}

static void greet(rig_client *c) {
    Tensord__Request *hello = request_new("Hello", 0, 0);
    REQUEST_ADD(hello, "protocol", INTEGER)->integer = 1;
    REQUEST_ADD(hello, "shared_memory", INTEGER)->integer = hello->takes_ring = c != &rig.clients[RIG_PLAIN_CLIENT];
    send_request(c, hello);
}

static void hang_up(rig_client *c) {
    if (c->fd)
        close(c->fd);
    if (c->descriptor)
        close(c->descriptor);
    td_stream_deinit(&c->in);
    td_rings_unmap(c->rings.memory);
    c->rings = (td_rings){0};
    c->has_scribbled = false;
    c->fd = c->descriptor = 0;
}

void rig_disconnect(size_t client) { hang_up(&rig.clients[client]); }

void rig_connect_silently(size_t client) {
    int ends[2];
    session *opened;
    const session_peer peer = {.uid = (uid_t)client, .read_only = client == RIG_READ_ONLY_CLIENT};
    rig_disconnect(client);
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    rig.clients[client].fd = ends[0];
    td_status refusal;
    if (connection_open(&opened, &rig.server, ends[1], peer, &refusal) != TD_OK)
        connection_refuse(ends[1], &refusal);
}

static rig_client *connected(size_t client) {
    if (!rig.clients[client].fd) {
        rig_connect_silently(client);
        greet(&rig.clients[client]);
    }
    return &rig.clients[client];
}

void rig_send(size_t client, const void *bytes, size_t size) { send_bytes(connected(client), bytes, size); }

void rig_scribble(size_t client, const uint8_t *bytes, size_t size) {
    rig_client *c = &rig.clients[client];
    if (!c->rings.memory)
        return;
    scribble(c->rings.memory, bytes, size);
    c->has_scribbled = true;
    send(c->fd, "", 1, MSG_NOSIGNAL);
}

void rig_send_frame(size_t client, const void *bytes, size_t size) {
    uint8_t *frame = message_alloc(TD_FRAME_HEADER_BYTES + size, 1);
    memcpy(mempcpy(frame, &(uint32_t){(uint32_t)size}, TD_FRAME_HEADER_BYTES), bytes, size);
    rig_send(client, frame, TD_FRAME_HEADER_BYTES + size);
}

const Tensord__Reply *rig_call(size_t client, Tensord__Request *request) {
    send_request(connected(client), request);
    rig.last_reply = NULL;
    rig_settle(true);
    return rig.last_reply;
}

void rig_lease(size_t client, off_t start, off_t length) {
    for (size_t i = 0; i < rig.clients[client].n_segments; i++)
        fcntl(rig.clients[client].segments[i], F_OFD_SETLK,
              &(struct flock){.l_type = F_RDLCK, .l_start = start, .l_len = length + 1});
}

void rig_unmap(size_t client) {
    while (rig.clients[client].n_segments)
        close(rig.clients[client].segments[--rig.clients[client].n_segments]);
}

static void take_descriptor(rig_client *c) {
    const int fd = c->descriptor;
    const bool is_segment = fcntl(fd, F_GET_SEALS) >= 0;
    rig_client *child = &rig.clients[RIG_PLAIN_CLIENT];
    c->descriptor = 0;
    if (is_segment && c->n_segments < MAX_SEGMENTS) {
        c->segments[c->n_segments++] = fd;
    } else if (!is_segment && c != child) {
        hang_up(child);
        child->fd = fd;
        greet(child);
    } else {
        close(fd);
    }
}

/* Returns whether anything happened. */
static bool read_socket(rig_client *c) {
    static uint8_t bytes[64 << 10];
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, sizeof bytes},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = c->has_scribbled ? 0 : sizeof control};
    const ssize_t n = recvmsg(c->fd, &message, MSG_CMSG_CLOEXEC);
    if (n < 0 && errno == EAGAIN)
        return false;
    if (n <= 0) {
        hang_up(c);
        return true;
    }
    if (CMSG_FIRSTHDR(&message)) {
        REQUIRE(!c->descriptor);
        memcpy(&c->descriptor, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(int));
    }
    const size_t n_of_frames = td_rings_count_received(&c->rings, (size_t)n);
    REQUIRE(!n_of_frames || td_stream_append(&c->in, bytes, n_of_frames));
    return true;
}

static void join_ring(rig_client *c) {
    REQUIRE(td_rings_join(&c->rings, c->fd, c->descriptor) && close(c->descriptor) == 0);
    c->descriptor = 0;
    td_rings_begin_writing(&c->rings);
}

static void take_reply(rig_client *c) {
    uint32_t length;
    memcpy(&length, c->in.data + c->in.start, sizeof length);
    REQUIRE(length <= TD_MAX_FRAME_BYTES);
    const Tensord__Reply *r =
        message_check_codec(&tensord__reply__descriptor, c->in.data + c->in.start + sizeof length, length);
    td_stream_consume(&c->in, sizeof length + length);
    REQUIRE(r && r->code <= TD_DATA_LOSS && r->code != TD_INTERNAL && r->code != TD_UNKNOWN);
    if (r->n_descriptors && !c->descriptor && c->rings.reads)
        read_socket(c);
    REQUIRE(r->n_descriptors <= (c->descriptor != 0));
    if (r->n_descriptors && r->id == 0) {
        join_ring(c);
        return;
    }
    if (r->code != TD_OK)
        require_printable(r->message);
    if (r->n_descriptors)
        take_descriptor(c);
    rig.last_reply = r;
}

/* Returns whether anything happened. */
static bool receive(rig_client *c) {
    if (!c->has_scribbled && td_rings_have_news(&c->rings, (td_ring_wants){.bytes = true}))
        REQUIRE(td_rings_read(&c->rings, &c->in) == 0);
    else if (!read_socket(c))
        return false;
    while (!c->has_scribbled && td_frame_is_ready(&c->in))
        take_reply(c);
    return true;
}

/* ---- The daemon ---- */

void rig_settle(bool runs_workers) {
    for (bool more = true; more;) {
        uv_run(&rig.loop, UV_RUN_NOWAIT);
        more = (runs_workers && (run_tasks() || chores_are_under_way())) || !list_is_empty(&rig.server.due);
        for (rig_client *c = rig.clients; c < rig.clients + RIG_N_CLIENTS; c++)
            more |= c->fd && receive(c);
    }
}

void rig_wait_ms(uint64_t ms) {
    clock_advance_ms(ms);
    rig_settle(true);
}

/* What the end of its process would do. */
static void finish_daemon(void) {
    uv_run(&rig.loop, UV_RUN_DEFAULT);
    store_end_daemon();
    REQUIRE(bookkeeping.used_bytes == 0 && bookkeeping.unsent_bytes == 0);
}

td_code rig_start(td_status *st) {
    if (service_init(&rig.service, &rig.loop, &rig.config, st) != TD_OK) {
        finish_daemon();
        return st->code;
    }
    for (size_t i = 0; i < DEVICES_N_KINDS; i++) {
        rig.service.devices.kinds[i].state = KIND_KNOWN;
        td_status_set(&rig.service.devices.kinds[i].why_none, TD_NOT_FOUND, "no driver is loaded here");
    }
    rig.is_running = true;
    return server_start(&rig.server, &rig.service, fcntl(rig.listener, F_DUPFD_CLOEXEC, 0), st);
}

static void stopped(server *s) {
    service_close(s->service);
    rig.is_running = false;
}

void rig_stop(bool crashes) {
    if (crashes)
        journal_pause(true);
    server_stop(&rig.server, stopped);
    while (rig.is_running)
        rig_settle(true);
    finish_daemon();
}

/* The server must have a socket. Nothing connects to it. */
static void set_up(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", fuzz_folder());
    rig.listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    REQUIRE(bind(rig.listener, (struct sockaddr *)&address, sizeof address) == 0 && listen(rig.listener, 1) == 0);
    unlink(address.sun_path);
    REQUIRE(uv_loop_init(&rig.loop) == 0);
    list_init(&rig.tasks);
    log_threshold = LOG_LEVEL_DEBUG;
    REQUIRE_OK(config_parse(&rig.config, 1, (char *[]){"tensord"}, &st));
    rig.config.inline_bytes = 16;
    rig.config.transit_seconds = TRANSIT_SECONDS;
}

void rig_begin(rig_options options) {
    if (!rig.listener)
        set_up();
    clock_reset();
    uv_update_time(&rig.loop);
    store_reset(options.has_store);
    rig.n_random = 0;
    rig.free_descriptors = fuzz_free_descriptors();
    chores.pace = options.has_tiny_chores ? (chore_pace){2, 1, 1, 0} : (chore_pace)CHORE_USUAL_PACE;
    config *c = &rig.config;
    c->memory_bytes = options.has_low_limits ? 24 << 10 : 320 << 10;
    c->max_bookkeeping_bytes = options.has_low_limits ? 8 << 10 : 8 << 20;
    c->ring_after = options.has_rings;
    c->chunk_bytes = options.has_small_chunks ? 24 : 64 << 10;
    c->max_connections = options.has_low_limits ? 3 : 64;
    c->max_handles = options.has_low_limits ? 12 : 256;
    c->max_waiters = options.has_low_limits ? 2 : 64;
}

/* No request may keep a connection from ending. */
static void end_clients(void) {
    rig_settle(true);
    for (const rig_client *c = rig.clients; c < rig.clients + RIG_N_CLIENTS; c++)
        if (c->fd)
            shutdown(c->fd, SHUT_WR);
    rig_settle(true);
    REQUIRE(list_is_empty(&rig.service.sessions));
    for (size_t i = 0; i < RIG_N_CLIENTS; i++)
        rig_unmap(i);
}

static void check_that_all_is_freed(void) {
    Tensord__Request *delete = request_new("Delete", 0, 0);
    REQUEST_ADD(delete, "prefix", TEXT);
    const Tensord__Reply *reply = rig_call(0, delete);
    REQUIRE(reply && reply->code == TD_OK);
    rig_wait_ms(TRANSIT_SECONDS * 1000 + 1);

    device *host = rig.service.devices.host;
    REQUIRE(host_get_statistics(host).leased_bytes == 0 && host->promised_bytes == 0 && host->in_use_bytes == 0);
    for (size_t key = 1; key < journal_key_limit(); key++) {
        const journal_kind kind = journal_kind_of(key);
        REQUIRE(kind == JOURNAL_NOTHING || kind == JOURNAL_SEGMENT || kind == JOURNAL_VERSIONS);
    }
}

void rig_end(bool is_tidy) {
    if (rig.is_running) {
        end_clients();
        if (is_tidy)
            check_that_all_is_freed();
        rig_stop(false);
    }
    store_reset(false);
    message_forget_all();
    REQUIRE(fuzz_free_descriptors() == rig.free_descriptors);
}
