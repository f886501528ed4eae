/* Waiters for something that each of them uses up, where waking a thousand to serve one would be quadratic.
 *
 * Those that doze are woken one for each change. Only a waiter that is sure to look promptly may doze, and if it then
 * leaves with nothing, it must nudge the next. The alert ones are all woken by every change. */
#ifndef DAEMON_BASE_LINE_H
#define DAEMON_BASE_LINE_H

#include "daemon/base/waiter.h"

typedef struct {
    list dozing, alert;
} waiting_line;

static inline void line_init(waiting_line *l) {
    list_init(&l->dozing);
    list_init(&l->alert);
}

static inline bool line_is_empty(const waiting_line *l) {
    return list_is_empty(&l->dozing) && list_is_empty(&l->alert);
}

/* Wakes the one that has dozed longest. */
static inline void line_nudge(waiting_line *l) { waiters_wake_first(&l->dozing); }

/* For a change that one waiter can use. */
static inline void line_wake(waiting_line *l) {
    line_nudge(l);
    waiters_wake(&l->alert);
}

/* For a change that ends every wait. */
static inline void line_dismiss(waiting_line *l) {
    waiters_wake(&l->dozing);
    waiters_wake(&l->alert);
}

#endif
