#include "tests/unit/client/fixture.h"

#include "client/lib/base/deadline.h"
#include "client/lib/state/client.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TEST_LIMIT_S = 120 };

_Thread_local td_status status;

void check_status(td_code got, td_code expected, const char *words, const char *file, int line) {
    if (got == expected && (got == TD_OK || (status.code == got && strstr(status.message, words))))
        return;
    print_error("expected %s %s, got %s %s\n", td_code_name(expected), words, td_code_name(got),
                got ? status.message : "");
    _fail(file, line);
    abort();
}

/* ---- The daemon ---- */

const char *daemon_program(void) {
    static char path[PATH_MAX];
    const char *build = getenv("TENSORD_BUILD");
    snprintf(path, sizeof path, "%s/tensord", build ? build : "build");
    return path;
}

int socket_of(const td_client *client) { return client->transport.fd; }

pid_t daemon_pid(td_client *client) {
    struct ucred peer;
    assert_int_equal(getsockopt(socket_of(client), SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}), 0);
    assert_true(peer.pid > 1);
    return peer.pid;
}

size_t count_descriptors(void) {
    size_t n = 0;
    DIR *folder = opendir("/proc/self/fd");
    assert_non_null(folder);
    while (readdir(folder))
        n++;
    closedir(folder);
    return n;
}

struct rlimit exhaust_descriptors(void) {
    struct rlimit old;
    const int lowest_free = open("/dev/null", O_RDONLY);
    close(lowest_free);
    getrlimit(RLIMIT_NOFILE, &old);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest_free, old.rlim_max}), 0);
    return old;
}

void assert_exits_cleanly(pid_t pid) {
    int outcome = -1;
    assert_int_equal(waitpid(pid, &outcome, 0), pid);
    assert_int_equal(outcome, 0);
}

static size_t count_segments(void) {
    size_t n = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    assert_non_null(maps);
    for (char line[PATH_MAX]; fgets(line, sizeof line, maps);)
        n += strstr(line, "/memfd:") != NULL;
    fclose(maps);
    return n;
}

int fixture_setup(void **state) {
    static fixture f;
    alarm(TEST_LIMIT_S);
    f = (fixture){.n_descriptors = count_descriptors()};
    const td_spawn_options options = {
        .size = sizeof options, .program = daemon_program(), .flags = (const char *[]){"--memory", "64M", NULL}};
    assert_ok(td_spawn(&f.client, &options, &status));
    f.pid = daemon_pid(f.client);
    *state = &f;
    return 0;
}

static int end_daemon(fixture *f, int signal) {
    int outcome = -1;
    kill(f->pid, SIGCONT);
    kill(f->pid, signal);
    waitpid(f->pid, &outcome, 0);
    f->pid = 0;
    return outcome;
}

void kill_daemon(fixture *f) { end_daemon(f, SIGKILL); }

int fixture_teardown(void **state) {
    fixture *f = *state;
    const int outcome = f->pid ? end_daemon(f, SIGTERM) : 0;
    td_close(f->client);
    f->client = NULL;
    assert_int_equal(outcome, 0);
    assert_int_equal(count_descriptors(), f->n_descriptors);
    assert_int_equal(count_segments(), 0);
    return 0;
}

td_client *connect_again(const fixture *f) {
    td_client *client;
    const td_connect_options options = {.size = sizeof options, .address = td_client_address(f->client)};
    assert_ok(td_connect(&client, &options, &status));
    return client;
}

static void find_counter(void *context, const td_counter *found) {
    td_counter *wanted = context;
    if (strcmp(found->name, wanted->name) == 0)
        wanted->value = found->value;
}

uint64_t counter(td_client *client, const char *name) {
    td_counter wanted = {name, UINT64_MAX};
    assert_ok(td_stats(client, find_counter, &wanted, &status));
    assert_int_not_equal(wanted.value, UINT64_MAX);
    return wanted.value;
}

void await_counter(td_client *client, const char *name, uint64_t value) {
    const int64_t deadline = td_deadline(PATIENCE_MS, 0);
    for (uint64_t got; (got = counter(client, name)) != value; usleep(500))
        if (td_now() > deadline)
            fail_msg("expected %s to become %" PRIu64 ", got %" PRIu64, name, value, got);
}

/* ---- Patterns ---- */

void fill_pattern(void *bytes, size_t size_bytes, uint32_t seed) {
    for (size_t i = 0; i < size_bytes / sizeof seed; i++)
        ((uint32_t *)bytes)[i] = seed + (uint32_t)i;
}

