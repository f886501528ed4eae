/* Something that waits is an entry on a list. Waking it only schedules it: it looks again when its turn comes. */
#ifndef DAEMON_BASE_WAITER_H
#define DAEMON_BASE_WAITER_H

#include "daemon/base/list.h"

#include <stdint.h>

typedef struct waiter {
    list link;
    void (*wake)(struct waiter *w);
    uint64_t place; /* In a line, or 0 until it has joined one. */
} waiter;

/* Takes the longest waiter, if any, off the list. */
static inline void waiters_wake_first(list *waiters) {
    list *node = list_pop(waiters);
    if (node)
        container_of(node, waiter, link)->wake(container_of(node, waiter, link));
}

/* Empties the list, longest waiter first. */
static inline void waiters_wake(list *waiters) {
    while (!list_is_empty(waiters))
        waiters_wake_first(waiters);
}

#endif
