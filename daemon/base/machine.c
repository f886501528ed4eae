#include "daemon/base/machine.h"

#include "proto/resources.h"

#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

size_t machine_memory_bytes(void) {
    td_cgroup group;
    td_cgroup_init(&group);
    const size_t limit = td_cgroup_memory_bytes(&group);
    const size_t ram = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    return limit < ram ? limit : ram;
}

bool machine_allows_huge_pages(void) {
    char choices[64] = "";
    FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/enabled", "re");
    if (file) {
        choices[fread(choices, 1, sizeof choices - 1, file)] = '\0';
        fclose(file);
    }
    return *choices && !strstr(choices, "[never]");
}

size_t machine_raise_descriptor_limit(void) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    const struct rlimit raised = {limit.rlim_max, limit.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}
