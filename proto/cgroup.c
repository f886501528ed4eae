#include "proto/cgroup.h"

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
