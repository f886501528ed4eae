/* Waits, timeouts and cancels, and reads that consume. */
#include "tests/unit/client/fixture.h"

#include "client/lib/base/deadline.h"

#include <signal.h>

static const uint32_t values[] = {1, 2};
static const int64_t n_values = 2;
static const td_data pattern = {TD_UINT32, 1, &n_values, values, sizeof values};

static void missing_name_fails_at_once_or_after_the_timeout(void **state) {
    const fixture *f = *state;
    td_handle *x;
    assert_fails(td_get(&x, f->client, "x", TD_NO_WAIT, &status), TD_NOT_FOUND, "'x'");
    assert_fails(td_get(&x, f->client, "x", 0, &status), TD_DEADLINE_EXCEEDED, "");
    assert_fails(td_get(&x, f->client, "x", -3, &status), TD_INVALID_ARGUMENT, "timeout");
    const int64_t not_before = td_deadline(45, 0);
    assert_fails(td_get(&x, f->client, "x", 50, &status), TD_DEADLINE_EXCEEDED, "");
    assert_true(td_now() >= not_before);
    assert_int_equal(counter(f->client, "handles"), 0);
}

static void wait_holds_up_only_users_of_its_output(void **state) {
    const fixture *f = *state;
    td_handle *x, *y;
    td_request *get = waiting_get(f->client, "x");
    assert_ok(td_request_submit(get, &x, 1, &status));
    td_request *user = snapshot_of_moved(f->client, x);
    assert_ok(td_request_submit(user, &y, 1, &status));
    assert_false(td_request_wait(user, 10));
    publish_pattern(f->client, "x", MIB, 4);
    assert_true(holds_pattern(y, MIB, 4));
    assert_true(td_request_wait(get, 0));
    td_request_free(get), td_request_free(user), td_release(x), td_release(y);
}

static void cancel_ends_a_wait(void **state) {
    const fixture *f = *state;
    td_handle *x;
    const td_info *info;
    td_request *get = waiting_get(f->client, "x");
    assert_ok(td_request_submit(get, &x, 1, &status));
    await_counter(f->client, "waiters", 1);
    td_request_cancel(get);
    assert_fails(td_request_result(get, &status), TD_CANCELLED, "");
    assert_fails(td_handle_info(&info, x, &status), TD_CANCELLED, "");
    td_request_free(get), td_release(x);
    assert_int_equal(counter(f->client, "waiters"), 0);
    assert_int_equal(counter(f->client, "handles"), 0);
}

static void timeout_fires_while_the_daemon_is_stopped(void **state) {
    const fixture *f = *state;
    td_handle *x;
    publish_pattern(f->client, "x", MIB, 0);
    stop_daemon(f);
    assert_fails(td_get(&x, f->client, "x", 10, &status), TD_DEADLINE_EXCEEDED, "did not answer");
    td_client *late;
    const td_connect_options options = {
        .size = sizeof options, .address = td_client_address(f->client), .timeout_ms = TD_FOREVER, .answer_ms = 10};
    assert_fails(td_connect(&late, &options, &status), TD_DEADLINE_EXCEEDED, "did not answer");
    kill(f->pid, SIGCONT);
    assert_int_equal(counter(f->client, "handles"), 0);
}

static void daemons_death_ends_waits_and_raises_no_sigpipe(void **state) {
    fixture *f = *state;
    td_client *unaware = connect_again(f);
    td_handle *x;
    td_request *get = waiting_get(f->client, "x");
    assert_ok(td_request_submit(get, &x, 1, &status));
    await_counter(f->client, "waiters", 1);
    kill_daemon(f);
    assert_fails(td_request_result(get, &status), TD_UNAVAILABLE, td_client_address(f->client));
    assert_fails(td_poll(f->client, &status), TD_UNAVAILABLE, "lost the connection");
    assert_fails(td_delete(unaware, "x", &status), TD_UNAVAILABLE, "lost the connection");
    td_request_free(get), td_release(x), td_close(unaware);
}

static td_handle *open_array(td_client *client) {
    td_handle *array;
    const td_array_options options = {.size = sizeof options,
                                      .name = "array",
                                      .dtype = TD_UINT32,
                                      .n_slots = 1,
                                      .dynamic_size = true,
                                      .aggregate = true,
                                      .clear_after_reads = 1};
    assert_ok(td_array_open(&array, client, &options, &status));
    return array;
}

