#include "proto/resources.h"

#include "proto/text.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* ---- Cgroups ---- */

enum { VALUE_BYTES = 64 };

/* Gives the limit that is set in this folder, or 0. */
typedef size_t limit_reader(const char *folder);

static char *read_text(char *text, size_t capacity, const char *folder, const char *name) {
    char path[PATH_MAX];
    FILE *file = snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
    text[file ? fread(text, 1, capacity - 1, file) : 0] = '\0';
    if (file)
        fclose(file);
    return text;
}

/* 0 for a missing file, and for "max" and -1, which mean no limit. */
static size_t read_number(const char *folder, const char *name) {
    const long long number = strtoll(read_text((char[VALUE_BYTES]){0}, VALUE_BYTES, folder, name), NULL, 10);
    return number > 0 ? (size_t)number : 0;
}

static size_t millicores(size_t quota, size_t period) { return period ? quota * 1000 / period : 0; }

static size_t read_memory_v1(const char *folder) { return read_number(folder, "memory.limit_in_bytes"); }
static size_t read_memory_v2(const char *folder) { return read_number(folder, "memory.max"); }

static size_t read_quota_v1(const char *folder) {
    const size_t quota = read_number(folder, "cpu.cfs_quota_us");
    return quota ? millicores(quota, read_number(folder, "cpu.cfs_period_us")) : 0;
}

static size_t read_quota_v2(const char *folder) {
    char text[VALUE_BYTES], *rest;
    const size_t quota = strtoull(read_text(text, sizeof text, folder, "cpu.max"), &rest, 10);
    return millicores(quota, strtoull(rest, NULL, 10));
}

/* A container may have only its own part of the tree mounted, and then the path's first folders are not there. */
static void find_folder(char out[PATH_MAX], const char *root, const char *path) {
    for (const char *rest = path; rest; rest = *rest ? strchr(rest + 1, '/') : NULL)
        if (snprintf(out, PATH_MAX, "%s%s", root, rest) < PATH_MAX && access(out, F_OK) == 0)
            return;
    snprintf(out, PATH_MAX, "%s%s", root, path);
}

static size_t tightest_limit(const char *mount, const char *hierarchy, const char *path, limit_reader *read_limit) {
    char root[NAME_MAX], folder[PATH_MAX];
    snprintf(root, sizeof root, "%s/%s", mount, hierarchy);
    find_folder(folder, root, strcmp(path, "/") == 0 ? "" : path);
    size_t limit = SIZE_MAX;
    for (char *end = strchr(folder, '\0'); end && end >= folder + strlen(root); end = strrchr(folder, '/')) {
        *end = '\0';
        const size_t value = read_limit(folder);
        if (value > 0 && value < limit)
            limit = value;
    }
    return limit;
}

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static bool lists(const char *names, const char *name) {
    for (const char *at = names; (at = strstr(at, name)); at++)
        if ((at == names || at[-1] == ',') && strcspn(at, ",") == strlen(name))
            return true;
    return false;
}

/* A line is "4:cpu,cpuacct:/path" for a hierarchy of version 1, which is mounted under the names of all its controllers
 * or of each, and "0::/path" for version 2, which has the controllers that no other line lists. */
static size_t find_limit(td_cgroup group, const char *controller, limit_reader *read_v1, limit_reader *read_v2) {
    const char *v2_path = NULL;
    for (char *rest = group.membership, *path; (path = strsep(&rest, "\n"));) {
        strsep(&path, ":");
        const char *controllers = strsep(&path, ":");
        if (path && !*controllers)
            v2_path = path;
        else if (path && lists(controllers, controller))
            return least(tightest_limit(group.mount, controllers, path, read_v1),
                         tightest_limit(group.mount, controller, path, read_v1));
    }
    return v2_path ? tightest_limit(group.mount, "", v2_path, read_v2) : SIZE_MAX;
}

