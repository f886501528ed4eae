/* A heap carves extents out of its segments: segregated fit, with neighbours merged, in constant time. It keeps nothing
 * inside the segments, which clients can see, and knows nothing of pages. */
#ifndef DAEMON_DEVICE_HOST_HEAP_H
#define DAEMON_DEVICE_HOST_HEAP_H

#include "daemon/base/list.h"
#include "daemon/device/host/segment.h"

enum { HEAP_ALIGNMENT = 64, HEAP_N_BINS = 192 };

typedef struct extent {
    segment *segment;
    size_t offset, size;
    struct extent *before, *after; /* Its neighbours in the segment. */
    bool is_free;
    bool is_from_cache; /* Until it becomes a buffer: its pages are known to be ready. */
    union {
        list bin_link;
        struct extent *next_cached;
    };
    list idle_link; /* In the page budget's idle list, which a free extent leaves when it is taken or merged away. */
} extent;

typedef struct heap {
    list bins[HEAP_N_BINS];
    uint64_t filled_bins[HEAP_N_BINS / 64];
    size_t n_segments;
    list link; /* These two are for the heap's owner. */
    uint64_t tenant;
} heap;

static inline size_t heap_round(size_t size) { return (size + HEAP_ALIGNMENT - 1) / HEAP_ALIGNMENT * HEAP_ALIGNMENT; }

void heap_init(heap *h);
/* Every extent must have been given back. The caller frees the segments. */
void heap_deinit(heap *h);
td_code heap_add_segment(heap *h, segment *s, td_status *st);

/* The free extent that a request would be cut from, or NULL. size is a multiple of HEAP_ALIGNMENT. */
extent *heap_find(heap *h, size_t size);
/* The one extent of a segment that has none taken, or else NULL. */
extent *heap_find_whole(const segment *s);
/* Cuts size bytes from the start of a free extent. NULL if memory ran out. */
extent *heap_take(extent *from, size_t size);
/* Returns the free extent that now holds these bytes. */
extent *heap_give(extent *e);

#endif
