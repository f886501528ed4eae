/* Waiting on the loop thread. A waiter is an entry on a list. Waking a waiter only schedules it, and it looks again at
 * what it wants when its turn comes. */
#ifndef DAEMON_BASE_WAITER_H
#define DAEMON_BASE_WAITER_H

#include "daemon/base/list.h"

#include <stdint.h>

typedef struct waiter {
    list link;
    void (*wake)(struct waiter *w);
    uint64_t place;     /* In a wait queue, or 0 until it has joined one. */
    uint64_t return_ns; /* When the waiter came, if a wait queue had served its client before, or else 0. */
} waiter;

/* Wakes the longest waiter, if there is one, and takes it off the list. */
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

/* The waiters for a topic, which any bytes name. Topics share lists by a hash, so a collision costs one needless look,
 * and no list ever has to be freed. */
list *topic_waiters(const void *key, size_t key_bytes);
void topics_wake_all(void);

/* ---- Wait queues ---- */

/* The waiters for something that each of them uses up, where waking a thousand to serve one would be quadratic.
 *
 * A change wakes the first waiter of `wake_one`, and every waiter of `wake_all`. Only a waiter that is sure to look
 * promptly may join `wake_one`, and if it then leaves with nothing, it must wake the next. Both lists are woken in the
 * order in which their waiters first joined, so that neither starves the other.
 *
 * There is one exception. Serving a crowd strictly in turn finds each process asleep and out of the cache, which
 * doubles the cost of a small item. So waking the first waiter of `wake_one` begins a *slice* of time, in which the
 * last goes first if it has only just returned for more. A waiter loses at most one slice to each that is ahead of it.
 */
enum { WAIT_SLICE_NS = 500000 };

typedef struct {
    list wake_one, wake_all;
    uint64_t last_place;
    uint64_t slice_end_ns;
} wait_queue;

static inline void wait_queue_init(wait_queue *q) {
    list_init(&q->wake_one);
    list_init(&q->wake_all);
    q->last_place = q->slice_end_ns = 0;
}

static inline uint64_t wait_queue_place(const list *node) { return container_of(node, waiter, link)->place; }

/* `kind` is one of the queue's two lists. A waiter that was woken for nothing keeps its place, which is looked for from
 * the nearer end. */
static inline void wait_queue_join(wait_queue *q, list *kind, waiter *w) {
    const bool is_early =
        w->place && !list_is_empty(kind) && 2 * w->place < wait_queue_place(kind->next) + wait_queue_place(kind->prev);
    list *later = is_early ? kind->next : kind;
    if (!w->place)
        w->place = ++q->last_place;
    while (later != kind && wait_queue_place(later) < w->place)
        later = later->next;
    while (later->prev != kind && wait_queue_place(later->prev) > w->place)
        later = later->prev;
    list_append(later, &w->link);
}

/* For a change that one waiter can use. */
void wait_queue_notify(wait_queue *q);

/* For a change that ends every wait. */
static inline void wait_queue_wake_all(wait_queue *q) {
    waiters_wake(&q->wake_one);
    waiters_wake(&q->wake_all);
}

/* ---- Locks ---- */

/* A lock among waiters. It passes straight to the longest waiter, so none can starve. */
typedef struct {
    waiter *holder;
    list waiters;
} fair_lock;

static inline void lock_init(fair_lock *lock) {
    lock->holder = NULL;
    list_init(&lock->waiters);
}

/* Returns whether w holds the lock. If not, w may wait on lock->waiters, and holds the lock when it is woken. */
static inline bool lock_take(fair_lock *lock, waiter *w) {
    if (!lock->holder)
        lock->holder = w;
    return lock->holder == w;
}

/* Does nothing unless w holds the lock. */
static inline void lock_release(fair_lock *lock, const waiter *w) {
    if (lock->holder != w)
        return;
    list *next = list_pop(&lock->waiters);
    lock->holder = next ? container_of(next, waiter, link) : NULL;
    if (lock->holder)
        lock->holder->wake(lock->holder);
}

#endif
