#include "tests/fuzz/support/clock.h"

#include "proto/types.h"

#include <sys/time.h>
#include <time.h>

enum { NS_PER_S = 1000000000, READING_NS = 10000 };

static uint64_t now_ns;

void clock_reset(void) { now_ns = NS_PER_S; }
void clock_advance_ms(uint64_t ms) { now_ns += ms * 1000000; }

/* libFuzzer times its work by the date. */
TD_API int clock_gettime(clockid_t clock, struct timespec *out) { /* NOLINT(readability-inconsistent-*) */
    if (clock == CLOCK_REALTIME) {
        struct timeval date;
        gettimeofday(&date, NULL);
        TIMEVAL_TO_TIMESPEC(&date, out);
    } else {
        now_ns += READING_NS;
        *out = (struct timespec){(time_t)(now_ns / NS_PER_S), (long)(now_ns % NS_PER_S)};
    }
    return 0;
}
