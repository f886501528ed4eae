/* Moves, pipelines, and driving the client from an event loop. */
#include "tests/unit/client/fixture.h"

#include <linux/sockios.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

static void submit_and_forget(td_request *r, td_handle **outputs, size_t n_outputs) {
    assert_ok(td_request_submit(r, outputs, n_outputs, &status));
    td_request_free(r);
}

static td_request *split(td_client *client, td_handle *value, int64_t n) {
    td_request *r = td_request_new(client, "Split");
    td_request_add_move(r, "value", value);
    td_request_add_int(r, "axis", 0);
    td_request_add_int(r, "num_split", n);
    return r;
}

static void pipelined_moves_forward_one_buffer(void **state) {
    const fixture *f = *state;
    td_handle *x = put_pattern(f->client, 40 * MIB, 7);
    const uint64_t allocated = counter(f->client, "buffers_allocated");
    for (int i = 0; i < 5000; i++) {
        td_handle *next;
        submit_and_forget(snapshot_of_moved(f->client, x), &next, 1);
        td_release(x);
        x = next;
    }
    assert_true(holds_pattern(x, 40 * MIB, 7));
    assert_int_equal(counter(f->client, "buffers_allocated"), allocated);
    assert_int_equal(counter(f->client, "handles"), 1);
    td_release(x);
}

static void moved_handle_is_spent_only_if_its_request_succeeds(void **state) {
    const fixture *f = *state;
    td_handle *x = put_pattern(f->client, 16, 1), *pieces[3] = {0};
    td_view *view;
    assert_fails(td_request_run(split(f->client, x, 3), pieces, 3, &status), TD_INVALID_ARGUMENT, "");
    assert_null(pieces[0]);
    assert_true(holds_pattern(x, 16, 1));

    assert_ok(td_request_run(split(f->client, x, 2), pieces, 2, &status));
    assert_int_not_equal(td_tensor_data(&view, x, &status), TD_OK);
    assert_true(holds_pattern(pieces[1], 8, 3));
    td_release(x), td_release(pieces[0]), td_release(pieces[1]);
    assert_int_equal(counter(f->client, "handles"), 0);
}

static void pipeline_reports_its_first_cause_and_leaves_no_handle(void **state) {
    const fixture *f = *state;
    td_handle *x = put_pattern(f->client, MIB, 1), *pieces[3], *last;
    const td_info *info;
    td_request *first = split(f->client, x, 3);
    assert_ok(td_request_submit(first, pieces, 3, &status));
    submit_and_forget(snapshot_of_moved(f->client, pieces[1]), &last, 1);
    td_release(x), td_release(pieces[0]), td_release(pieces[1]), td_release(pieces[2]);

    td_status cause;
    assert_int_equal(td_request_result(first, &cause), TD_INVALID_ARGUMENT);
    assert_fails(td_handle_info(&info, last, &status), TD_INVALID_ARGUMENT, cause.message);
    td_request_free(first);
    td_release(last);
    assert_int_equal(counter(f->client, "handles"), 0);
    assert_int_equal(counter(f->client, "bytes_in_use"), 0);
}

static void release_does_not_overtake_a_request_being_built(void **state) {
    const fixture *f = *state;
    td_handle *x = put_pattern(f->client, MIB, 1), *y;
    td_request *r = td_request_new(f->client, "Identity");
    td_request_add_handle(r, "input", x);
    td_release(x);
    assert_int_equal(counter(f->client, "handles"), 1);
    assert_ok(td_request_run(r, &y, 1, &status));
    assert_true(holds_pattern(y, MIB, 1));
    td_release(y);
}

typedef struct {
    pid_t daemon;
    int socket;
} blockage;

static void *resume_once_full(void *context) {
    const blockage *b = context;
    int room_bytes = 0, used_bytes = 0;
    getsockopt(b->socket, SOL_SOCKET, SO_SNDBUF, &room_bytes, &(socklen_t){sizeof room_bytes});
    while (ioctl(b->socket, SIOCOUTQ, &used_bytes) == 0 && used_bytes < room_bytes)
        usleep(20000);
    kill(b->daemon, SIGCONT);
    return NULL;
}

