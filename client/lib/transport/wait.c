/* Waiting on a connection: spinning, sleeping in a poll, and an event loop's descriptor.
 *
 * A thread that spins finds replies in the ring by itself, so meanwhile the daemon is not asked for bells, and a thread
 * that sleeps in the poll stays asleep. */
#include "client/lib/base/deadline.h"
#include "client/lib/transport/transport.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>

static bool has_unsent(const td_transport *t) { return td_stream_length(&t->outbox.frames) > 0; }
static bool wants_room_in_socket(const td_transport *t) { return has_unsent(t) && !t->rings.writes; }
static td_ring_wants ring_wants(const td_transport *t) { return (td_ring_wants){true, has_unsent(t)}; }
static bool may_sleep(const td_transport *t) { return td_rings_may_sleep(&t->rings, ring_wants(t)); }

static struct pollfd socket_events(const td_transport *t) {
    return (struct pollfd){.fd = t->fd, .events = wants_room_in_socket(t) ? POLLIN | POLLOUT : POLLIN};
}

/* ---- Spinning ---- */

/* What a spinning thread may use without the lock. */
typedef struct {
    const atomic_bool *is_interrupted;
    td_rings rings;
    td_ring_wants wants;
    struct pollfd socket;
} lookout;

static bool has_news(void *context) {
    lookout *l = context;
    return *l->is_interrupted || td_rings_have_news(&l->rings, l->wants) ||
           (!l->rings.reads && poll(&l->socket, 1, 0) != 0);
}

bool td_transport_spin(td_transport *t, pthread_mutex_t *lock, int64_t deadline) {
    if (td_rings_have_news(&t->rings, ring_wants(t)))
        return true;
    const int64_t now = td_now();
    if (now >= deadline || !td_spin_begin(&t->spin, now))
        return t->has_traffic = false;
    lookout l = {&t->spin_is_interrupted, t->rings, ring_wants(t), socket_events(t)};
    td_rings_stay_awake(&t->rings);
    atomic_store_explicit(&t->spin_is_interrupted, false, memory_order_relaxed);
    t->is_spinning = true;
    t->watched_memory = l.rings.memory;
    pthread_mutex_unlock(lock);

    bool is_found = false;
    while (!is_found && td_spin_may_go_on(&t->spin))
        is_found = td_spin_look(&t->spin, has_news, &l);
    td_spin_end(&t->spin);

    pthread_mutex_lock(lock);
    if (t->watched_memory != t->rings.memory)
        td_rings_unmap(t->watched_memory);
    t->watched_memory = NULL;
    t->is_spinning = false;
    if (!is_found)
        td_transport_renew_poll(t);
    return t->has_traffic = is_found;
}

void td_transport_interrupt_spin(td_transport *t) { t->spin_is_interrupted = true; }

/* ---- Sleeping ---- */

int td_transport_poll(bool *is_readable, td_transport *t, pthread_mutex_t *lock, int64_t deadline) {
    *is_readable = !t->is_spinning && !may_sleep(t);
    if (*is_readable)
        return 0;
    struct pollfd fds[] = {socket_events(t), {.fd = t->wake_fd, .events = POLLIN}};
    t->is_polling = true;
    pthread_mutex_unlock(lock);
    const struct timespec left = td_timespec(deadline == TD_NEVER ? 0 : deadline - td_now());
    const int error = ppoll(fds, 2, deadline == TD_NEVER ? NULL : &left, NULL) < 0 && errno != EINTR ? errno : 0;
    pthread_mutex_lock(lock);
    t->is_polling = false;
    if (fds[1].revents)
        eventfd_read(t->wake_fd, &(eventfd_t){0});
    *is_readable = fds[0].revents & ~POLLOUT;
    return error;
}

void td_transport_poll_locked(const td_transport *t, int64_t deadline) {
    struct pollfd events = socket_events(t);
    const struct timespec left = td_timespec(deadline - td_now());
    if (may_sleep(t))
        ppoll(&events, 1, &left, NULL);
}

void td_transport_interrupt_poll(const td_transport *t) { eventfd_write(t->wake_fd, 1); }

void td_transport_renew_poll(const td_transport *t) {
    if (t->is_polling && !t->is_spinning && !may_sleep(t))
        td_transport_interrupt_poll(t);
}

void td_transport_update_watch(td_transport *t, int64_t deadline) {
    enum { LONG_AGO = 1 };
    td_watch_set(&t->watch, t->fd, wants_room_in_socket(t), t->is_spinning || may_sleep(t) ? deadline : LONG_AGO);
}
