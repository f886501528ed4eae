/* Deadlines: nanoseconds on the monotonic clock. */
#ifndef TD_DEADLINE_H
#define TD_DEADLINE_H

#include <stdint.h>
#include <time.h>

#define TD_NEVER INT64_MAX

/* How much longer than a timeout to wait for the daemon's own word, before taking the daemon to be stopped. */
enum { TD_GRACE_MS = 1000 };

static inline int64_t td_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* -1 is for ever, as is a timeout too long to count. Other negative ones have already run out. */
static inline int64_t td_deadline(int64_t timeout_ms, int64_t grace_ms) {
    if (timeout_ms == -1 || timeout_ms > INT64_MAX / 2000000)
        return TD_NEVER;
    return td_now() + ((timeout_ms < 0 ? 0 : timeout_ms) + grace_ms) * 1000000;
}

static inline int64_t td_earlier(int64_t a, int64_t b) { return a < b ? a : b; }

/* The time until the deadline, as a timeout_ms. */
static inline int64_t td_left_ms(int64_t deadline) {
    if (deadline == TD_NEVER)
        return -1;
    const int64_t left_ns = deadline - td_now();
    return left_ns > 0 ? (left_ns + 999999) / 1000000 : 0;
}

static inline struct timespec td_timespec(int64_t ns) {
    return ns > 0 ? (struct timespec){.tv_sec = ns / 1000000000, .tv_nsec = ns % 1000000000} : (struct timespec){0};
}

#endif
