/* Host buffers: which heap and segment each comes from, their records in the journal, and when idle pages go. */
#include "daemon/base/bookkeeping.h"
#include "daemon/base/store.h"
#include "daemon/device/host/internal.h"
#include "proto/free_list.h"
#include "proto/resources.h"
#include "proto/text.h"

#include <sanitizer/asan_interface.h>
#include <unistd.h>

enum {
    FIRST_SEGMENT_BYTES = 1 << 30,
    OWN_SEGMENTS = 64, /* Uploads leave this many segments to the daemon's heaps. */
    /* A page goes back to the system after one to two periods without use. */
    TRIM_PERIOD_MS = 15000,
    /* A buffer that needs new pages waits for the punches before it, so trimming goes in steps of a few ms. */
    TRIM_STEP_BYTES = 16 << 20,
    TRIM_STEP_MS = 10,
    BUFFER_BOOKKEEPING_BYTES = sizeof(host_buffer) + sizeof(extent) + BOOKKEEPING_BLOCK_BYTES,
};

TD_LISTED_FREE_LIST(free_buffers)

/* Keeps an extent whose pages are ready. Returns false if it is too large, or the cache is full. */
static bool cache_put(extent_cache *cache, extent *e) {
    if (e->size > CACHE_MAX_BYTES || cache->n_extents == CACHE_MAX_EXTENTS)
        return false;
    extent **first = &cache->by_size[e->size / HEAP_ALIGNMENT - 1];
    e->next_cached = *first;
    *first = e;
    cache->n_extents++;
    return true;
}

/* Returns NULL if the cache has no extent of exactly this size, which heap_round has rounded. */
static extent *cache_take(extent_cache *cache, size_t size) {
    extent *e = size <= CACHE_MAX_BYTES ? cache->by_size[size / HEAP_ALIGNMENT - 1] : NULL;
    if (e) {
        cache->by_size[size / HEAP_ALIGNMENT - 1] = e->next_cached;
        cache->n_extents--;
    }
    return e;
}

void host_clear_cache(host *h) {
    for (size_t size = HEAP_ALIGNMENT; h->cache.n_extents; size += HEAP_ALIGNMENT)
        for (extent *e; (e = cache_take(&h->cache, size));)
            pages_release(&h->pages, e);
}

static void trim(uv_timer_t *timer) {
    host *h = container_of(timer, host, trim_timer);
    host_clear_cache(h);
    if (!list_is_empty(&h->pages.punches) || pages_trim(&h->pages, TRIM_STEP_BYTES, true) >= TRIM_STEP_BYTES) {
        uv_timer_start(timer, trim, TRIM_STEP_MS, 0);
        return;
    }
    for (size_t i = 0; i < h->n_segments; i++)
        segment_set(h->segments[i], PAGE_RECENT, (page_range){0, h->segments[i]->n_touched_pages}, false);
    if (!list_is_empty(&h->pages.idle))
        uv_timer_start(timer, trim, TRIM_PERIOD_MS, 0);
}

void host_trim_later(host *h) {
    if (!uv_is_active((uv_handle_t *)&h->trim_timer))
        uv_timer_start(&h->trim_timer, trim, TRIM_PERIOD_MS, 0);
}

static void save_segment(const host *h, const segment *s) {
    const segment_role role = s->heap == &h->small_heap   ? ROLE_SMALL
                              : s->heap == &h->large_heap ? ROLE_LARGE
                                                          : ROLE_UPLOADS;
    JOURNAL_PUT(&(journal_key){0}, JOURNAL_SEGMENT, s->id, s->inode, role, s->heap->tenant);
}

journal_key host_save_buffer(buffer *b) {
    host_buffer *own = host_buffer_of(b);
    if (!own->saved)
        JOURNAL_PUT(&own->saved, JOURNAL_BUFFER, own->extent->segment->id, own->extent->offset, b->memory.size);
    return own->saved;
}

/* Under RLIMIT_AS, segments that hold nothing make way. */
static td_code map_segment(host *h, segment *s, td_status *st) {
    if (segment_map(s, st) == TD_OK)
        return TD_OK;
    for (size_t i = 0; i < h->n_segments; i++)
        if (h->segments[i]->base && heap_find_whole(h->segments[i]))
            segment_unmap(h->segments[i]);
    return segment_map(s, st);
}

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

/* A segment usually costs only address space, so it is made large: clients map each one once, and there should be few.
 * Under a limit on address space, a heap's segments start small and double. */
static size_t choose_segment_bytes(const host *h, const heap *to, size_t needed_bytes) {
    const size_t limited_bytes = td_rlimit_mapping_bytes();
    const bool is_limited = limited_bytes < FIRST_SEGMENT_BYTES;
    size_t size = least(limited_bytes, FIRST_SEGMENT_BYTES) << least(to->n_segments, is_limited ? 4 : 8);
    size = least(size, 2 * h->device.limit_bytes);
    /* With some to spare, a tensor that keeps growing does not need a new segment each time. */
    const size_t ample_bytes = needed_bytes + (is_limited ? needed_bytes / 8 : needed_bytes);
    if (size < ample_bytes)
        size = ample_bytes;
    const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    size = least(size, td_rlimit_bytes(RLIMIT_FSIZE) / page_bytes * page_bytes);
    return size > needed_bytes ? size : needed_bytes;
}

