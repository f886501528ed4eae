#include "daemon/base/bookkeeping.h"
#include "daemon/base/table.h"
#include "tests/unit/cmocka.h"

#include <stdio.h>
#include <stdlib.h>

enum { N_KEYS = 100000, KEPT_EVERY = 1000 };

static void remove_all_but(table *t, uint64_t step) {
    table_for_each(table_entry, entry, t) {
        if (!step || *(const uint64_t *)entry->key % step != 0) {
            table_remove(t, entry);
            bookkeeping_free(entry);
        }
    }
}

static void a_table_that_has_shrunk_gives_its_buckets_back(void **state) {
    (void)state;
    table t = {0};
    for (int round = 0; round < 2; round++) {
        for (uint64_t key = 0; key < N_KEYS; key++)
            assert_true(table_find_number(&t, key) || table_add_new(&t, sizeof(table_entry), &key, sizeof key));
        assert_int_equal(table_count(&t), N_KEYS);
        remove_all_but(&t, KEPT_EVERY);
        assert_in_range(bookkeeping.used_bytes, 1, 100 << 10);
        for (uint64_t key = 0; key < N_KEYS; key++)
            assert_int_equal(table_find_number(&t, key) != NULL, key % KEPT_EVERY == 0);
    }
    remove_all_but(&t, 0);
    assert_int_equal(bookkeeping.used_bytes, 0);
}

/* Keys come and go at random, while the share of them that is present rises and falls. */
static void a_table_keeps_its_keys_and_their_order_at_every_size(void **state) {
    (void)state;
    enum { N_NAMES = 5000, N_STEPS = 200000, WAVE_STEPS = 40000 };
    typedef struct {
        table_entry entry;
        int step;
    } named;
    static named *present[N_NAMES];
    table t = {0};
    srand48(1);
    for (int step = 0; step < N_STEPS; step++) {
        const size_t i = (size_t)lrand48() % N_NAMES;
        char name[32];
        const size_t length = (size_t)snprintf(name, sizeof name, "%0*zu", (int)(i % 12), i);
        assert_ptr_equal(table_find(&t, name, length), present[i]);
        const bool is_wanted = lrand48() % 50 == 0 || step / WAVE_STEPS % 2 == 0;
        if (is_wanted && !present[i]) {
            assert_non_null(present[i] = table_add_new(&t, sizeof(named), name, length));
            present[i]->step = step;
        } else if (!is_wanted && present[i]) {
            table_remove(&t, &present[i]->entry);
            bookkeeping_free(present[i]);
            present[i] = NULL;
        }
    }
    int last_step = -1;
    size_t n = 0;
    table_for_each(named, e, &t) {
        assert_true(e->step > last_step);
        last_step = e->step;
        n++;
    }
    assert_int_equal(n, table_count(&t));
    remove_all_but(&t, 0);
    assert_int_equal(bookkeeping.used_bytes, 0);
}

static void a_cursor_passes_over_what_is_removed_ahead_of_it(void **state) {
    (void)state;
    table t = {0};
    table_entry entries[4];
    const uint64_t keys[] = {1, 2, 3, 4};
    for (size_t i = 0; i < 4; i++)
        table_add(&t, &entries[i], &keys[i], sizeof *keys);
    table_cursor cursor;
    table_cursor_open(&cursor, &t);
    assert_ptr_equal(table_cursor_next(&cursor), &entries[0]);
    table_remove(&t, &entries[1]);
    assert_ptr_equal(table_cursor_next(&cursor), &entries[2]);
    table_remove(&t, &entries[3]);
    assert_null(table_cursor_next(&cursor));
    table_cursor_close(&cursor);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_table_that_has_shrunk_gives_its_buckets_back),
                                       cmocka_unit_test(a_table_keeps_its_keys_and_their_order_at_every_size),
                                       cmocka_unit_test(a_cursor_passes_over_what_is_removed_ahead_of_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
