/* Waiting out a refusal of memory. Most refusals just fail their request. This is for the few places where giving up
 * costs much more: a connection with all its handles, the journal, or a GPU. Under strict overcommit a shortage is the
 * whole machine's, and comes and goes with its processes. */
#ifndef TD_SHORTAGE_H
#define TD_SHORTAGE_H

#include "proto/status.h"

#include <stdbool.h>
#include <stddef.h>

/* Sleeps, each time for twice as long, and says whether to try again: for 63 ms in all. *n_waits starts as 0. errno
 * stays as it is. */
bool td_shortage_wait(int *n_waits);
/* malloc, with those waits. */
void *td_malloc_retrying(size_t size_bytes);

/* As TD_TRY, for an expression that changes nothing when it fails. */
#define TD_RETRY(expression)                                                                                           \
    do {                                                                                                               \
        td_code tried;                                                                                                 \
        for (int n_waits = 0; (tried = (expression)) != TD_OK;)                                                        \
            if (tried != TD_RESOURCE_EXHAUSTED || !td_shortage_wait(&n_waits))                                         \
                return tried;                                                                                          \
    } while (0)

#endif
