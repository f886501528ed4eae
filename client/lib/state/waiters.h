/* The threads that wait on a client. At most one spins on the transport, at most one sleeps in a poll of it, and the
 * rest sleep until they are woken. Each says what it waits for, so a reply wakes only the threads that it concerns. */
#ifndef TD_WAITERS_H
#define TD_WAITERS_H

#include "client/lib/transport/transport.h"

#include <sys/queue.h>

typedef bool td_condition(const void *subject);

typedef struct td_waiter {
    td_condition *is_done;
    const void *subject;
    pthread_cond_t *alarm; /* Set while the thread is among the sleepers. */
    TAILQ_ENTRY(td_waiter) link;
} td_waiter;

typedef struct {
    const td_waiter *spinner, *poller;
    TAILQ_HEAD(, td_waiter) sleepers;
} td_waiters;

void td_waiters_init(td_waiters *w);
static inline bool td_waiters_use_transport(const td_waiters *w) { return w->spinner || w->poller; }
/* Lets go of the lock until the thread is woken, or until the deadline. */
void td_waiters_sleep(td_waiters *w, td_waiter *self, pthread_mutex_t *lock, int64_t deadline);
/* Wakes the threads that are done, or all of them. */
void td_waiters_wake(td_waiters *w, td_transport *t, bool wakes_all);
/* For a thread that stops waiting: if nobody is left to receive for the sleepers, wakes one of them to do it. */
void td_waiters_hand_over(td_waiters *w);

#endif
