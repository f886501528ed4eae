#include "daemon/base/machine.h"

#include <limits.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static void read_text(char *text, size_t capacity, const char *path) {
    FILE *file = fopen(path, "re");
    text[file ? fread(text, 1, capacity - 1, file) : 0] = '\0';
    if (file)
        fclose(file);
}

/* A container may see only its own cgroup, mounted as the root, so folders that are missing are passed over. */
static size_t tightest_limit(const char *mount, const char *hierarchy, const char *group, const char *file) {
    size_t limit = SIZE_MAX;
    for (int length = (int)strcspn(group, "\n"); length >= 0; length--) {
        if (group[length] != '/' && group[length] != '\n' && group[length] != '\0')
            continue;
        char path[PATH_MAX], text[32];
        snprintf(path, sizeof path, "%s%s%.*s/%s", mount, hierarchy, length, group, file);
        read_text(text, sizeof text, path);
        const size_t value = strtoull(text, NULL, 10); /* 0 for "max". */
        if (value > 0 && value < limit)
            limit = value;
    }
    return limit;
}

size_t machine_cgroup_limit(const char *membership, const char *mount) {
    const char *v1 = strstr(membership, ":memory:");
    if (v1)
        return tightest_limit(mount, "/memory", v1 + strlen(":memory:"), "memory.limit_in_bytes");
    const char *v2 = strstr(membership, "0::");
    return v2 ? tightest_limit(mount, "", v2 + strlen("0::"), "memory.max") : SIZE_MAX;
}

size_t machine_memory_bytes(void) {
    char membership[8192];
    read_text(membership, sizeof membership, "/proc/self/cgroup");
    const size_t limit = machine_cgroup_limit(membership, "/sys/fs/cgroup");
    const size_t ram = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    return limit < ram ? limit : ram;
}

size_t machine_n_cores(void) {
    cpu_set_t allowed;
    const long n =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    return n > 0 ? (size_t)n : 1;
}

bool machine_allows_huge_pages(void) {
    char choices[64];
    read_text(choices, sizeof choices, "/sys/kernel/mm/transparent_hugepage/enabled");
    return *choices && !strstr(choices, "[never]");
}

size_t machine_raise_descriptor_limit(void) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    const struct rlimit raised = {limit.rlim_max, limit.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}
