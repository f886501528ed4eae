/* Compaction: copying small slices out of the large buffers that only they keep alive, when a device is full.
 *
 * A call that lacks room compacts in rounds of its own plan, as a chore. One round is under way at a time. */
#ifndef DAEMON_MEMORY_COMPACTION_H
#define DAEMON_MEMORY_COMPACTION_H

#include "daemon/plan/plan.h"

typedef struct {
    const plan *copier; /* The plan whose round is being planned, copied or committed, or NULL. */
    plan_list moves;    /* In that plan's arena. */
    /* The buffers that the slices have left. The calls that were running then may still be reading them. */
    buffer **vacated;
    size_t n_vacated;
    list readers; /* Those calls. */
    list running; /* The other calls that have work in the background. */
    list waiters; /* These wait for the round to end. */
} compaction;

void compaction_init(compaction *k);
static inline bool compaction_is_under_way(const compaction *k) { return k->copier || k->vacated; }
/* Whether a round could free some of the device's memory, or one that is under way may. */
bool compaction_may_help(const compaction *k, const device *d);

/* Plans a round in an empty plan. False if nothing can be moved, and the plan must then be dropped without running. */
bool compaction_plan(compaction *k, plan *p, device *d);
/* Once the plan has run: gives the slices their new buffers. The old buffers go with their last reader. */
td_code compaction_commit(compaction *k, td_status *st);
/* A call is a reader from when its work goes to the background until it waits or ends. Its link starts unlinked. */
void compaction_add_reader(compaction *k, list *link);
void compaction_drop_reader(compaction *k, list *link);
/* Ends the plan's round, if it has one that is not committed. */
void compaction_abandon(compaction *k, const plan *p);

#endif
