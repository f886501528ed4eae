#include "daemon/base/waiter.h"
#include "daemon/device/host/workers.h"
#include "tests/unit/cmocka.h"

#include <stdatomic.h>

typedef struct {
    task task;
    size_t n_rounds, n_chunks;
    atomic_size_t n_on_loop;
    atomic_size_t n_run;
    size_t n_expected;
    atomic_size_t last_chunk;
    atomic_bool *until; /* If set, the task goes on for as many rounds as that stays false. */
    atomic_bool ended, out_of_step;
    bool is_short;
} counting;

static size_t next_round(task *t) {
    counting *c = container_of(t, counting, task);
    c->out_of_step |= c->n_run != c->n_expected;
    if (c->until ? *c->until : c->n_rounds-- == 0)
        return 0;
    c->n_expected += c->n_chunks * (c->n_chunks + 1) / 2;
    return c->n_chunks;
}

static _Thread_local bool is_loop;

static void run_chunk(task *t, size_t chunk) {
    counting *c = container_of(t, counting, task);
    c->n_on_loop += is_loop;
    c->n_run += chunk + 1;
    c->last_chunk = chunk;
}

static void task_ended(mail *m) { container_of(m, counting, task.done)->ended = true; }

static void run_together(counting *tasks, size_t n_tasks, size_t n_threads) {
    uv_loop_t loop;
    mailbox box;
    workers *w;
    is_loop = true;
    assert_int_equal(uv_loop_init(&loop), 0);
    assert_int_equal(mailbox_init(&box, &loop, NULL), TD_OK);
    assert_int_equal(workers_new(&w, n_threads, &box, NULL), TD_OK);
    for (size_t i = 0; i < n_tasks; i++) {
        tasks[i].task = (task){.next_round = next_round, .run = run_chunk, .done.deliver = task_ended};
        tasks[i].task.is_short = tasks[i].is_short;
        workers_submit(w, &tasks[i].task);
    }
    for (size_t i = 0; i < n_tasks; i++) {
        while (!tasks[i].ended)
            uv_run(&loop, UV_RUN_ONCE);
        assert_false(tasks[i].out_of_step);
    }
    workers_free(w);
    mailbox_close(&box);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);
}

static void a_round_starts_when_every_chunk_before_it_has_run_once(void **state) {
    (void)state;
    counting tasks[] = {
        {.n_rounds = 50, .n_chunks = 1}, {.n_rounds = 20, .n_chunks = 3}, {.n_rounds = 3, .n_chunks = 100}};
    run_together(tasks, 3, 4);
    assert_int_equal(tasks[2].n_run, 3 * 5050);
}

static void a_short_task_ends_while_an_endless_one_has_the_only_worker(void **state) {
    (void)state;
    counting tasks[2] = {{.n_chunks = 100, .until = &tasks[1].ended}, {.n_rounds = 2, .n_chunks = 2}};
    run_together(tasks, 2, 1);
    assert_int_equal(tasks[1].n_run, 6);
}

static void tasks_go_forwards_and_backwards_in_turn(void **state) {
    (void)state;
    counting tasks[] = {{.n_rounds = 1, .n_chunks = 5}, {.n_rounds = 2, .n_chunks = 5}, {.n_rounds = 1, .n_chunks = 5}};
    run_together(tasks, 3, 1);
    assert_int_equal(tasks[0].last_chunk, 4);
    assert_int_equal(tasks[1].last_chunk, 0);
    assert_int_equal(tasks[2].last_chunk, 4);
}

/* With more workers than shares, and fewer, and shares that are empty or that no core calls its own. */
static void every_share_is_emptied(void **state) {
    (void)state;
    enum { N_TASKS = 2 * TASK_MAX_SHARES + 1 };
    for (size_t n_threads = 1; n_threads < N_TASKS; n_threads = 2 * n_threads + 1) {
        counting tasks[N_TASKS];
        for (size_t i = 0; i < N_TASKS; i++)
            tasks[i] = (counting){.n_rounds = 2, .n_chunks = i + 1};
        run_together(tasks, N_TASKS, n_threads);
        for (size_t i = 0; i < N_TASKS; i++)
            assert_int_equal(tasks[i].n_run, (i + 1) * (i + 2));
    }
}

static void the_loop_works_only_on_a_short_task_that_is_alone(void **state) {
    (void)state;
    counting alone = {.n_rounds = 1, .n_chunks = 3, .is_short = true}, long_one = {.n_rounds = 1, .n_chunks = 3};
    counting two[] = {alone, alone};
    run_together(&alone, 1, 1);
    run_together(&long_one, 1, 1);
    run_together(two, 2, 1);
    assert_true(alone.n_on_loop > 0);
    assert_int_equal(long_one.n_on_loop + two[0].n_on_loop + two[1].n_on_loop, 0);
}

static void a_short_task_ends_whoever_runs_its_last_chunk(void **state) {
    (void)state;
    for (size_t i = 0; i < 60; i++) {
        counting one = {.n_rounds = 1 + i * i, .n_chunks = 1 + i % 7, .is_short = true};
        run_together(&one, 1, 1 + i % 3);
        assert_int_equal(one.n_run, (1 + i * i) * (1 + i % 7) * (2 + i % 7) / 2);
    }
}

static void a_thread_leaves_taken_cores_and_is_not_pinned(void **state) {
    (void)state;
    cpu_set_t allowed, after;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    for (size_t vacant = 0; vacant < CPU_SETSIZE; vacant++) {
        if (!CPU_ISSET(vacant, &allowed))
            continue;
        cpu_set_t taken = allowed;
        CPU_CLR(vacant, &taken);
        assert_int_equal(core_avoid(&taken), vacant);
    }
    assert_true(CPU_ISSET((size_t)core_avoid(&allowed), &allowed));
    assert_int_equal(sched_getaffinity(0, sizeof after, &after), 0);
    assert_true(CPU_EQUAL(&allowed, &after));
}

static waiter *last_woken;
static void note_wake(waiter *w) { last_woken = w; }

static void a_lock_passes_to_the_longest_waiter(void **state) {
    (void)state;
    waiter w[3] = {{.wake = note_wake}, {.wake = note_wake}, {.wake = note_wake}};
    fair_lock g;
    lock_init(&g);
    assert_true(lock_take(&g, &w[0]));
    for (int i = 1; i < 3; i++) {
        assert_false(lock_take(&g, &w[i]));
        list_append(&g.waiters, &w[i].link);
    }
    lock_release(&g, &w[2]);
    assert_null(last_woken);
    lock_release(&g, &w[0]);
    assert_ptr_equal(last_woken, &w[1]);
    assert_false(lock_take(&g, &w[0]));
    assert_true(lock_take(&g, &w[1]));
    last_woken = NULL;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_round_starts_when_every_chunk_before_it_has_run_once),
        cmocka_unit_test(a_short_task_ends_while_an_endless_one_has_the_only_worker),
        cmocka_unit_test(tasks_go_forwards_and_backwards_in_turn),
        cmocka_unit_test(every_share_is_emptied),
        cmocka_unit_test(the_loop_works_only_on_a_short_task_that_is_alone),
        cmocka_unit_test(a_short_task_ends_whoever_runs_its_last_chunk),
        cmocka_unit_test(a_thread_leaves_taken_cores_and_is_not_pinned),
        cmocka_unit_test(a_lock_passes_to_the_longest_waiter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
