#include "client/lib/base/lease.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

/* A gap is narrow if the mean range is this many times as long. A model's tensors lie that close, with only padding
 * and biases between them. */
enum { NARROW_GAP_FACTOR = 8 };

static int compare_begins(const void *a, const void *b) {
    const uint64_t x = ((const td_range *)a)->begin, y = ((const td_range *)b)->begin;
    return (x > y) - (x < y);
}

/* Joins sorted ranges that overlap or are less than `gap` apart, and as many as n_ties that are exactly so. */
static size_t join(td_range *ranges, size_t n, uint64_t gap, size_t n_ties) {
    size_t last = 0;
    for (size_t i = 1; i < n; i++) {
        const uint64_t distance = ranges[i].begin > ranges[last].end ? ranges[i].begin - ranges[last].end : 0;
        const bool tie = distance == gap && n_ties > 0;
        n_ties -= tie;
        if (distance >= gap && !tie)
            ranges[++last] = ranges[i];
        else if (ranges[i].end > ranges[last].end)
            ranges[last].end = ranges[i].end;
    }
    return last + 1;
}

static size_t count_gaps_from(const td_range *ranges, size_t n, uint64_t gap) {
    size_t count = 0;
    for (size_t i = 1; i < n; i++)
        count += ranges[i].begin - ranges[i - 1].end >= gap;
    return count;
}

static uint64_t mean_length(const td_range *ranges, size_t n) {
    uint64_t total = 0;
    for (size_t i = 0; i < n; i++)
        total += ranges[i].end - ranges[i].begin;
    return total / n;
}

size_t td_ranges_cover(td_range *ranges, size_t n) {
    if (n == 0)
        return 0;
    qsort(ranges, n, sizeof *ranges, compare_begins);
    n = join(ranges, n, 1, 0);
    if (n > TD_FEW_RANGES)
        n = join(ranges, n, 1 + mean_length(ranges, n) / NARROW_GAP_FACTOR, 0);
    if (n <= TD_MAX_LEASED_RANGES)
        return n;

    /* Bisect for the narrowest gap that stays open. */
    const size_t n_open = TD_MAX_LEASED_RANGES - 1;
    uint64_t gap = 1;
    for (uint64_t too_wide = ranges[n - 1].begin; too_wide - gap > 1;) {
        const uint64_t middle = gap + (too_wide - gap) / 2;
        if (count_gaps_from(ranges, n, middle) >= n_open)
            gap = middle;
        else
            too_wide = middle;
    }
    return join(ranges, n, gap, count_gaps_from(ranges, n, gap) - n_open);
}

/* A length of 0 reaches past every offset. */
static bool set_lock(int fd, short type, uint64_t begin, uint64_t length) {
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)begin, .l_len = (off_t)length};
    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

bool td_lease_set(int fd, const td_range *ranges, size_t n) {
    for (size_t i = 0; i < n; i++)
        if (!set_lock(fd, F_RDLCK, ranges[i].begin, ranges[i].end - ranges[i].begin))
            return false;
    /* An unlock that fails only keeps memory for longer. */
    uint64_t from = 0;
    for (size_t i = 0; i < n; from = ranges[i++].end)
        if (ranges[i].begin > from)
            set_lock(fd, F_UNLCK, from, ranges[i].begin - from);
    set_lock(fd, F_UNLCK, from, 0); /* This takes the connection's mark too. */
    return true;
}

bool td_lease_is_held(int fd, td_range range) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = (off_t)range.begin, .l_len = (off_t)(range.end - range.begin)};
    return fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

int td_lease_reopen(int fd) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, O_RDONLY | O_CLOEXEC);
}
