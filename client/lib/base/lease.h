/* Leases: the locks that tell the daemon which bytes of a segment this process can still reach. docs/protocol.md
 * explains them. */
#ifndef TD_LEASE_H
#define TD_LEASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Every lock on a file slows every other, in every process. So more than a few ranges are joined across narrow gaps,
 * and more than the most across their smallest. */
enum { TD_FEW_RANGES = 32, TD_MAX_LEASED_RANGES = 256 };

typedef struct {
    uint64_t begin, end;
} td_range;

/* Rewrites ranges, none of them empty, as at most TD_MAX_LEASED_RANGES that cover them, in order and apart. Returns how
 * many. */
size_t td_ranges_cover(td_range *ranges, size_t n);
/* Leaves fd's description with just these ranges locked, which are in order and apart. They are covered at every
 * moment: if one cannot be locked, nothing is unlocked and the result is false. */
bool td_lease_set(int fd, const td_range *ranges, size_t n);
/* Whether a description other than fd's has leased any of the range. In doubt, it has. */
bool td_lease_is_held(int fd, td_range range);
/* A new, read-only description of the same file, with no locks; or -1. */
int td_lease_reopen(int fd);

#endif
