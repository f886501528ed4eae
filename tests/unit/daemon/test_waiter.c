/* Whom a wait queue wakes. Times are set far from the clock's, so that no test depends on how long it takes. */
#include "daemon/base/waiter.h"
#include "tests/unit/cmocka.h"

enum { N_WAITERS = 4 };
static const uint64_t FAR_AHEAD_NS = UINT64_MAX / 2;

static waiter line[N_WAITERS];
static const waiter *last_woken;
static wait_queue queue;

static void note_waking(waiter *w) { last_woken = w; }

static int line_up(void **state) {
    (void)state;
    wait_queue_init(&queue);
    for (waiter *w = line; w < line + N_WAITERS; w++) {
        *w = (waiter){.wake = note_waking};
        wait_queue_join(&queue, &queue.wake_one, w);
    }
    return 0;
}

static void assert_wakes(size_t i) {
    wait_queue_notify(&queue);
    assert_ptr_equal(last_woken, &line[i]);
}

static void waiters_that_are_woken_for_nothing_keep_their_places(void **state) {
    (void)state;
    wait_queue_wake_all(&queue);
    const size_t order[N_WAITERS] = {3, 0, 2, 1};
    for (size_t i = 0; i < N_WAITERS; i++)
        wait_queue_join(&queue, &queue.wake_one, &line[order[i]]);
    for (size_t i = 0; i < N_WAITERS; i++)
        assert_wakes(i);
}

static void only_a_waiter_that_has_just_returned_goes_first(void **state) {
    (void)state;
    line[3].return_ns = FAR_AHEAD_NS;
    line[2].return_ns = 1;
    queue.slice_end_ns = FAR_AHEAD_NS;
    assert_wakes(3);
    assert_wakes(0);
}

static void the_first_waiter_is_woken_once_a_slice_has_ended(void **state) {
    (void)state;
    line[3].return_ns = FAR_AHEAD_NS;
    for (size_t i = 0; i < N_WAITERS - 1; i++) {
        queue.slice_end_ns = 1;
        assert_wakes(i);
        assert_in_range(queue.slice_end_ns, WAIT_SLICE_NS, FAR_AHEAD_NS);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(waiters_that_are_woken_for_nothing_keep_their_places, line_up),
        cmocka_unit_test_setup(only_a_waiter_that_has_just_returned_goes_first, line_up),
        cmocka_unit_test_setup(the_first_waiter_is_woken_once_a_slice_has_ended, line_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
