#include "daemon/device/host/core.h"

#include <uv.h>

enum {
    YIELD_PERIOD_NS = 50000,
    MAX_YIELD_CREDIT_NS = 10000000,
    /* Long enough for a Python client to read a reply and send its next request. */
    LINGER_NS = 200000,
    /* A yield this long went to a busy process, and the core then counts as crowded for a while. */
    LONG_YIELD_NS = 1000000,
    CROWDED_NS = 100000000,
};

/* Returns the time that others took. */
static int64_t yield(core_yielder *y, int64_t now_ns) {
    sched_yield();
    const int64_t lost_ns = (int64_t)uv_hrtime() - now_ns;
    if (lost_ns > LONG_YIELD_NS)
        y->crowded_until_ns = now_ns + lost_ns + CROWDED_NS;
    return lost_ns;
}

/* Yielding lets the loop and its clients run on a full machine. But a busy process keeps the core for a whole time
 * slice, and giving it one after every chunk makes an op ten times slower. So the time lost to yields is paid from a
 * credit, which grows by half of the time between them. */
void core_yield_if_due(core_yielder *y) {
    const int64_t now_ns = (int64_t)uv_hrtime(), credit_ns = y->credit_ns + (now_ns - y->last_ns) / 2;
    if (now_ns - y->last_ns < YIELD_PERIOD_NS || credit_ns < 0)
        return;
    const int64_t lost_ns = yield(y, now_ns);
    y->last_ns = now_ns + lost_ns;
    y->credit_ns = (credit_ns < MAX_YIELD_CREDIT_NS ? credit_ns : MAX_YIELD_CREDIT_NS) - lost_ns;
}

/* A core that has gone idle takes about 50 µs to wake, and the worker, the loop and the client would each pay that. */
void core_linger(core_yielder *y, const atomic_uint *counter, unsigned seen) {
    int64_t now_ns = (int64_t)uv_hrtime();
    const int64_t end_ns = now_ns + LINGER_NS;
    while (*counter == seen && now_ns < end_ns && now_ns >= y->crowded_until_ns)
        now_ns += yield(y, now_ns);
}

int core_avoid(const cpu_set_t *taken) {
    int core = sched_getcpu();
    cpu_set_t allowed, vacant;
    if (!CPU_ISSET((size_t)core, taken) || sched_getaffinity(0, sizeof allowed, &allowed) < 0)
        return core;
    CPU_AND(&vacant, &allowed, taken);
    CPU_XOR(&vacant, &allowed, &vacant);
    if (CPU_COUNT(&vacant) > 0 && sched_setaffinity(0, sizeof vacant, &vacant) == 0) {
        core = sched_getcpu();
        sched_setaffinity(0, sizeof allowed, &allowed);
    }
    return core;
}