void td_cgroup_init(td_cgroup *group) {
    group->mount = "/sys/fs/cgroup";
    read_text(group->membership, sizeof group->membership, "/proc/self", "cgroup");
}

size_t td_cgroup_memory_bytes(const td_cgroup *group) {
    return find_limit(*group, "memory", read_memory_v1, read_memory_v2);
}

size_t td_cgroup_millicores(const td_cgroup *group) { return find_limit(*group, "cpu", read_quota_v1, read_quota_v2); }

/* ---- Cores ---- */

enum { KNOWN_FOR_S = 10 };

/* Reading the quota takes several files, which is too slow for every spin. Threads that race store equal values. */
static struct {
    atomic_size_t millicores;
    atomic_bool is_rationed;
    _Atomic time_t until_s;
} known;

static size_t count_allowed(void) {
    cpu_set_t allowed;
    const long n =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    return n > 0 ? (size_t)n : 1;
}

static void read_quota_if_due(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    if (now.tv_sec < known.until_s)
        return;
    td_cgroup group;
    td_cgroup_init(&group);
    known.millicores = td_cgroup_millicores(&group);
    known.is_rationed = known.millicores < 1000 * count_allowed();
    known.until_s = now.tv_sec + KNOWN_FOR_S;
}

size_t td_cores_count(void) {
    read_quota_if_due();
    const size_t n_allowed = count_allowed(), n_paid = (known.millicores - 1) / 1000 + 1;
    return n_paid < n_allowed ? n_paid : n_allowed;
}

bool td_cores_are_rationed(void) {
    read_quota_if_due();
    return known.is_rationed;
}

/* ---- Huge pages ---- */

/* The kernel aligns shared memory by itself only if it is set to use huge pages for all of it. */
static void *find_aligned_room(size_t size_bytes) {
    const size_t padded_bytes = size_bytes + TD_HUGE_PAGE_BYTES;
    char *room = mmap(NULL, padded_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    munmap(room, padded_bytes);
    return room + -(uintptr_t)room % TD_HUGE_PAGE_BYTES;
}

/* The address is a hint, since another thread may have taken it. */
void *td_map_segment(int fd, size_t offset, size_t size_bytes, int protection) {
    return mmap(find_aligned_room(size_bytes), size_bytes, protection, MAP_SHARED | MAP_NORESERVE, fd, (off_t)offset);
}

/* ---- Resource limits ---- */

enum { MAPPINGS_PER_LIMIT = 256 };

size_t td_rlimit_bytes(int resource) {
    struct rlimit limit;
    return getrlimit((unsigned)resource, &limit) < 0 || limit.rlim_cur == RLIM_INFINITY ? SIZE_MAX : limit.rlim_cur;
}

size_t td_rlimit_mapping_bytes(void) {
    const size_t limit_bytes = td_rlimit_bytes(RLIMIT_AS);
    if (limit_bytes == SIZE_MAX)
        return SIZE_MAX;
    const size_t n_huge_pages = limit_bytes / MAPPINGS_PER_LIMIT / TD_HUGE_PAGE_BYTES;
    return (n_huge_pages ? n_huge_pages : 1) * TD_HUGE_PAGE_BYTES;
}

const char *td_rlimit_explain(char out[TD_ERROR_TEXT_BYTES], int error) {
    const size_t limit_bytes =
        error == ENOMEM || error == EFBIG ? td_rlimit_bytes(error == ENOMEM ? RLIMIT_AS : RLIMIT_FSIZE) : SIZE_MAX;
    if (limit_bytes == SIZE_MAX)
        snprintf(out, TD_ERROR_TEXT_BYTES, "%s", strerror(error));
    else
        snprintf(out, TD_ERROR_TEXT_BYTES, "%s, under a limit of %s on %s", strerror(error), TD_SIZE_TEXT(limit_bytes),
                 error == ENOMEM ? "address space (RLIMIT_AS, ulimit -v)" : "file size (RLIMIT_FSIZE, ulimit -f)");
    return out;
}
