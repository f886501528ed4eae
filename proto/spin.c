#include "proto/spin.h"

#include "proto/resources.h"

enum {
    SPIN_NS = 200000, /* Long enough for a producer to copy a few MiB. */
    WAKE_NS = 20000,  /* What a spin saves. */
    MAX_CREDIT_NS = 2000000,
    /* The credit also grows by this fraction of the time that passes, which bounds the loss where spins never pay. */
    TIME_PER_CREDIT = 1024,
    /* The debt is bounded, so that spinning soon resumes after the whole process has been stopped. */
    MAX_DEBT_NS = 2000000,
};

static void add_credit(td_spin *s, int64_t ns) {
    const int64_t sum = s->credit_ns + ns;
    s->credit_ns = sum > MAX_CREDIT_NS ? MAX_CREDIT_NS : sum < -MAX_DEBT_NS ? -MAX_DEBT_NS : sum;
}

bool td_spin_begin(td_spin *s, int64_t now_ns) {
    add_credit(s, (now_ns - s->start_ns) / TIME_PER_CREDIT);
    s->start_ns = now_ns;
    return s->credit_ns > 0 && !td_cores_are_rationed();
}

bool td_spin_may_go_on(const td_spin *s, int64_t now_ns) { return now_ns - s->start_ns < SPIN_NS; }

/* A spin that merely runs out has used an idle core, and costs little. Any time past SPIN_NS means that it lost its
 * core, and is charged in full. */
void td_spin_end(td_spin *s, int64_t now_ns) {
    add_credit(s, td_spin_may_go_on(s, now_ns) ? WAKE_NS : -WAKE_NS - (now_ns - s->start_ns - SPIN_NS));
}