bool has_pattern(const td_view *view, size_t size_bytes, uint32_t seed) {
    const td_data *data = td_view_data(view);
    const size_t n = size_bytes / sizeof seed;
    bool same =
        data->dtype == TD_UINT32 && data->rank == 1 && data->shape[0] == (int64_t)n && data->size_bytes == size_bytes;
    for (size_t i = 0; same && i < n; i++)
        same = ((const uint32_t *)data->bytes)[i] == seed + (uint32_t)i;
    return same;
}

void add_pattern(td_request *r, const char *name, size_t size_bytes, uint32_t seed) {
    void *bytes = reallocarray(NULL, 1, size_bytes + 1); /* test_memory.c makes malloc fail. */
    fill_pattern(bytes, size_bytes, seed);
    const int64_t n = (int64_t)(size_bytes / sizeof seed);
    td_request_add_data(r, name, &(td_data){TD_UINT32, 1, &n, bytes, size_bytes});
    free(bytes);
}

bool try_put_pattern(td_handle **out, td_client *client, size_t size_bytes, uint32_t seed) {
    td_request *r = td_request_new(client, "Put");
    add_pattern(r, "value", size_bytes, seed);
    return td_request_run(r, out, 1, &status) == TD_OK;
}

td_handle *put_pattern(td_client *client, size_t size_bytes, uint32_t seed) {
    td_handle *tensor;
    assert_ok(try_put_pattern(&tensor, client, size_bytes, seed) ? TD_OK : status.code);
    return tensor;
}

void publish_pattern(td_client *client, const char *name, size_t size_bytes, uint32_t seed) {
    td_handle *tensor = put_pattern(client, size_bytes, seed);
    assert_ok(td_publish(NULL, tensor, name, NULL, &status));
    td_release(tensor);
}

bool holds_pattern(td_handle *tensor, size_t size_bytes, uint32_t seed) {
    td_view *view = NULL;
    const bool holds = td_tensor_data(&view, tensor, &status) == TD_OK && has_pattern(view, size_bytes, seed);
    td_view_release(view);
    return holds;
}

td_view *view_pattern(td_client *client, size_t size_bytes, uint32_t seed) {
    td_view *view;
    td_handle *tensor = put_pattern(client, size_bytes, seed);
    assert_ok(td_tensor_data(&view, tensor, &status));
    td_release(tensor);
    return view;
}

static bool try_fill(td_handle **out, td_client *client) {
    td_request *r = td_request_new(client, "Fill");
    td_request_add_ints(r, "dims", &(int64_t){MIB}, 1);
    td_request_add_data(r, "value", &(td_data){.dtype = TD_UINT8, .bytes = "\xee", .size_bytes = 1});
    return td_request_run(r, out, 1, &status) == TD_OK;
}

size_t refill(td_client *client) {
    size_t least = SIZE_MAX;
    for (int by_ops = 0; by_ops <= 1; by_ops++) {
        td_handle *pieces[BUDGET_BYTES / MIB + 1];
        size_t n = 0;
        while (by_ops ? try_fill(&pieces[n], client) : try_put_pattern(&pieces[n], client, MIB, 0xeeee0000))
            assert_true(++n <= BUDGET_BYTES / MIB);
        assert_fails(status.code, TD_RESOURCE_EXHAUSTED, "");
        least = n < least ? n : least;
        while (n > 0)
            td_release(pieces[--n]);
    }
    return least * MIB;
}

td_handle *open_queue(td_client *client, int64_t capacity) {
    td_handle *queue;
    const td_queue_options options = {.size = sizeof options, .name = "queue", .capacity = capacity};
    assert_ok(td_queue_open(&queue, client, &options, &status));
    return queue;
}

void stop_daemon(const fixture *f) {
    kill(f->pid, SIGSTOP);
    assert_int_equal(waitpid(f->pid, NULL, WUNTRACED), f->pid);
}

/* ---- Requests ---- */

td_request *snapshot_of_moved(td_client *client, td_handle *input) {
    td_request *r = td_request_new(client, "Snapshot");
    td_request_add_move(r, "input", input);
    return r;
}

td_request *waiting_queue_get(td_client *client, td_handle *queue) {
    td_request *r = td_request_new(client, "QueueGet");
    td_request_add_handle(r, "queue", queue);
    td_request_add_int(r, "timeout_ms", TD_FOREVER);
    return r;
}

td_request *waiting_get(td_client *client, const char *name) {
    td_request *r = td_request_new(client, "Get");
    td_request_add_text(r, "name", name, strlen(name));
    td_request_add_int(r, "timeout_ms", TD_FOREVER);
    return r;
}
