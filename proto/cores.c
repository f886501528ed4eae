#include "proto/cores.h"

#include "proto/cgroup.h"

#include <sched.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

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
