/* Tiny buffers that have been freed, kept whole for the next of their size: cutting and merging extents would take a
 * sixth of a small op. They count as free, so the shelf is cleared before anything concludes that memory is short. */
#ifndef DAEMON_DEVICE_HOST_SHELF_H
#define DAEMON_DEVICE_HOST_SHELF_H

#include "daemon/device/host/pages.h"

enum { SHELF_MAX_BYTES = 1024, SHELF_MAX_EXTENTS = 256 };

/* All zeros is empty. */
typedef struct {
    extent *by_size[SHELF_MAX_BYTES / HEAP_ALIGNMENT];
    size_t n_extents;
} shelf;

/* For an extent whose pages are ready. False if it is too large, or the shelf is full. */
static inline bool shelf_put(shelf *s, extent *e) {
    if (e->size > SHELF_MAX_BYTES || s->n_extents == SHELF_MAX_EXTENTS)
        return false;
    extent **first = &s->by_size[e->size / HEAP_ALIGNMENT - 1];
    e->next_on_shelf = *first;
    *first = e;
    s->n_extents++;
    return true;
}

/* NULL if it has none of exactly this size, which is rounded. */
static inline extent *shelf_take(shelf *s, size_t size) {
    extent *e = size <= SHELF_MAX_BYTES ? s->by_size[size / HEAP_ALIGNMENT - 1] : NULL;
    if (e) {
        s->by_size[size / HEAP_ALIGNMENT - 1] = e->next_on_shelf;
        s->n_extents--;
    }
    return e;
}

static inline void shelf_clear(shelf *s, page_budget *budget) {
    for (size_t size = HEAP_ALIGNMENT; s->n_extents; size += HEAP_ALIGNMENT)
        for (extent *e; (e = shelf_take(s, size));)
            pages_release(budget, e);
}

#endif
