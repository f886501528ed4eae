/* A forked child goes on using its client. It must not return to CMocka, so its checks become its exit status. */
#include "tests/unit/client/fixture.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void check(bool holds, int line) {
    if (holds)
        return;
    fprintf(stderr, "the child failed at line %d; the last failure was: %s\n", line, status.message);
    _exit(1);
}
#define CHECK(condition) check((condition), __LINE__)

static void check_makes_and_reads(td_client *client) {
    td_handle *made;
    CHECK(try_put_pattern(&made, client, MIB, 9) && holds_pattern(made, MIB, 9));
    td_release(made);
}

static void child_keeps_handles_that_its_dead_parent_released(void **state) {
    const fixture *f = *state;
    const pid_t parent = fork();
    if (parent == 0) {
        td_handle *x, *go;
        CHECK(try_put_pattern(&x, f->client, MIB, 1));
        if (fork() != 0) {
            td_release(x);
            _exit(0);
        }
        CHECK(!td_get(&go, f->client, "go", PATIENCE_MS, &status) && !td_publish(NULL, x, "x", NULL, &status));
        _exit(0);
    }
    assert_exits_cleanly(parent);
    await_counter(f->client, "waiters", 1);
    await_counter(f->client, "connections", 2);
    refill(f->client);
    publish_pattern(f->client, "go", 4, 0);
    td_handle *x;
    assert_ok(td_get(&x, f->client, "x", PATIENCE_MS, &status));
    assert_true(holds_pattern(x, MIB, 1));
    td_release(x);
}

static void child_cannot_disturb_its_parent(void **state) {
    const fixture *f = *state;
    td_view *view = view_pattern(f->client, MIB, 2);
    td_handle *x = put_pattern(f->client, MIB, 1), *awaited, *y;
    td_draft *draft;
    td_request *get = waiting_get(f->client, "later");
    assert_ok(td_request_submit(get, &awaited, 1, &status));
    assert_ok(td_draft_new(&draft, f->client, MIB, &status));
    fill_pattern(td_draft_bytes(draft), MIB, 3);
    const pid_t child = fork();
    if (child == 0) {
        CHECK(td_request_result(get, &status) == TD_UNAVAILABLE && strstr(status.message, "forked"));
        CHECK(td_draft_commit(&y, draft, TD_UINT8, &(int64_t){MIB}, 1, NULL, &status) &&
              strstr(status.message, "forked"));
        td_request *add = td_request_new(f->client, "AddN");
        td_request_add_move(add, "inputs", x);
        add_pattern(add, "inputs", MIB, 1);
        CHECK(td_request_run(add, &y, 1, &status) == TD_OK);
        check_makes_and_reads(f->client);
        td_view_release(view), td_release(x), td_release(y), td_release(awaited), td_request_free(get);
        td_close(f->client);
        _exit(0);
    }
    assert_exits_cleanly(child);
    refill(f->client);
    publish_pattern(f->client, "later", 4, 4);
    assert_ok(td_draft_commit(&y, draft, TD_UINT32, &(int64_t){MIB / 4}, 1, NULL, &status));
    assert_true(has_pattern(view, MIB, 2) && holds_pattern(x, MIB, 1));
    assert_true(holds_pattern(y, MIB, 3) && holds_pattern(awaited, 4, 4));
    td_view_release(view), td_release(x), td_release(y), td_release(awaited), td_request_free(get);
    await_counter(f->client, "connections", 1);
}

static td_code commit_in_request(td_handle **out, td_client *client, td_draft *draft) {
    td_request *r = td_request_new(client, "Snapshot");
    td_request_add_draft(r, "input", draft, TD_UINT32, &(int64_t){MIB / 4}, 1);
    return td_request_run(r, out, 1, &status);
}

/* The child writes before the commit and after it. */
static void check_childs_writes_arrive(td_client *client, bool in_request, bool has_descriptors) {
    td_draft *draft;
    td_handle *x;
    assert_ok(td_draft_new(&draft, client, MIB, &status));
    struct rlimit old;
    getrlimit(RLIMIT_NOFILE, &old);
    if (!has_descriptors)
        exhaust_descriptors();
    const pid_t child = fork();
    setrlimit(RLIMIT_NOFILE, &old);
    if (child == 0) {
        for (uint32_t seed = 1; seed <= 2; seed++) {
            fill_pattern(td_draft_bytes(draft), MIB, seed);
            raise(SIGSTOP);
        }
        _exit(1);
    }
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    assert_ok(in_request ? commit_in_request(&x, client, draft)
                         : td_draft_commit(&x, draft, TD_UINT32, &(int64_t){MIB / 4}, 1, NULL, &status));
    td_handle *later = put_pattern(client, MIB, 9);
    kill(child, SIGCONT);
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    assert_true(holds_pattern(x, MIB, 1) && holds_pattern(later, MIB, 9));
    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, NULL, 0), child);
    td_release(x), td_release(later);
}

static void childs_writes_to_a_draft_arrive_until_the_commit(void **state) {
    const fixture *f = *state;
    check_childs_writes_arrive(f->client, false, true);
    check_childs_writes_arrive(f->client, true, true);
    await_counter(f->client, "bytes_in_use", 0);
    check_childs_writes_arrive(f->client, false, false);
}

