/* Drafts that are granted ahead of need, so that an upload takes no round trip. Until its client claims one, the daemon
 * can take it back, so a grant never costs anyone else room. docs/protocol.md has the rules. */
#ifndef DAEMON_MEMORY_PREFETCH_H
#define DAEMON_MEMORY_PREFETCH_H

#include "daemon/objects/mapped_range.h"

typedef struct call call;

typedef struct {
    list drafts;
    uv_timer_t expiry; /* Runs only while there may be some. */
} prefetched;

void prefetch_init(prefetched *g, uv_loop_t *loop, device *host);
void prefetch_close(prefetched *g);
/* Plans an Allocate that is `ahead`. */
td_code prefetch_plan(call *c, size_t size_bytes, td_status *st);
/* Takes back all that are unclaimed. Whoever finds memory short, or reports its use, calls this first. */
void prefetch_revoke(prefetched *g);

#endif
