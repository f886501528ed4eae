#include "daemon/device/host/heap.h"

#include "proto/free_list.h"

#include <assert.h>
#include <stdlib.h>

/* A bin holds a range of sizes, so not all its extents fit. Looking at a few finds the one that a buffer of the same
 * size has just left, whose pages are warm. */
enum { MAX_TRIES = 8 };

TD_LISTED_FREE_LIST(spare_extents)

/* Four bins for each power of two, from HEAP_ALIGNMENT up. */
static size_t bin_of(size_t size) {
    const size_t power = 63 - (size_t)__builtin_clzl(size);
    const size_t bin = (power - 6) * 4 + (size >> (power - 2) & 3);
    assert(bin < HEAP_N_BINS);
    return bin;
}

static void enter_bin(extent *e) {
    heap *h = e->segment->heap;
    const size_t bin = bin_of(e->size);
    list_prepend(&h->bins[bin], &e->bin_link);
    h->filled_bins[bin / 64] |= UINT64_C(1) << bin % 64;
    e->is_free = true;
}

static void leave_bin(extent *e) {
    heap *h = e->segment->heap;
    const size_t bin = bin_of(e->size);
    list_remove(&e->bin_link);
    if (list_is_empty(&h->bins[bin]))
        h->filled_bins[bin / 64] &= ~(UINT64_C(1) << bin % 64);
    e->is_free = false;
}

static extent *extent_new(segment *s, size_t offset, size_t size) {
    extent *e = td_free_list_take(&spare_extents, sizeof *e);
    if (e) {
        *e = (extent){.segment = s, .offset = offset, .size = size};
        list_init(&e->idle_link);
    }
    return e;
}

void heap_init(heap *h) {
    *h = (heap){0};
    for (size_t bin = 0; bin < HEAP_N_BINS; bin++)
        list_init(&h->bins[bin]);
    list_init(&h->link);
}

void heap_deinit(heap *h) {
    for (size_t bin = 0; bin < HEAP_N_BINS; bin++) {
        list_for_each(node, &h->bins[bin]) {
            extent *e = container_of(node, extent, bin_link);
            assert(e->size == e->segment->size_bytes);
            list_remove(&e->idle_link);
            free(e);
        }
    }
}

td_code heap_add_segment(heap *h, segment *s, td_status *st) {
    extent *e = extent_new(s, 0, s->size_bytes);
    if (!e)
        return td_fail_memory(st, "a segment");
    s->heap = h;
    h->n_segments++;
    enter_bin(e);
    return TD_OK;
}

extent *heap_find(heap *h, size_t size) {
    size_t bin = bin_of(size), n_tries = 0;
    list_for_each(node, &h->bins[bin]) {
        extent *e = container_of(node, extent, bin_link);
        if (e->size >= size)
            return e;
        if (++n_tries == MAX_TRIES)
            break;
    }
    for (bin++; bin < HEAP_N_BINS; bin = bin / 64 * 64 + 64) {
        const uint64_t filled = h->filled_bins[bin / 64] >> bin % 64;
        if (filled)
            return container_of(h->bins[bin + (size_t)__builtin_ctzll(filled)].next, extent, bin_link);
    }
    return NULL;
}

extent *heap_find_whole(const segment *s) {
    list_for_each(node, &s->heap->bins[bin_of(s->size_bytes)]) {
        extent *e = container_of(node, extent, bin_link);
        if (e->segment == s && e->size == s->size_bytes)
            return e;
    }
    return NULL;
}

extent *heap_take(extent *from, size_t size) {
    if (from->size == size) {
        leave_bin(from);
        list_remove(&from->idle_link);
        return from;
    }
    extent *e = extent_new(from->segment, from->offset, size);
    if (!e)
        return NULL;
    e->before = from->before;
    e->after = from;
    if (e->before)
        e->before->after = e;
    leave_bin(from);
    from->before = e;
    from->offset += size;
    from->size -= size;
    enter_bin(from);
    return e;
}

/* Neither e nor the next extent is in a bin. */
static void absorb_next(extent *e) {
    extent *next = e->after;
    e->size += next->size;
    e->after = next->after;
    if (e->after)
        e->after->before = e;
    list_remove(&next->idle_link);
    td_free_list_give(&spare_extents, next);
}

extent *heap_give(extent *e) {
    if (e->after && e->after->is_free) {
        leave_bin(e->after);
        absorb_next(e);
    }
    if (e->before && e->before->is_free) {
        e = e->before;
        leave_bin(e);
        absorb_next(e);
    }
    enter_bin(e);
    return e;
}