static td_request *start_read(td_handle **out, td_client *client, td_handle *array) {
    td_request *r = td_request_new(client, "TensorArrayReadV3");
    td_request_add_handle(r, "handle", array);
    td_request_add_int(r, "index", 0);
    assert_ok(td_request_submit(r, out, 1, &status));
    return r;
}

static void assert_read_consumes(td_handle *array, int64_t index) {
    td_handle *value;
    assert_ok(td_array_read(&value, array, index, 0, TD_NO_WAIT, &status));
    assert_true(holds_pattern(value, sizeof values, 1));
    td_release(value);
    assert_fails(td_array_read(&value, array, index, 0, TD_NO_WAIT, &status), TD_INVALID_ARGUMENT, "");
}

static void read_waits_for_its_writes(void **state) {
    const fixture *f = *state;
    td_handle *array = open_array(f->client), *sum;
    td_view *view;
    assert_ok(td_array_write(array, 0, &pattern, NULL, &status));
    assert_fails(td_array_read(&sum, array, 0, 2, 10, &status), TD_DEADLINE_EXCEEDED, "");
    assert_ok(td_array_write(array, 0, &pattern, NULL, &status));
    assert_ok(td_array_read(&sum, array, 0, 2, TD_FOREVER, &status));
    assert_ok(td_tensor_data(&view, sum, &status));
    assert_memory_equal(td_view_data(view)->bytes, ((uint32_t[]){2, 4}), sizeof values);
    td_view_release(view), td_release(sum), td_release(array);
}

static void cancel_puts_back_what_a_read_consumed(void **state) {
    const fixture *f = *state;
    td_handle *array = open_array(f->client), *value, *copy;
    assert_ok(td_array_write(array, 0, &pattern, NULL, &status));
    for (int after_its_reply = 0; after_its_reply <= 1; after_its_reply++) {
        td_request *read = start_read(&value, f->client, array);
        assert_true(!after_its_reply || td_request_wait(read, PATIENCE_MS));
        td_request_cancel(read);
        assert_fails(td_request_result(read, &status), TD_CANCELLED, "");
        assert_false(holds_pattern(value, sizeof values, 1));
        assert_fails(td_request_run(snapshot_of_moved(f->client, value), &copy, 1, &status), TD_CANCELLED, "");
        td_request_free(read), td_release(value);
    }
    assert_read_consumes(array, 0);
    td_release(array);
    assert_int_equal(counter(f->client, "handles"), 0);
}

static void disconnect_puts_back_a_read_whose_result_was_not_taken(void **state) {
    const fixture *f = *state;
    td_client *reader = connect_again(f);
    td_handle *array = open_array(f->client), *theirs = open_array(reader), *value;
    assert_ok(td_array_write(array, 0, &pattern, NULL, &status));
    td_request *read = start_read(&value, reader, theirs);
    assert_true(td_request_wait(read, PATIENCE_MS));
    td_close(reader);
    assert_fails(td_request_result(read, &status), TD_UNAVAILABLE, "closed");
    await_counter(f->client, "connections", 1);
    assert_read_consumes(array, 0);
    td_request_free(read), td_release(value), td_release(theirs), td_release(array);
}

static void read_stays_consumed_if_its_client_closes_at_once(void **state) {
    const fixture *f = *state;
    td_handle *array = open_array(f->client), *value;
    for (int64_t index = 0; index < 50; index++) {
        td_client *reader = connect_again(f);
        td_handle *theirs = open_array(reader);
        assert_ok(td_array_write(array, index, &pattern, NULL, &status));
        assert_ok(td_array_read(&value, theirs, index, 0, TD_NO_WAIT, &status));
        td_close(reader), td_release(value), td_release(theirs);
        await_counter(f->client, "connections", 1);
        assert_fails(td_array_read(&value, array, index, 0, TD_NO_WAIT, &status), TD_INVALID_ARGUMENT, "");
    }
    td_release(array);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        daemon_test(missing_name_fails_at_once_or_after_the_timeout),
        daemon_test(wait_holds_up_only_users_of_its_output),
        daemon_test(cancel_ends_a_wait),
        daemon_test(timeout_fires_while_the_daemon_is_stopped),
        daemon_test(daemons_death_ends_waits_and_raises_no_sigpipe),
        daemon_test(read_waits_for_its_writes),
        daemon_test(cancel_puts_back_what_a_read_consumed),
        daemon_test(disconnect_puts_back_a_read_whose_result_was_not_taken),
        daemon_test(read_stays_consumed_if_its_client_closes_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