static void child_cannot_open_its_parents_allocation(void **state) {
    const fixture *f = *state;
    td_handle *allocated;
    td_draft *draft;
    td_request *r = td_request_new(f->client, "Allocate");
    td_request_add_int(r, "size_bytes", MIB);
    assert_ok(td_request_run(r, &allocated, 1, &status));
    const pid_t child = fork();
    if (child == 0) {
        CHECK(td_draft_open(&draft, allocated, &status) == TD_FAILED_PRECONDITION && strstr(status.message, "forked"));
        _exit(0);
    }
    assert_exits_cleanly(child);
    assert_ok(td_draft_open(&draft, allocated, &status));
    td_draft_abort(draft), td_release(allocated);
}

static void handles_pass_down_generations_that_never_used_them(void **state) {
    const fixture *f = *state;
    td_handle *x = put_pattern(f->client, MIB, 1);
    const pid_t child = fork();
    if (child == 0) {
        for (int generation = 0; generation < 3; generation++) {
            int outcome = -1;
            const pid_t next = fork();
            if (next != 0)
                _exit(waitpid(next, &outcome, 0) != next || outcome != 0);
        }
        CHECK(holds_pattern(x, MIB, 1));
        _exit(0);
    }
    assert_exits_cleanly(child);
    td_release(x);
    await_counter(f->client, "bytes_in_use", 0);
}

/* The child's old mapping of the segment has no mark of its new connection, so it must not serve a new view. */
static void childs_new_view_outlives_its_own_connection(void **state) {
    const fixture *f = *state;
    td_view *inherited = view_pattern(f->client, MIB, 1);
    publish_pattern(f->client, "x", MIB, 2);
    const pid_t child = fork();
    if (child == 0) {
        td_handle *x;
        td_view *view;
        CHECK(!td_get(&x, f->client, "x", TD_NO_WAIT, &status) && !td_tensor_data(&view, x, &status));
        close(socket_of(f->client));
        raise(SIGSTOP);
        CHECK(has_pattern(view, MIB, 2) && has_pattern(inherited, MIB, 1));
        _exit(0);
    }
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    td_view_release(inherited);
    assert_ok(td_delete(f->client, "x", &status));
    await_counter(f->client, "connections", 1);
    refill(f->client);
    kill(child, SIGCONT);
    assert_exits_cleanly(child);
}

static void check_handle_is_lost(const fixture *f, td_handle *x, const char *cause) {
    CHECK(td_publish(NULL, x, "x", NULL, &status) == TD_FAILED_PRECONDITION);
    CHECK(strstr(status.message, "did not survive the fork") && strstr(status.message, cause));
    td_release(x);
    check_makes_and_reads(f->client);
    _exit(0);
}

static void fork_without_descriptors_loses_the_handles_but_not_the_client(void **state) {
    const fixture *f = *state;
    td_handle *x = put_pattern(f->client, MIB, 1);
    const struct rlimit old = exhaust_descriptors();
    const pid_t child = fork();
    setrlimit(RLIMIT_NOFILE, &old);
    if (child == 0)
        check_handle_is_lost(f, x, "file descriptors");
    assert_exits_cleanly(child);
    assert_true(holds_pattern(x, MIB, 1));
    td_release(x);
    await_counter(f->client, "bytes_in_use", 0);
}

static void fork_gives_up_on_a_stopped_daemon(void **state) {
    const fixture *f = *state;
    td_handle *x = put_pattern(f->client, MIB, 1);
    stop_daemon(f);
    const pid_t child = fork();
    if (child == 0)
        check_handle_is_lost(f, x, "did not answer");
    kill(f->pid, SIGCONT);
    assert_exits_cleanly(child);
    assert_true(holds_pattern(x, MIB, 1));
    td_release(x);
    await_counter(f->client, "connections", 1);
}

static void child_without_handles_connects_only_when_it_must(void **state) {
    fixture *f = *state;
    const pid_t child = fork();
    if (child == 0) {
        raise(SIGSTOP);
        CHECK(td_delete(f->client, "x", &status) == TD_UNAVAILABLE && strstr(status.message, "no daemon"));
        _exit(0);
    }
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    assert_int_equal(counter(f->client, "connections"), 1);
    kill_daemon(f);
    kill(child, SIGCONT);
    assert_exits_cleanly(child);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        daemon_test(child_keeps_handles_that_its_dead_parent_released),
        daemon_test(child_cannot_disturb_its_parent),
        daemon_test(childs_writes_to_a_draft_arrive_until_the_commit),
        daemon_test(child_cannot_open_its_parents_allocation),
        daemon_test(handles_pass_down_generations_that_never_used_them),
        daemon_test(childs_new_view_outlives_its_own_connection),
        daemon_test(fork_without_descriptors_loses_the_handles_but_not_the_client),
        daemon_test(fork_gives_up_on_a_stopped_daemon),
        daemon_test(child_without_handles_connects_only_when_it_must),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