static void idle_client_does_not_keep_what_it_released(void **state) {
    const fixture *f = *state;
    enum { N_PIECES = 2000 };
    td_client *idle = connect_again(f);
    td_handle *x = put_pattern(idle, N_PIECES * KIB, 0), *pieces[N_PIECES];
    assert_ok(td_request_run(split(idle, x, N_PIECES), pieces, N_PIECES, &status));
    td_release(x);
    /* The releases are more than the socket holds. */
    blockage b = {f->pid, socket_of(idle)};
    assert_int_equal(setsockopt(b.socket, SOL_SOCKET, SO_SNDBUF, &(int){64 * KIB}, sizeof(int)), 0);
    stop_daemon(f);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, resume_once_full, &b), 0);
    /* Each is small, but holds the whole buffer. */
    for (size_t i = 0; i < N_PIECES; i++)
        td_release(pieces[i]);
    pthread_join(thread, NULL);
    await_counter(f->client, "bytes_in_use", 0);
    td_close(idle);
}

static void outputs_may_span_frames(void **state) {
    const fixture *f = *state;
    enum { N_PIECES = 200000 };
    static td_handle *pieces[N_PIECES];
    td_handle *x = put_pattern(f->client, N_PIECES * 4, 0);
    assert_ok(td_request_run(split(f->client, x, N_PIECES), pieces, N_PIECES, &status));
    td_release(x);
    assert_true(holds_pattern(pieces[0], 4, 0) && holds_pattern(pieces[N_PIECES - 1], 4, N_PIECES - 1));
    for (size_t i = 0; i < N_PIECES; i++) {
        td_release(pieces[i]);
        pieces[i] = NULL;
    }
    assert_int_equal(counter(f->client, "handles"), 0);
}

static void mistakes_in_building_are_reported_on_submission(void **state) {
    const fixture *f = *state;
    td_client *other = connect_again(f);
    td_handle *x = put_pattern(other, 8, 0), *y;
    assert_fails(td_request_run(snapshot_of_moved(f->client, x), &y, 1, &status), TD_INVALID_ARGUMENT,
                 "another client");
    assert_fails(td_request_run(snapshot_of_moved(other, NULL), &y, 1, &status), TD_INVALID_ARGUMENT, "NULL handle");
    assert_fails(td_request_run(snapshot_of_moved(other, x), &y, SIZE_MAX, &status), TD_INVALID_ARGUMENT, "outputs");
    assert_fails(td_request_run(snapshot_of_moved(other, x), &y, 0, &status), TD_INVALID_ARGUMENT, "output");
    assert_fails(td_request_run(td_request_new(other, ""), NULL, 0, &status), TD_INVALID_ARGUMENT, "empty");
    assert_fails(td_request_run(td_request_new(other, "Splat"), &y, 1, &status), TD_NOT_FOUND, "Splat");

    static const char text[MIB + 1];
    for (size_t length = MIB; length <= MIB + 1; length++) {
        td_request *r = snapshot_of_moved(other, x);
        td_request_add_text(r, "name", text, length);
        assert_fails(td_request_run(r, &y, 1, &status), TD_INVALID_ARGUMENT, "1048576 bytes");
    }
    assert_true(holds_pattern(x, 8, 0));
    assert_int_equal(counter(other, "handles"), 1);
    td_release(x);
    td_close(other);
}

static void request_is_submitted_once_and_before_its_result(void **state) {
    const fixture *f = *state;
    td_request *r = td_request_new(f->client, "Stats");
    assert_fails(td_request_result(r, &status), TD_FAILED_PRECONDITION, "not been submitted");
    assert_ok(td_request_submit(r, NULL, 0, &status));
    assert_false(td_request_wait(r, TD_NO_WAIT));
    assert_int_equal(poll(&(struct pollfd){.fd = td_client_fd(f->client), .events = POLLIN}, 1, 0), 1);
    assert_fails(td_request_submit(r, NULL, 0, &status), TD_FAILED_PRECONDITION, "already");
    assert_ok(td_request_result(r, &status));
    td_request_free(r);
}

static int unread_bytes(const td_client *client) {
    int n = -1;
    assert_int_equal(ioctl(socket_of(client), SIOCOUTQ, &n), 0);
    return n;
}

static void chain_that_releases_as_it_goes_is_sent_in_batches(void **state) {
    const fixture *f = *state;
    td_handle *x = put_pattern(f->client, 64, 0);
    stop_daemon(f);
    int first_bytes = 0;
    for (int i = 0; i < 20; i++) {
        /* No release sends anything, but a pipeline's first batch leaves once it is full. */
        if (i == 6)
            assert_int_equal(unread_bytes(f->client), first_bytes);
        td_handle *input = x;
        td_request *r = td_request_new(f->client, "Identity");
        td_request_add_handle(r, "input", input);
        assert_ok(td_request_submit(r, &x, 1, &status));
        td_request_free(r), td_release(input);
        if (i == 0) {
            assert_ok(td_poll(f->client, &status));
            first_bytes = unread_bytes(f->client);
        }
    }
    assert_true(unread_bytes(f->client) > first_bytes);
    kill(f->pid, SIGCONT);
    assert_true(holds_pattern(x, 64, 0));
    td_release(x);
}

