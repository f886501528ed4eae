/* Room that is kept for sums. Finishing a sum frees memory, so a writer that waits for room must not take what a begun
 * sum still needs. docs/daemon.md has the rules. */
#ifndef DAEMON_MEMORY_SUMS_H
#define DAEMON_MEMORY_SUMS_H

#include "daemon/memory/room.h"
#include "daemon/objects/array.h"

/* Adds to a draft's need what the draft must leave free, if it is for this slot of the array. Returns the room that the
 * draft is to promise to the sum that it begins. The need must be within the host's budget. */
size_t sums_leave_room_for_term(room_need *need, const array *a, int64_t index);
/* The same for a draft whose use is unknown, from a connection with these handles. *may_hold_sums is false if those
 * surely include no aggregating array, which saves a scan. */
void sums_leave_room_for_put(room_need *need, const table *handles, bool *may_hold_sums);

#endif
