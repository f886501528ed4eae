#include "daemon/base/bookkeeping.h"
#include "daemon/base/table.h"
#include "tests/unit/cmocka.h"

enum { N_KEYS = 100000, KEPT_EVERY = 1000 };

static void remove_all_but(table *t, uint64_t step) {
    table_for_each(table_entry, entry, t) {
        if (!step || *(const uint64_t *)entry->hh.key % step != 0) {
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

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_table_that_has_shrunk_gives_its_buckets_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