/* Far more than a socket holds goes each way before anything is awaited. */
static void event_loop_drives_a_deep_pipeline(void **state) {
    const fixture *f = *state;
    enum { DEPTH = 20000, SIZE_BYTES = 400 };
    static td_handle *outputs[DEPTH];
    td_request *last = NULL;
    for (uint32_t i = 0; i < DEPTH; i++) {
        td_request_free(last);
        last = td_request_new(f->client, "Put");
        add_pattern(last, "value", SIZE_BYTES, i);
        assert_ok(td_request_submit(last, &outputs[i], 1, &status));
    }
    while (!td_request_wait(last, TD_NO_WAIT)) {
        struct pollfd socket = {.fd = td_client_fd(f->client), .events = POLLIN};
        assert_int_equal(poll(&socket, 1, PATIENCE_MS), 1);
        assert_ok(td_poll(f->client, &status));
    }
    td_request_free(last);
    for (uint32_t i = 0; i < DEPTH; i++) {
        assert_true(holds_pattern(outputs[i], SIZE_BYTES, i));
        td_release(outputs[i]);
        outputs[i] = NULL;
    }
}

static void everything_may_be_released_after_the_client_closes(void **state) {
    const fixture *f = *state;
    td_client *client = connect_again(f);
    td_handle *x = put_pattern(client, MIB, 0), *awaited, *y;
    td_view *view;
    td_request *unsent = snapshot_of_moved(client, x), *pending = waiting_get(client, "never");
    assert_ok(td_request_submit(pending, &awaited, 1, &status));
    td_close(client);
    assert_fails(td_request_result(pending, &status), TD_UNAVAILABLE, "closed");
    assert_fails(td_request_run(unsent, &y, 1, &status), TD_UNAVAILABLE, "closed");
    assert_fails(td_tensor_data(&view, x, &status), TD_UNAVAILABLE, "closed");
    td_release(x), td_request_free(pending), td_release(awaited);
    await_counter(f->client, "bytes_in_use", 0);
}

static void put_and_forget(td_client *client, uint32_t n_items) {
    td_handle *queue = open_queue(client, 0);
    for (uint32_t i = 0; i < n_items; i++) {
        td_request *r = td_request_new(client, "QueuePut");
        td_request_add_handle(r, "queue", queue);
        add_pattern(r, "value", 64, i);
        td_request_add_int(r, "timeout_ms", TD_FOREVER);
        submit_and_forget(r, NULL, 0);
    }
    td_release(queue);
}

static void closing_finishes_forgotten_writes_unless_they_are_stuck(void **state) {
    const fixture *f = *state;
    enum { N_ITEMS = 20000 };
    td_handle *queue = open_queue(f->client, N_ITEMS);
    /* The second client's item finds the queue full. */
    for (int round = 0; round < 2; round++) {
        td_client *client = connect_again(f);
        put_and_forget(client, round ? 1 : N_ITEMS);
        td_close(client);
        await_counter(f->client, "connections", 1);
        uint64_t length;
        assert_ok(td_length(&length, NULL, queue, &status));
        assert_int_equal(length, N_ITEMS);
    }
    td_release(queue);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        daemon_test(pipelined_moves_forward_one_buffer),
        daemon_test(moved_handle_is_spent_only_if_its_request_succeeds),
        daemon_test(pipeline_reports_its_first_cause_and_leaves_no_handle),
        daemon_test(release_does_not_overtake_a_request_being_built),
        daemon_test(idle_client_does_not_keep_what_it_released),
        daemon_test(outputs_may_span_frames),
        daemon_test(mistakes_in_building_are_reported_on_submission),
        daemon_test(request_is_submitted_once_and_before_its_result),
        daemon_test(chain_that_releases_as_it_goes_is_sent_in_batches),
        daemon_test(event_loop_drives_a_deep_pipeline),
        daemon_test(everything_may_be_released_after_the_client_closes),
        daemon_test(closing_finishes_forgotten_writes_unless_they_are_stuck),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
