/* The worker threads. They take one chunk at a time from each task in turn, so one large task uses every core, several
 * share them, and a short one never queues behind a long one. libuv's pool runs whole items in order, and OpenMP blocks
 * its caller, so neither would do.
 *
 * A round's chunks are dealt into *shares*, and a core starts with the share that its number picks. So it goes through
 * memory in order, and the next op on the same tensor finds each part in the cache of the core that gets it. Every
 * other task goes through its shares backwards, and so starts with what the one before it left in that cache.
 *
 * Waking a worker, and then the loop again, can take longer than a short task. So when such a task is the only one, the
 * loop's thread takes the place of a worker, and runs chunks between its passes. */
#ifndef DAEMON_DEVICE_HOST_WORKERS_H
#define DAEMON_DEVICE_HOST_WORKERS_H

#include "daemon/base/mailbox.h"

#include <sched.h>
#include <stdatomic.h>

enum { TASK_MAX_SHARES = 16 };

typedef struct {
    size_t first, end;
} task_share;

typedef struct task {
    /* Sets up the next round and returns its number of chunks, or 0 at the end. No chunk runs meanwhile. */
    size_t (*next_round)(struct task *t);
    void (*run)(struct task *t, size_t chunk);
    mail done;
    bool is_short; /* The task is short, and no chunk of it would hold up the loop. */

    list link; /* Only the workers use this and the rest. */
    bool is_backwards;
    size_t n_chunks, n_started;
    atomic_size_t n_finished;
    task_share shares[TASK_MAX_SHARES]; /* The chunks that have not started. */
} task;

typedef struct workers workers;

td_code workers_new(workers **out, size_t n_threads, mailbox *box, td_status *st);
/* Finishes every task, and then stops the threads. The loop must run again for the memory to be freed. */
void workers_free(workers *w);
/* Delivers t->done on the loop's thread when the task has ended, but never from inside this call. */
void workers_submit(workers *w, task *t);

/* The serial loop that a task must equal. It does not post t->done. */
void task_run_here(task *t);
/* Moves this thread, unpinned, to an allowed core that is not in `taken`, if there is one. Returns its core. */
int core_avoid(const cpu_set_t *taken);

#endif
