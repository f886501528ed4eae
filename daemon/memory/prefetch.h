/* Prefetched drafts are given out ahead of need, so that an upload takes no round trip. Until its client claims one,
 * the daemon can take it back, so it never costs anyone else room. docs/protocol.md has the rules. */
#ifndef DAEMON_MEMORY_PREFETCH_H
#define DAEMON_MEMORY_PREFETCH_H

#include "daemon/objects/mapped_range.h"

typedef struct {
    list drafts;
    uv_timer_t expiry; /* Runs only while there may be drafts. */
} prefetched;

void prefetch_init(prefetched *all, uv_loop_t *loop);
void prefetch_close(prefetched *all);
bool prefetch_can_spare(prefetched *all, const device *host, size_t size_bytes);
/* Lists a draft that has its pages, until its client claims it by removing the token. */
void prefetch_add(prefetched *all, mapped_range *draft, uint64_t token, table *handles);
/* Takes back every unclaimed draft. Whoever finds memory short, or reports its use, calls this first. */
void prefetch_revoke(prefetched *all);

#endif
