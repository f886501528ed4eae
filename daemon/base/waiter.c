#include "daemon/base/waiter.h"

#include "daemon/base/table.h"

#include <uv.h>

enum { N_TOPICS = 1024 };
static list topics[N_TOPICS]; /* A list is all zeros until its first use. */

list *topic_waiters(const void *key, size_t key_bytes) {
    list *waiters = &topics[table_hash(key, key_bytes) % N_TOPICS];
    if (!waiters->next)
        list_init(waiters);
    return waiters;
}

void topics_wake_all(void) {
    for (list *waiters = topics; waiters < topics + N_TOPICS; waiters++)
        if (waiters->next)
            waiters_wake(waiters);
}

/* The waiter of `wake_one`, which has one, to wake next. */
static waiter *choose_waiter(wait_queue *q) {
    waiter *first = container_of(q->wake_one.next, waiter, link), *last = container_of(q->wake_one.prev, waiter, link);
    if (first == last)
        return first;
    const uint64_t now_ns = uv_hrtime();
    if (now_ns < q->slice_end_ns && now_ns < last->return_ns + WAIT_SLICE_NS)
        return last;
    q->slice_end_ns = now_ns + WAIT_SLICE_NS;
    return first;
}

void wait_queue_notify(wait_queue *q) {
    if (!list_is_empty(&q->wake_one)) {
        waiter *chosen = choose_waiter(q);
        while (!list_is_empty(&q->wake_all) && wait_queue_place(q->wake_all.next) < chosen->place)
            waiters_wake_first(&q->wake_all);
        list_remove(&chosen->link);
        chosen->wake(chosen);
    }
    waiters_wake(&q->wake_all);
}
