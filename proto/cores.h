/* How much CPU time this process may use: its affinity, and its cgroup's quota. For any thread. A change of the quota
 * takes up to ten seconds to show. */
#ifndef TD_CORES_H
#define TD_CORES_H

#include <stdbool.h>
#include <stddef.h>

/* How many threads can be kept busy. A part of a core counts as one. */
size_t td_cores_count(void);
/* Whether the quota is less than the cores. If so an idle core is not free, and spinning takes time from real work. */
bool td_cores_are_rationed(void);

#endif
