/* On a made-up clock, and with a made-up quota. */
#include "proto/resources.h"
#include "proto/spin.h"
#include "tests/unit/cmocka.h"

#define US INT64_C(1000)
#define SECOND INT64_C(1000000000)

static bool has_quota;
bool td_cores_are_rationed(void) { return has_quota; }

/* The share of ten seconds that is spent in spins, when a message comes after wait_ns and each look takes look_ns. */
static double share_spinning(td_spin *s, int64_t *now_ns, int64_t wait_ns, int64_t look_ns) {
    int64_t spun_ns = 0;
    for (const int64_t end_ns = *now_ns + 10 * SECOND; *now_ns < end_ns;) {
        const int64_t start_ns = *now_ns;
        if (td_spin_begin(s, start_ns)) {
            while (*now_ns < start_ns + wait_ns && td_spin_may_go_on(s))
                s->now_ns = *now_ns += look_ns;
            td_spin_end(s);
            spun_ns += *now_ns - start_ns;
        }
        *now_ns = *now_ns > start_ns + wait_ns ? *now_ns : start_ns + wait_ns;
        if (td_spin_is_discouraged(s))
            td_spin_note_message(s, *now_ns);
    }
    return (double)spun_ns / (10 * SECOND);
}

static void it_spins_only_while_that_pays(void **state) {
    (void)state;
    td_spin s = {0};
    int64_t now_ns = SECOND;
    assert_true(share_spinning(&s, &now_ns, 20 * US, 10 * US) > 0.99);
    /* A slow peer, and then a busy machine. */
    assert_true(share_spinning(&s, &now_ns, 1000 * US, 10 * US) < 0.0001);
    assert_true(share_spinning(&s, &now_ns, 20 * US, 3000 * US) < 0.005);
    assert_true(share_spinning(&s, &now_ns, 20 * US, 10 * US) > 0.75);
    has_quota = true;
    assert_true(share_spinning(&s, &now_ns, 20 * US, 10 * US) == 0);
}

static void one_hiccup_does_not_stop_it(void **state) {
    (void)state;
    td_spin s = {0};
    int64_t now_ns = SECOND;
    has_quota = false;
    assert_true(share_spinning(&s, &now_ns, 20 * US, 10 * US) > 0.99);
    assert_true(td_spin_begin(&s, now_ns));
    s.now_ns = now_ns += SECOND / 10;
    td_spin_end(&s);
    assert_true(td_spin_begin(&s, now_ns));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_spins_only_while_that_pays),
                                       cmocka_unit_test(one_hiccup_does_not_stop_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
