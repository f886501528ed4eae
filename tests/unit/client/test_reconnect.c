/* Daemons that come and go behind a socket that stays, as under a service manager. They have no descriptor store, so
 * no value survives; tests/integration/restart has those that do. */
#include "tests/unit/client/fixture.h"

#include "client/lib/base/deadline.h"
#include "proto/protocol.h"

#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : _exit(1))

typedef struct {
    fixture f;
    char folder[32];
    struct sockaddr_un address;
    int listener;
} service;

static void start(service *s) {
    const char *script = "LISTEN_PID=$$ LISTEN_FDS=1 exec \"$0\" --memory 64M --log-level error";
    const char *argv[] = {"sh", "-c", script, daemon_program(), NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, s->listener, 3);
    assert_int_equal(posix_spawnp(&s->f.pid, "sh", &actions, NULL, (char *const *)argv, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
}

static void end(service *s, int signal) {
    kill(s->f.pid, signal);
    int outcome;
    assert_int_equal(waitpid(s->f.pid, &outcome, 0), s->f.pid);
    assert_int_equal(outcome, signal == SIGKILL ? SIGKILL : 0);
    s->f.pid = 0;
}

static void restart(service *s, int signal) {
    end(s, signal);
    start(s);
}

static void start_listening(service *s) {
    unlink(s->address.sun_path);
    s->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(s->listener, (struct sockaddr *)&s->address, sizeof s->address), 0);
    assert_int_equal(listen(s->listener, SOMAXCONN), 0);
}

static td_client *connect_to(const service *s, int64_t answer_ms) {
    td_client *client;
    const td_connect_options options = {.size = sizeof options, .address = s->address.sun_path, .answer_ms = answer_ms};
    assert_ok(td_connect(&client, &options, &status));
    return client;
}

static int setup(void **state) {
    static service s;
    alarm(120);
    s = (service){.f.n_descriptors = count_descriptors(), .folder = "/tmp/service-XXXXXX", .address = {AF_UNIX, ""}};
    assert_non_null(mkdtemp(s.folder));
    snprintf(s.address.sun_path, sizeof s.address.sun_path, "%s/socket", s.folder);
    start_listening(&s);
    start(&s);
    s.f.client = connect_to(&s, 0);
    *state = &s;
    return 0;
}

static int teardown(void **state) {
    service *s = *state;
    /* A daemon ends cleanly only once it has started. */
    if (s->f.pid)
        td_close(connect_to(s, 0));
    close(s->listener), unlink(s->address.sun_path), rmdir(s->folder);
    return fixture_teardown(&(void *){&s->f});
}

static td_request *submitted(td_request *r, td_handle **output) {
    assert_ok(td_request_submit(r, output, output != NULL, &status));
    return r;
}

static td_code outcome_of(td_request *r) {
    const td_code code = td_request_result(r, &status);
    td_request_free(r);
    return code;
}

static td_request *publishing(td_client *client, const char *name, size_t size_bytes, uint32_t seed) {
    td_request *r = td_request_new(client, "Publish");
    td_request_add_text(r, "name", name, strlen(name));
    add_pattern(r, "value", size_bytes, seed);
    return r;
}

static void assert_named(td_client *client, const char *name, size_t size_bytes, uint32_t seed) {
    td_handle *x;
    assert_ok(td_get(&x, client, name, TD_NO_WAIT, &status));
    assert_true(holds_pattern(x, size_bytes, seed));
    td_release(x);
}

static void assert_absent(td_client *client, const char *name) {
    assert_fails(td_get(&(td_handle *){NULL}, client, name, TD_NO_WAIT, &status), TD_NOT_FOUND, "");
}

static const int SIGNALS[] = {SIGTERM, SIGKILL};

/* ---- Handles, views and drafts ---- */

static void idle_client_does_not_notice(void **state) {
    service *s = *state;
    for (uint32_t i = 0; i < 2; i++) {
        restart(s, SIGNALS[i]);
        assert_ok(td_request_run(publishing(s->f.client, "small", 64, i), NULL, 0, &status));
        assert_named(s->f.client, "small", 64, i);
        restart(s, SIGNALS[i]);
        publish_pattern(s->f.client, "large", MIB, i);
        assert_named(s->f.client, "large", MIB, i);
    }
}

static void old_handles_are_lost_and_old_views_are_not(void **state) {
    service *s = *state;
    td_client *client = s->f.client;
    td_handle *old = put_pattern(client, MIB, 1), *failed;
    td_view *view = view_pattern(client, MIB, 2);
    td_request *bad = td_request_new(client, "Identity");
    assert_fails(outcome_of(submitted(bad, &failed)), TD_INVALID_ARGUMENT, "input");
    restart(s, SIGKILL);
    td_view *fresh = view_pattern(client, MIB, 3);
    refill(client);
    assert_fails(td_publish(NULL, old, "x", NULL, &status), TD_DATA_LOSS, "restart");
    assert_fails(td_publish(NULL, failed, "x", NULL, &status), TD_INVALID_ARGUMENT, "input");
    assert_true(has_pattern(view, MIB, 2) && has_pattern(fresh, MIB, 3));
    td_release(old), td_release(failed), td_view_release(view), td_view_release(fresh);
    assert_int_equal(counter(client, "handles"), 0);
}

static void inline_fetch_leaves_nothing_to_resume(void **state) {
    service *s = *state;
    td_handle *x = put_pattern(s->f.client, KIB, 0), *fetched;
    td_request *r = td_request_new(s->f.client, "Fetch");
    td_request_add_handle(r, "tensor", x);
    assert_ok(td_request_run(r, &fetched, 1, &status));
    td_release(x);
    restart(s, SIGTERM);
    assert_int_equal(counter(s->f.client, "handles"), 0);
    td_release(fetched);
}

static void more_handles_than_one_request_lists_are_resumed(void **state) {
    service *s = *state;
    enum { N = 70000 };
    static td_handle *pieces[N];
    td_request *r = td_request_new(s->f.client, "Unpack");
    add_pattern(r, "value", N * sizeof(uint32_t), 0);
    td_request_add_int(r, "num", N);
    assert_ok(td_request_run(r, pieces, N, &status));
    restart(s, SIGTERM);
    assert_int_equal(counter(s->f.client, "handles"), N);
    assert_fails(td_publish(NULL, pieces[0], "x", NULL, &status), TD_DATA_LOSS, "");
    for (size_t i = 0; i < N; i++)
        td_release(pieces[i]);
    assert_int_equal(counter(s->f.client, "handles"), 0);
}

static void draft_is_written_and_committed_across_restarts(void **state) {
    service *s = *state;
    enum { SIZE_BYTES = 3 * MIB + 4 };
    td_handle *allocated, *x;
    td_draft *drafts[2];
    assert_ok(td_draft_new(&drafts[0], s->f.client, SIZE_BYTES, &status));
    td_request *r = td_request_new(s->f.client, "Allocate");
    td_request_add_int(r, "size_bytes", SIZE_BYTES);
    assert_ok(td_request_run(r, &allocated, 1, &status));
    restart(s, SIGKILL);
    refill(s->f.client);
    assert_ok(td_draft_open(&drafts[1], allocated, &status));
    td_release(allocated);
    for (uint32_t i = 0; i < 2; i++) {
        fill_pattern(td_draft_bytes(drafts[i]), SIZE_BYTES, i);
        restart(s, SIGNALS[i]);
        assert_ok(td_draft_commit(&x, drafts[i], TD_UINT32, &(int64_t){SIZE_BYTES / 4}, 1, NULL, &status));
        assert_true(holds_pattern(x, SIZE_BYTES, i));
        td_release(x);
        await_counter(s->f.client, "bytes_in_use", 0);
    }
}

/* ---- Requests ---- */

static void waits_carry_on(void **state) {
    service *s = *state;
    td_handle *x, *copy;
    td_request *get = submitted(waiting_get(s->f.client, "x"), &x);
    td_request *identity = td_request_new(s->f.client, "Identity");
    td_request_add_handle(identity, "input", x);
    td_request_free(submitted(identity, &copy));
    td_release(x), td_request_free(get);
    for (size_t i = 0; i < 16; i++) {
        await_counter(s->f.client, "waiters", 2);
        restart(s, i < 13 ? SIGTERM : SIGKILL);
    }
    publish_pattern(s->f.client, "x", MIB, 5);
    assert_true(holds_pattern(copy, MIB, 5));
    td_release(copy);
    assert_int_equal(counter(s->f.client, "handles"), 0);
}

static void wait_keeps_its_deadline(void **state) {
    service *s = *state;
    td_handle *x;
    td_request *r = td_request_new(s->f.client, "Get");
    td_request_add_text(r, "name", "x", 1);
    td_request_add_int(r, "timeout_ms", 100);
    stop_daemon(&s->f);
    assert_false(td_request_wait(submitted(r, &x), 100));
    restart(s, SIGKILL);
    /* The daemon says what it was given. */
    assert_fails(outcome_of(r), TD_DEADLINE_EXCEEDED, "");
    assert_true(strstr(status.message, "after 0 ms") || strstr(status.message, "did not answer"));
    td_release(x);
}

static void write_that_a_crash_may_have_let_through_says_so(void **state) {
    service *s = *state;
    td_client *client = s->f.client;
    td_handle *earlier, *later, *carried;
    td_request *put = td_request_new(client, "Put");
    add_pattern(put, "value", MIB, 0);
    td_request *unsent = publishing(client, "unsent", MIB, 2);
    stop_daemon(&s->f);
    td_request *before = submitted(waiting_get(client, "sent"), &earlier);
    td_request *sent = submitted(publishing(client, "sent", 64, 1), NULL);
    td_request *after = submitted(waiting_get(client, "unsent"), &later);
    submitted(put, &carried);
    assert_ok(td_poll(client, &status));
    restart(s, SIGKILL);
    submitted(unsent, NULL);

    assert_fails(outcome_of(sent), TD_UNAVAILABLE, "outcome of the request is unknown");
    assert_true(status.outcome_unknown);
    /* Sent again, this one could see the write that it came before. */
    assert_fails(outcome_of(before), TD_UNAVAILABLE, "lost the connection");
    assert_false(status.outcome_unknown);
    assert_fails(outcome_of(put), TD_DATA_LOSS, "carried");
    assert_ok(outcome_of(unsent));
    assert_ok(outcome_of(after));
    assert_true(holds_pattern(later, MIB, 2));
    assert_absent(client, "sent");
    td_release(earlier), td_release(later), td_release(carried);
    assert_int_equal(counter(client, "handles"), 0);
}

static void write_that_an_orderly_stop_left_unanswered_is_repeated(void **state) {
    service *s = *state;
    td_client *client = s->f.client;
    td_handle *x;
    td_request *write = td_request_new(client, "Publish"), *pack = td_request_new(client, "Pack");
    td_request_free(submitted(waiting_get(client, "x"), &x));
    td_request_add_handle(pack, "values", x);
    add_pattern(pack, "values", MIB, MIB / 4);
    td_handle *packed, *flat;
    td_request_free(submitted(pack, &packed));
    td_request *reshape = td_request_new(client, "Reshape");
    td_request_add_move(reshape, "tensor", packed);
    td_request_add_ints(reshape, "shape", &(int64_t){-1}, 1);
    td_request_free(submitted(reshape, &flat));
    td_request_add_text(write, "name", "y", 1);
    td_request_add_handle(write, "value", flat);
    submitted(write, NULL);
    td_release(x), td_release(packed), td_release(flat);
    for (int i = 0; i < 2; i++) {
        await_counter(client, "waiters", 4);
        restart(s, SIGTERM);
    }
    publish_pattern(client, "x", MIB, 0);
    assert_ok(outcome_of(write));
    assert_named(client, "y", 2 * MIB, 0);
    assert_int_equal(counter(client, "handles"), 0);
}

static void request_that_is_always_there_at_a_crash_is_given_up(void **state) {
    service *s = *state;
    td_handle *x, *y;
    td_request *get = submitted(waiting_get(s->f.client, "x"), &x);
    td_request *suspect = submitted(snapshot_of_moved(s->f.client, x), &y);
    for (int i = 0; i < 5; i++) {
        await_counter(s->f.client, "waiters", 2);
        restart(s, SIGKILL);
    }
    assert_fails(outcome_of(suspect), TD_UNAVAILABLE, "died 5 times");
    td_request_cancel(get);
    assert_fails(outcome_of(get), TD_CANCELLED, "");
    td_release(x), td_release(y);
}

static void item_is_not_given_without_its_acknowledgement(void **state) {
    service *s = *state;
    for (int seen = 0; seen <= 1; seen++) {
        td_handle *queue = open_queue(s->f.client, 1), *x = put_pattern(s->f.client, 64, 0), *item;
        assert_ok(td_queue_put(queue, x, TD_NO_WAIT, &status));
        td_request *get = submitted(waiting_queue_get(s->f.client, queue), &item);
        counter(s->f.client, "handles");
        assert_true(!seen || td_request_wait(get, TD_NO_WAIT));
        restart(s, SIGTERM);
        /* One that is begun again finds that the queue has gone. */
        assert_fails(outcome_of(get), seen ? TD_ABORTED : TD_DATA_LOSS, "restart");
        assert_false(holds_pattern(item, 64, 0));
        td_release(item), td_release(x), td_release(queue);
    }
}

static void check_repeatable(void *n_checked, const td_op *op) {
    static const char *const undone_or_idempotent =
        " MapGpu OpenArray OpenQueue QueueGet TensorArrayReadV3 TensorArrayGatherV3 "
        "TensorArrayConcatV3 TensorArrayGradV3 TensorArrayGradWithShape ";
    char word[64];
    snprintf(word, sizeof word, " %s ", op->name);
    if (op->mutates && op->n_outputs > 0 && !strstr(undone_or_idempotent, word))
        fail_msg("%s would be repeated after a crash; see td_request_is_unrepeatable", op->name);
    ++*(size_t *)n_checked;
}

static void every_op_with_outputs_can_be_repeated(void **state) {
    const service *s = *state;
    size_t n_checked = 0;
    assert_ok(td_ops(s->f.client, check_repeatable, &n_checked, &status));
    assert_true(n_checked > 40);
}

/* ---- No daemon ---- */

static void write_that_a_stopped_daemon_has_says_so(void **state) {
    const service *s = *state;
    td_handle *queue = open_queue(s->f.client, 1), *x = put_pattern(s->f.client, 64, 0);
    stop_daemon(&s->f);
    assert_fails(td_queue_put(queue, x, 1, &status), TD_DEADLINE_EXCEEDED, "outcome of the request is unknown");
    assert_true(status.outcome_unknown);
    kill(s->f.pid, SIGCONT);
    td_release(queue), td_release(x);
}

static void without_a_listener_calls_fail_and_try_again(void **state) {
    service *s = *state;
    td_handle *x;
    td_view *view = view_pattern(s->f.client, MIB, 1);
    td_request *get = submitted(waiting_get(s->f.client, "x"), &x);
    await_counter(s->f.client, "waiters", 1);
    close(s->listener);
    end(s, SIGKILL);
    assert_fails(outcome_of(get), TD_UNAVAILABLE, "no daemon at");
    assert_fails(td_delete(s->f.client, "x", &status), TD_UNAVAILABLE, "no daemon at");
    assert_false(status.outcome_unknown);
    start_listening(s);
    start(s);
    assert_absent(s->f.client, "x");
    assert_true(has_pattern(view, MIB, 1));
    td_release(x), td_view_release(view);
}

static void daemon_that_never_comes_defeats_no_timeout(void **state) {
    service *s = *state;
    td_client *client = connect_to(s, 50);
    td_handle *x;
    end(s, SIGKILL);
    assert_fails(td_request_run(publishing(client, "x", 64, 0), NULL, 0, &status), TD_UNAVAILABLE, "did not answer");
    assert_false(status.outcome_unknown);
    td_request *cancelled = submitted(publishing(client, "x", 64, 0), NULL);
    td_request_cancel(cancelled);
    assert_fails(outcome_of(cancelled), TD_CANCELLED, "");
    assert_fails(td_get(&x, client, "x", 1, &status), TD_DEADLINE_EXCEEDED, "did not answer");
    td_close(client);
    start(s);
    assert_absent(s->f.client, "x");
}

/* ---- Event loops, threads and forks ---- */

static td_code loop_until_ended(td_client *client, int epoll, td_request *r) {
    while (!td_request_wait(r, TD_NO_WAIT)) {
        assert_int_equal(epoll_wait(epoll, &(struct epoll_event){0}, 1, PATIENCE_MS), 1);
        assert_ok(td_poll(client, &status));
    }
    return outcome_of(r);
}

static void event_loop_registers_its_descriptor_once(void **state) {
    service *s = *state;
    td_client *client = s->f.client;
    const int epoll = epoll_create1(EPOLL_CLOEXEC);
    assert_int_equal(epoll_ctl(epoll, EPOLL_CTL_ADD, td_client_fd(client), &(struct epoll_event){.events = EPOLLIN}),
                     0);
    for (uint32_t i = 0; i < 2; i++) {
        td_request *r = publishing(client, "x", 2 * MIB, i);
        restart(s, SIGNALS[i]);
        assert_ok(loop_until_ended(client, epoll, submitted(r, NULL)));
        assert_named(client, "x", 2 * MIB, i);
    }
    end(s, SIGTERM);
    td_handle *x;
    td_request *get = td_request_new(client, "Get");
    td_request_add_text(get, "name", "x", 1);
    td_request_add_int(get, "timeout_ms", 1);
    assert_fails(loop_until_ended(client, epoll, submitted(get, &x)), TD_DEADLINE_EXCEEDED, "did not answer");
    assert_int_equal(epoll_wait(epoll, &(struct epoll_event){0}, 1, 0), 0);
    td_release(x);
    close(epoll);
}

typedef struct {
    td_client *client;
    atomic_uint n_rounds, n_wrong;
    atomic_bool stop;
} crowd;

/* A value may be lost between its put and its read, but nothing else may go wrong. */
static bool put_and_read(td_client *client, uint32_t seed) {
    const size_t size_bytes = seed % 3 ? 256 * KIB : KIB;
    td_handle *x;
    td_view *view = NULL;
    if (!try_put_pattern(&x, client, size_bytes, seed))
        return status.code == TD_DATA_LOSS;
    const td_code code = td_tensor_data(&view, x, &status);
    td_release(x);
    const bool is_right = code == TD_OK ? has_pattern(view, size_bytes, seed) : code == TD_DATA_LOSS;
    td_view_release(view);
    return is_right;
}

static void *work(void *context) {
    crowd *c = context;
    while (!c->stop)
        c->n_wrong += !put_and_read(c->client, c->n_rounds++);
    return NULL;
}

static void threads_work_through_restarts(void **state) {
    service *s = *state;
    enum { N_THREADS = 4, N_RESTARTS = 20 };
    crowd c = {.client = s->f.client};
    pthread_t threads[N_THREADS];
    for (size_t i = 0; i < N_THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, &c), 0);
    for (size_t i = 0; i < N_RESTARTS; i++) {
        for (const unsigned goal = c.n_rounds + 40; c.n_rounds < goal;)
            counter(c.client, "handles");
        restart(s, SIGNALS[i % 2]);
    }
    c.stop = true;
    for (size_t i = 0; i < N_THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(c.n_wrong, 0);
    await_counter(c.client, "handles", 0);
}

static void forks_before_and_after_a_restart_reconnect(void **state) {
    service *s = *state;
    td_handle *old = put_pattern(s->f.client, MIB, 0);
    td_view *view = view_pattern(s->f.client, MIB, 1);
    pid_t children[2];
    for (size_t i = 0; i < 2; i++) {
        children[i] = fork();
        if (children[i] == 0) {
            raise(SIGSTOP);
            td_handle *x;
            CHECK(td_publish(NULL, old, "x", NULL, &status) == TD_DATA_LOSS);
            CHECK(try_put_pattern(&x, s->f.client, MIB, 2) && holds_pattern(x, MIB, 2) && has_pattern(view, MIB, 1));
            _exit(0);
        }
        assert_int_equal(waitpid(children[i], NULL, WUNTRACED), children[i]);
        if (i == 0)
            restart(s, SIGKILL);
    }
    for (size_t i = 0; i < 2; i++) {
        kill(children[i], SIGCONT);
        assert_exits_cleanly(children[i]);
    }
    td_release(old), td_view_release(view);
}

#define service_test(function) cmocka_unit_test_setup_teardown(function, setup, teardown)

int main(void) {
    const struct CMUnitTest tests[] = {
        service_test(idle_client_does_not_notice),
        service_test(old_handles_are_lost_and_old_views_are_not),
        service_test(inline_fetch_leaves_nothing_to_resume),
        service_test(more_handles_than_one_request_lists_are_resumed),
        service_test(draft_is_written_and_committed_across_restarts),
        service_test(waits_carry_on),
        service_test(wait_keeps_its_deadline),
        service_test(write_that_a_crash_may_have_let_through_says_so),
        service_test(write_that_an_orderly_stop_left_unanswered_is_repeated),
        service_test(request_that_is_always_there_at_a_crash_is_given_up),
        service_test(item_is_not_given_without_its_acknowledgement),
        service_test(every_op_with_outputs_can_be_repeated),
        service_test(write_that_a_stopped_daemon_has_says_so),
        service_test(without_a_listener_calls_fail_and_try_again),
        service_test(daemon_that_never_comes_defeats_no_timeout),
        service_test(event_loop_registers_its_descriptor_once),
        service_test(threads_work_through_restarts),
        service_test(forks_before_and_after_a_restart_reconnect),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
