#include "daemon/base/waiter.h"

#include "daemon/base/table.h"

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
