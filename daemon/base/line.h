/* Waiters for something that each of them uses up, where waking a thousand to serve one would be quadratic.
 *
 * Those that doze are woken one for each change. Only a waiter that is sure to look promptly may doze, and if it then
 * leaves with nothing, it must nudge the next. The alert ones are all woken by every change. Both kinds are woken in
 * the order in which they first joined, so that neither starves the other. */
#ifndef DAEMON_BASE_LINE_H
#define DAEMON_BASE_LINE_H

#include "daemon/base/waiter.h"

typedef struct {
    list dozing, alert;
    uint64_t last_place;
} waiting_line;

static inline void line_init(waiting_line *l) {
    list_init(&l->dozing);
    list_init(&l->alert);
    l->last_place = 0;
}

static inline bool line_is_empty(const waiting_line *l) {
    return list_is_empty(&l->dozing) && list_is_empty(&l->alert);
}

static inline uint64_t line_place(const list *node) { return container_of(node, waiter, link)->place; }

/* `kind` is one of the line's two lists. A waiter that was woken for nothing keeps its place: a dozing one was at the
 * front, and the alert ones come back in order. */
static inline void line_join(waiting_line *l, list *kind, waiter *w) {
    list *later = kind == &l->dozing && w->place ? kind->next : kind;
    if (!w->place)
        w->place = ++l->last_place;
    while (later != kind && line_place(later) < w->place)
        later = later->next;
    while (later->prev != kind && line_place(later->prev) > w->place)
        later = later->prev;
    list_append(later, &w->link);
}

/* Wakes the one that has dozed longest. */
static inline void line_nudge(waiting_line *l) { waiters_wake_first(&l->dozing); }

/* For a change that one waiter can use. */
static inline void line_wake(waiting_line *l) {
    const uint64_t first_dozing = list_is_empty(&l->dozing) ? 0 : line_place(l->dozing.next);
    while (!list_is_empty(&l->alert) && line_place(l->alert.next) < first_dozing)
        waiters_wake_first(&l->alert);
    line_nudge(l);
    waiters_wake(&l->alert);
}

/* For a change that ends every wait. */
static inline void line_dismiss(waiting_line *l) {
    waiters_wake(&l->dozing);
    waiters_wake(&l->alert);
}

#endif
