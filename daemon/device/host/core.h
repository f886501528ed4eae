/* How a worker shares its core with the loop, with clients and with whatever else the machine runs. */
#ifndef DAEMON_DEVICE_HOST_CORE_H
#define DAEMON_DEVICE_HOST_CORE_H

#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>

/* What one thread has learnt from its yields. It starts as zeros. */
typedef struct {
    int64_t last_ns, credit_ns, crowded_until_ns;
} core_yielder;

/* A worker calls this between two chunks. */
void core_yield_if_due(core_yielder *y);
/* Stays awake, yielding all the while, until *counter is no longer `seen` or a fraction of a millisecond has passed.
 * Returns at once if the core has lately been crowded. */
void core_linger(core_yielder *y, const atomic_uint *counter, unsigned seen);
/* Moves this thread to a core that it may use and that is not in `taken`, if there is one, and returns the core that it
 * is then on. The thread is not pinned there. */
int core_avoid(const cpu_set_t *taken);

#endif
