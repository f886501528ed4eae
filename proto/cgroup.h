/* The limits of a process's cgroup, of version 1 or 2. Each is the tightest of the group's and its ancestors'. */
#ifndef TD_CGROUP_H
#define TD_CGROUP_H

#include <stddef.h>

typedef struct {
    const char *mount;     /* Where cgroups are mounted. */
    char membership[4096]; /* The text of /proc/self/cgroup. */
} td_cgroup;

/* Describes this process's cgroup. */
void td_cgroup_init(td_cgroup *group);
/* These two give SIZE_MAX if there is no limit. */
size_t td_cgroup_memory_bytes(const td_cgroup *group);
/* The CPU quota, in thousandths of a core. */
size_t td_cgroup_millicores(const td_cgroup *group);

#endif
