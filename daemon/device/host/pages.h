/* The page budget. A page is charged from when an extent first touches it until it is punched out of its segment, so
 * that freed memory stays warm for the next buffer. Idle pages go back to the system when the budget needs them, or
 * after a while unused. Where holes cannot be punched, only those at a segment's end can, and the rest stay charged.
 *
 * Large punches run on the workers while their extents stay in the heap. That is safe because a punched page is no
 * longer ready, and whoever needs a page that is not ready first waits for the punches so far: pages_after_punches. */
#ifndef DAEMON_DEVICE_HOST_PAGES_H
#define DAEMON_DEVICE_HOST_PAGES_H

#include "daemon/base/waiter.h"
#include "daemon/device/host/heap.h"
#include "daemon/device/host/workers.h"
#include "proto/resources.h"

enum {
    PAGES_CHUNK_BYTES = TD_HUGE_PAGE_BYTES, /* What a worker populates or punches at a time. */
    PAGES_INLINE_BYTES = 128 << 10,         /* Up to this much is not worth a trip to a worker. */
};

typedef struct {
    size_t limit_bytes, charged_bytes;
    list idle;    /* Free extents that may hold charged pages, least recently freed first. */
    list punches; /* The punches not known to have ended, oldest first. */
    workers *workers;
} page_budget;

/* Chunks lie at multiples of their size, so that each can be a huge page. These give how many a range touches,
 * and its part in the nth of those. The range is not empty. */
size_t pages_count_chunks(const segment *s, page_range pages);
page_range pages_chunk(const segment *s, page_range pages, size_t n);

void pages_init(page_budget *budget, size_t limit_bytes, workers *w);
/* Charges the pages of an extent that has just been taken, making room if need be. False if there is not enough. */
bool pages_charge(page_budget *budget, const extent *e, size_t overdraft_bytes);
/* Gives back idle pages until the rest are within the limit. */
void pages_trim_excess(page_budget *budget);
/* Gives an extent back to its heap. Its pages stay charged. */
void pages_release(page_budget *budget, extent *e);
/* Punches about most_bytes of idle pages, or all there are, and returns how much that was. */
size_t pages_trim(page_budget *budget, size_t most_bytes, bool spare_recent);
/* False if no punch is under way. Otherwise wakes w once the present punches have ended. */
bool pages_after_punches(page_budget *budget, waiter *w);

#endif
