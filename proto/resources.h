/* What the system lets this process use: its cgroup's limits, its cores, and its address space. */
#ifndef TD_RESOURCES_H
#define TD_RESOURCES_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/resource.h>

/* ---- A cgroup, of version 1 or 2. Each limit is the tightest of the group's and its ancestors' ---- */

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

/* ---- Cores, by affinity and quota. For any thread. A change of the quota takes up to ten seconds to show ---- */

/* How many threads can be kept busy. A part of a core counts as one. */
size_t td_cores_count(void);
/* Whether the quota is less than the cores. If so an idle core is not free, and spinning takes time from real work. */
bool td_cores_are_rationed(void);

/* ---- Huge pages, which the daemon puts behind large buffers where it can ---- */

enum { TD_HUGE_PAGE_BYTES = 2 << 20 };

/* mmap(2) of a segment, shared, from the start of a huge page. It tries for an address at which each huge page takes
 * one page-table entry. */
void *td_map_segment(int fd, size_t offset, size_t size_bytes, int protection);

/* ---- The limits on address space and on the size of files, both of which apply to shared memory ---- */

/* The soft limit, or SIZE_MAX if there is none. */
size_t td_rlimit_bytes(int resource);
/* How much to map for a small tensor, in whole huge pages: so little that hundreds of such mappings fit under
 * RLIMIT_AS. SIZE_MAX if there is no such limit. */
size_t td_rlimit_mapping_bytes(void);

enum { TD_ERROR_TEXT_BYTES = 128 };
/* strerror, and the limit that may have caused the error. Returns out. */
const char *td_rlimit_explain(char out[TD_ERROR_TEXT_BYTES], int error);
/* For messages. The text lasts until the end of the enclosing block. */
#define TD_ERROR_TEXT(error) td_rlimit_explain((char[TD_ERROR_TEXT_BYTES]){0}, (error))

#endif
