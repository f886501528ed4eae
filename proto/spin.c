#include "proto/spin.h"

#include "proto/resources.h"

#include <sched.h>
#include <time.h>

enum {
    SPIN_NS = 200000, /* Long enough for a producer to copy a few MiB. */
    WAKE_NS = 20000,  /* What a spin saves. */
    MAX_CREDIT_NS = 8000000,
    /* One hiccup of the machine, however long, must not stop spins that have been paying. */
    MAX_CHARGE_NS = MAX_CREDIT_NS / 2,
    /* The credit also grows by this fraction of the time that passes, which bounds the loss where spins never pay. */
    TIME_PER_CREDIT = 1024,
    /* The debt is bounded, so that spinning resumes within seconds once the machine is no longer busy. */
    MAX_DEBT_NS = 2000000,
    MAX_MISSES = 3,
    LOOK_NS = 3000,       /* A small op's reply comes within this, and so with no system call. */
    LONG_YIELD_NS = 1500, /* A yield that finds nobody else to run is shorter. */
};

static void add_credit(td_spin *s, int64_t ns) {
    const int64_t sum = s->credit_ns + ns;
    s->credit_ns = sum > MAX_CREDIT_NS ? MAX_CREDIT_NS : sum < -MAX_DEBT_NS ? -MAX_DEBT_NS : sum;
}

bool td_spin_begin(td_spin *s, int64_t now_ns) {
    add_credit(s, (now_ns - s->start_ns) / TIME_PER_CREDIT);
    s->start_ns = s->now_ns = now_ns;
    return s->credit_ns > 0 && !td_spin_is_discouraged(s) && !td_cores_are_rationed();
}

bool td_spin_may_go_on(const td_spin *s) { return s->now_ns - s->start_ns < SPIN_NS; }

static int64_t read_clock(td_spin *s) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return s->now_ns = now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* The other end may be waiting for this very core, so a thread that shares its core yields at once. */
bool td_spin_look(td_spin *s, bool (*has_news)(void *context), void *context) {
    for (const int64_t end_ns = read_clock(s) + LOOK_NS; has_news && !s->shares_core && s->now_ns < end_ns;
         read_clock(s))
        if (has_news(context))
            return true;
    const int64_t before_ns = s->now_ns;
    sched_yield();
    s->shares_core = read_clock(s) - before_ns > LONG_YIELD_NS;
    return has_news && has_news(context);
}

/* A spin that merely runs out has used an idle core, and costs little. Any time past SPIN_NS means that it lost its
 * core, and is charged too. */
void td_spin_end(td_spin *s) {
    s->n_misses = td_spin_may_go_on(s) ? 0 : s->n_misses + 1;
    const int64_t charge_ns = WAKE_NS + s->now_ns - s->start_ns - SPIN_NS;
    add_credit(s, td_spin_may_go_on(s) ? WAKE_NS : charge_ns < MAX_CHARGE_NS ? -charge_ns : -MAX_CHARGE_NS);
}

bool td_spin_is_discouraged(const td_spin *s) { return s->n_misses >= MAX_MISSES; }

void td_spin_note_message(td_spin *s, int64_t now_ns) {
    if (now_ns - s->start_ns < SPIN_NS)
        s->n_misses = MAX_MISSES - 1;
}
