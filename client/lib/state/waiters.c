#include "client/lib/state/waiters.h"

#include "client/lib/base/deadline.h"

void td_waiters_init(td_waiters *w) {
    *w = (td_waiters){0};
    TAILQ_INIT(&w->sleepers);
}

static void remove_sleeper(td_waiters *w, td_waiter *sleeper) {
    TAILQ_REMOVE(&w->sleepers, sleeper, link);
    sleeper->alarm = NULL;
}

void td_waiters_sleep(td_waiters *w, td_waiter *self, pthread_mutex_t *lock, int64_t deadline) {
    pthread_cond_t alarm;
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&alarm, &attributes);
    pthread_condattr_destroy(&attributes);

    self->alarm = &alarm;
    TAILQ_INSERT_TAIL(&w->sleepers, self, link);
    const struct timespec until = td_timespec(deadline);
    if (deadline == TD_NEVER)
        pthread_cond_wait(&alarm, lock);
    else
        pthread_cond_timedwait(&alarm, lock, &until);
    if (self->alarm)
        remove_sleeper(w, self);
    pthread_cond_destroy(&alarm);
}

static void wake_sleeper(td_waiters *w, td_waiter *sleeper) {
    pthread_cond_signal(sleeper->alarm);
    remove_sleeper(w, sleeper);
}

static bool is_due(const td_waiter *waiter, bool wakes_all) {
    return waiter && (wakes_all || waiter->is_done(waiter->subject));
}

void td_waiters_wake(td_waiters *w, td_transport *t, bool wakes_all) {
    if (is_due(w->spinner, wakes_all))
        td_transport_interrupt_spin(t);
    if (is_due(w->poller, wakes_all))
        td_transport_interrupt_poll(t);
    for (td_waiter *sleeper = TAILQ_FIRST(&w->sleepers), *next; sleeper; sleeper = next) {
        next = TAILQ_NEXT(sleeper, link);
        if (is_due(sleeper, wakes_all))
            wake_sleeper(w, sleeper);
    }
}

void td_waiters_hand_over(td_waiters *w) {
    if (!td_waiters_use_transport(w) && !TAILQ_EMPTY(&w->sleepers))
        wake_sleeper(w, TAILQ_FIRST(&w->sleepers));
}
