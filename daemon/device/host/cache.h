/* Tiny buffers that have been freed, kept whole for the next of their size: cutting and merging extents would take a
 * sixth of a small op. They count as free, so the cache is cleared before anything concludes that memory is short. */
#ifndef DAEMON_DEVICE_HOST_CACHE_H
#define DAEMON_DEVICE_HOST_CACHE_H

#include "daemon/device/host/pages.h"

enum { CACHE_MAX_BYTES = 1024, CACHE_MAX_EXTENTS = 256 };

/* All zeros is empty. */
typedef struct {
    extent *by_size[CACHE_MAX_BYTES / HEAP_ALIGNMENT];
    size_t n_extents;
} extent_cache;

/* For an extent whose pages are ready. False if it is too large, or the cache is full. */
static inline bool cache_put(extent_cache *s, extent *e) {
    if (e->size > CACHE_MAX_BYTES || s->n_extents == CACHE_MAX_EXTENTS)
        return false;
    extent **first = &s->by_size[e->size / HEAP_ALIGNMENT - 1];
    e->next_cached = *first;
    *first = e;
    s->n_extents++;
    return true;
}

/* NULL if it has none of exactly this size, which is rounded. */
static inline extent *cache_take(extent_cache *s, size_t size) {
    extent *e = size <= CACHE_MAX_BYTES ? s->by_size[size / HEAP_ALIGNMENT - 1] : NULL;
    if (e) {
        s->by_size[size / HEAP_ALIGNMENT - 1] = e->next_cached;
        s->n_extents--;
    }
    return e;
}

static inline void cache_clear(extent_cache *s, page_budget *budget) {
    for (size_t size = HEAP_ALIGNMENT; s->n_extents; size += HEAP_ALIGNMENT)
        for (extent *e; (e = cache_take(s, size));)
            pages_release(budget, e);
}

#endif
