/* How much of this machine the daemon may use. */
#ifndef DAEMON_BASE_MACHINE_H
#define DAEMON_BASE_MACHINE_H

#include <stdbool.h>
#include <stddef.h>

/* RAM, or the tightest memory limit on the process's cgroup and its ancestors. */
size_t machine_memory_bytes(void);
/* False if the kernel has no transparent huge pages, or its administrator has turned them off. */
bool machine_allows_huge_pages(void);
/* Raises the limit on descriptors as far as it goes, and returns it. */
size_t machine_raise_descriptor_limit(void);

#endif