static td_code fail_segment_limit(td_status *st) {
    const size_t file_bytes = td_rlimit_bytes(RLIMIT_FSIZE);
    td_status_set(st, TD_RESOURCE_EXHAUSTED, "the daemon has its limit of %d shared memory segments",
                  HOST_MAX_SEGMENTS);
    if (file_bytes != SIZE_MAX)
        td_status_set(st, st->code, "%s, each of at most %s (RLIMIT_FSIZE, ulimit -f)", st->message,
                      TD_SIZE_TEXT(file_bytes));
    return TD_RESOURCE_EXHAUSTED;
}

/* Gives the new segment's one free extent. */
static td_code add_segment(extent **out, host *h, heap *to, size_t size, td_status *st) {
    const bool is_own = to == &h->small_heap || to == &h->large_heap;
    if (h->n_segments >= (is_own ? HOST_MAX_SEGMENTS : HOST_MAX_SEGMENTS - OWN_SEGMENTS))
        return fail_segment_limit(st);
    segment *s;
    TD_TRY(segment_new(&s, h->n_segments + 1, size, to->tenant == 0, st));
    if (map_segment(h, s, st) != TD_OK || store_add_segment(s->fd, s->id, st) != TD_OK ||
        heap_add_segment(to, s, st) != TD_OK) {
        segment_free(s);
        return st->code;
    }
    save_segment(h, s);
    h->segments[h->n_segments++] = s;
    *out = heap_find_whole(s);
    return TD_OK;
}

/* Gives a free extent that is large enough, and mapped. */
static td_code find_room(extent **out, host *h, heap *in, size_t size, td_status *st) {
    *out = heap_find(in, size);
    if (*out && ((*out)->segment->base || map_segment(h, (*out)->segment, st) == TD_OK))
        return TD_OK;
    if (add_segment(out, h, in, choose_segment_bytes(h, in, size), st) == TD_OK)
        return TD_OK;
    return td_rlimit_bytes(RLIMIT_AS) == SIZE_MAX ? st->code : add_segment(out, h, in, size, st);
}

static __attribute__((noinline)) td_code cut_extent(extent **out, host *h, heap *from, size_t size, td_status *st) {
    const size_t rounded = heap_round(size);
    extent *room;
    TD_TRY(find_room(&room, h, from, rounded, st));
    extent *e = heap_take(room, rounded);
    if (!e)
        return td_fail_memory(st, "a buffer");
    /* Without holes, the pages that would repay an overdraft may never go. */
    const bool has_holes = e->segment->frees == FREES_ANY_PAGE;
    if (!pages_charge(&h->pages, e, has_holes ? h->device.overdraft_bytes : 0)) {
        pages_release(&h->pages, e);
        device_say_full(&h->device, size, 0, st);
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "%s, in pages that take %s%s", st->message,
                       TD_SIZE_TEXT(h->pages.charged_bytes),
                       has_holes ? "" : ", since this system cannot punch holes to free them");
    }
    *out = e;
    return TD_OK;
}

td_code host_take_extent(extent **out, host *h, heap *from, size_t size, td_status *st) {
    const size_t rounded = heap_round(size);
    if (h->device.in_use_bytes + rounded > h->device.limit_bytes + h->device.overdraft_bytes)
        return device_fail_full(&h->device, size, st);
    if (from == &h->small_heap && (*out = cache_take(&h->cache, rounded))) {
        (*out)->is_from_cache = true;
        return TD_OK;
    }
    return cut_extent(out, h, from, size, st);
}

static bool is_ready(const extent *e) {
    const page_range pages = segment_pages_touched(e->segment, e->offset, e->size);
    return segment_count(e->segment, PAGE_READY, pages) == pages.end - pages.first;
}

host_buffer *host_buffer_new(host *h, extent *e, size_t size) {
    host_buffer *b = td_free_list_take(&free_buffers, sizeof *b);
    if (!b) {
        e->is_from_cache = false;
        pages_release(&h->pages, e);
        return NULL;
    }
    const bool is_cold = !e->is_from_cache && !is_ready(e);
    *b = (host_buffer){.buffer.memory = {e->segment->base + e->offset, size}, .extent = e, .cold = is_cold};
    e->is_from_cache = false;
    ASAN_POISON_MEMORY_REGION(e->segment->base + e->offset + e->size - HEAP_ALIGNMENT, HEAP_ALIGNMENT);
    ASAN_UNPOISON_MEMORY_REGION(e->segment->base + e->offset, size);
    h->device.in_use_bytes += e->size;
    bookkeeping_charge(BUFFER_BOOKKEEPING_BYTES);
    return b;
}

void host_reclaim(host *h, host_buffer *b) {
    journal_drop(&b->saved);
    ASAN_POISON_MEMORY_REGION(b->buffer.memory.base, b->extent->size);
    h->device.in_use_bytes -= b->extent->size;
    bookkeeping_refund(BUFFER_BOOKKEEPING_BYTES);
    if (b->cold || b->extent->segment->heap != &h->small_heap || !cache_put(&h->cache, b->extent)) {
        pages_release(&h->pages, b->extent);
        pages_trim_excess(&h->pages);
    }
    td_free_list_give(&free_buffers, b);
    host_trim_later(h);
}

host_location host_locate(const buffer *b) {
    const host_buffer *own = host_buffer_of(b);
    return (host_location){own->extent->segment->id, own->extent->offset, own->cold};
}
