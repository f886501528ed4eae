#include "daemon/base/chore.h"
#include "daemon/base/journal.h"
#include "daemon/base/waiter.h"
#include "tests/unit/cmocka.h"

static uv_loop_t loop;
static int n_passes;
static bool is_closed;

static int open_loop(void **state) {
    (void)state;
    n_passes = 0;
    is_closed = false;
    uv_loop_init(&loop);
    chores_init(&loop);
    return 0;
}

static int close_loop(void **state) {
    (void)state;
    if (!is_closed)
        chores_close();
    uv_run(&loop, UV_RUN_DEFAULT);
    return chores_are_under_way() || uv_loop_close(&loop);
}

static void go_round(void) {
    n_passes++;
    uv_run(&loop, UV_RUN_NOWAIT);
}

/* Works until the loop has gone round so many times, and then sets the number to 0. */
static void await_passes(void *context) {
    int *n = context;
    while (n_passes < *n)
        chore_pause();
    *n = 0;
}

static void chores_take_turns_with_the_loop_and_each_other(void **state) {
    (void)state;
    int slow = 6, quick = 2;
    chore_run(await_passes, &slow);
    chore_run(await_passes, &quick);
    assert_false(chore_is_running());
    while (quick)
        go_round();
    assert_int_equal(slow, 6);
    while (chores_are_under_way())
        go_round();
    assert_int_equal(slow, 0);
}

static void start_inner(void *n) { chore_run(await_passes, n); }

static void a_chore_outlasts_the_one_that_started_it(void **state) {
    (void)state;
    int n = 3;
    chore_run(start_inner, &n);
    assert_int_equal(chores.n_unfinished, 1);
    while (chores_are_under_way())
        go_round();
    assert_int_equal(n, 0);
}

static void outlast_turn_in_transaction(void *has_ended) {
    journal_begin();
    uv_sleep(2);
    chore_pause_if_due();
    journal_end();
    *(bool *)has_ended = true;
    chore_pause_if_due();
}

static void a_chore_does_not_pause_in_its_own_transaction(void **state) {
    (void)state;
    bool has_ended = false;
    journal_begin();
    chore_run(outlast_turn_in_transaction, &has_ended);
    journal_end();
    assert_true(has_ended);
    assert_true(chores_are_under_way());
}

static void note_wake(waiter *w) { w->place = 1; }

static void a_client_can_wait_for_its_own_cleanup(void **state) {
    (void)state;
    int own = 1, others = 50;
    waiter w = {.wake = note_wake};
    chores.client = 1;
    chore_run_cleanup(await_passes, &own);
    chores.client = 2;
    chore_run_cleanup(await_passes, &others);
    assert_null(chores_cleanup_waiters(3));
    list_append(chores_cleanup_waiters(1), &w.link);
    while (!w.place)
        go_round();
    assert_int_equal(own, 0);
    assert_null(chores_cleanup_waiters(1));
    while (chores_cleanup_waiters(0))
        go_round();
    assert_int_equal(others, 0);
}

static void await_closing(void *has_ended) {
    while (!is_closed)
        chore_pause();
    *(bool *)has_ended = true;
}

static void closing_finishes_every_chore(void **state) {
    (void)state;
    bool has_ended = false;
    chore_run(await_closing, &has_ended);
    is_closed = true;
    chores_close();
    assert_true(has_ended);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, open_loop, close_loop)
    const struct CMUnitTest tests[] = {
        TEST(chores_take_turns_with_the_loop_and_each_other),
        TEST(a_chore_outlasts_the_one_that_started_it),
        TEST(a_chore_does_not_pause_in_its_own_transaction),
        TEST(a_client_can_wait_for_its_own_cleanup),
        TEST(closing_finishes_every_chore),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
