/* Host buffers: which heap and segment each comes from, and when idle pages go. */
#include "daemon/base/ledger.h"
#include "daemon/base/store.h"
#include "daemon/device/host/internal.h"
#include "proto/protocol.h"
#include "proto/rlimit.h"
#include "proto/spares.h"
#include "proto/text.h"

#include <assert.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    SMALL_BYTES = 64 << 10,
    FIRST_SEGMENT_BYTES = 1 << 30,
    OWN_SEGMENTS = 64, /* That uploads leave to the daemon's heaps. */
    /* A page goes back to the system after one to two of these unused. */
    TRIM_PERIOD_MS = 15000,
    /* A buffer that needs new pages waits for the punches before it, so trimming goes in steps of a few ms. */
    TRIM_STEP_BYTES = 16 << 20,
    TRIM_STEP_MS = 10,
    BUFFER_BOOKKEEPING_BYTES = sizeof(host_buffer) + sizeof(extent) + LEDGER_BLOCK_BYTES,
};

TD_LISTED_SPARES(spare_buffers)

static void trim(uv_timer_t *timer) {
    host *h = container_of(timer, host, trim_timer);
    cache_clear(&h->cache, &h->pages);
    if (!list_is_empty(&h->pages.punches) || pages_trim(&h->pages, TRIM_STEP_BYTES, true) >= TRIM_STEP_BYTES) {
        uv_timer_start(timer, trim, TRIM_STEP_MS, 0);
        return;
    }
    for (size_t i = 0; i < h->n_segments; i++)
        segment_set(h->segments[i], PAGE_RECENT, (page_range){0, h->segments[i]->n_touched_pages}, false);
    if (!list_is_empty(&h->pages.idle))
        uv_timer_start(timer, trim, TRIM_PERIOD_MS, 0);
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
 * Under a limit on that, a heap's segments start small and double. */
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
    host_save_segment(h, s);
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

static td_code fail_full(const host *h, size_t size, td_status *st) {
    device_say_full(&h->device, size, 0, st);
    return TD_RESOURCE_EXHAUSTED;
}

static td_code take_extent(extent **out, host *h, heap *from, size_t size, td_status *st) {
    const size_t rounded = heap_round(size);
    if (h->device.in_use_bytes + rounded > h->device.limit_bytes + h->device.overdraft_bytes)
        return fail_full(h, size, st);
    if (from == &h->small_heap && (*out = cache_take(&h->cache, rounded)))
        return TD_OK;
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

host_buffer *host_buffer_new(host *h, extent *e, size_t size) {
    host_buffer *b = td_spares_take(&spare_buffers, sizeof *b);
    if (!b)
        return NULL;
    const page_range pages = segment_pages_touched(e->segment, e->offset, e->size);
    *b = (host_buffer){.buffer.memory = {e->segment->base + e->offset, size},
                       .extent = e,
                       .cold = segment_count(e->segment, PAGE_READY, pages) < pages.end - pages.first};
    ASAN_POISON_MEMORY_REGION(e->segment->base + e->offset + e->size - HEAP_ALIGNMENT, HEAP_ALIGNMENT);
    ASAN_UNPOISON_MEMORY_REGION(e->segment->base + e->offset, size);
    h->device.in_use_bytes += e->size;
    ledger_charge(BUFFER_BOOKKEEPING_BYTES);
    return b;
}

td_code host_allocate_in(buffer **out, host *h, heap *from, size_t size, td_status *st) {
    if (size > h->device.limit_bytes)
        return fail_full(h, size, st);
    extent *e;
    if (take_extent(&e, h, from, size, st) != TD_OK) {
        if (h->make_room)
            h->make_room(h->room_context);
        leases_sweep(h);
        cache_clear(&h->cache, &h->pages);
        TD_TRY(take_extent(&e, h, from, size, st));
    }
    host_buffer *b = host_buffer_new(h, e, size);
    if (!b) {
        pages_release(&h->pages, e);
        return td_fail_memory(st, "a buffer");
    }
    *out = &b->buffer;
    return TD_OK;
}

static td_code allocate(buffer **out, device *d, size_t size, td_status *st) {
    host *h = host_of(d);
    return host_allocate_in(out, h, size < SMALL_BYTES ? &h->small_heap : &h->large_heap, size, st);
}

void host_reclaim(host *h, host_buffer *b) {
    journal_drop(&b->saved);
    ASAN_POISON_MEMORY_REGION(b->buffer.memory.base, b->extent->size);
    h->device.in_use_bytes -= b->extent->size;
    ledger_refund(BUFFER_BOOKKEEPING_BYTES);
    if (b->cold || b->extent->segment->heap != &h->small_heap || !cache_put(&h->cache, b->extent))
        pages_release(&h->pages, b->extent);
    td_spares_give(&spare_buffers, b);
    pages_trim_excess(&h->pages);
    if (!uv_is_active((uv_handle_t *)&h->trim_timer))
        uv_timer_start(&h->trim_timer, trim, TRIM_PERIOD_MS, 0);
}

static void release(buffer *b) {
    if (leases_cover(b))
        leases_quarantine(host_of(b->device), host_buffer_of(b));
    else
        host_reclaim(host_of(b->device), host_buffer_of(b));
}

host_location host_locate(const buffer *b) {
    const host_buffer *own = host_buffer_of(b);
    return (host_location){own->extent->segment->id, own->extent->offset, own->cold};
}

host_statistics host_get_statistics(device *d) {
    host *h = host_of(d);
    leases_sweep(h);
    return (host_statistics){.resident_bytes = h->pages.charged_bytes,
                             .leased_bytes = leases_bytes(h),
                             .n_segments = h->n_segments,
                             .jobs_threaded = h->jobs_threaded};
}

bool host_is(const device *d) { return d->methods->allocate == allocate; }

void host_set_limit(device *d, size_t limit_bytes) {
    page_budget *pages = &host_of(d)->pages;
    d->limit_bytes = pages->limit_bytes = limit_bytes;
    cache_clear(&host_of(d)->cache, pages);
    pages_trim_excess(pages);
}

void host_on_shortage(device *d, void (*make_room)(void *context), void *context) {
    host_of(d)->make_room = make_room;
    host_of(d)->room_context = context;
}

void host_finish_recovery(device *d) {
    host *h = host_of(d);
    store_discard_rest();
    leases_sweep(h);
    leases_watch(h);
    if (!list_is_empty(&h->pages.idle))
        uv_timer_start(&h->trim_timer, trim, TRIM_PERIOD_MS, 0);
}

static void free_host(uv_handle_t *timer) { free(container_of((uv_timer_t *)timer, host, trim_timer)); }

static void close_last_timer(uv_handle_t *timer) {
    uv_close((uv_handle_t *)&container_of((uv_timer_t *)timer, host, sweep_timer)->trim_timer, free_host);
}

/* The mailbox is closed next, which delivers the ends of punches while the host still exists. */
static void close_host(device *d) {
    host *h = host_of(d);
    h->rest_until_ns = 0;
    leases_sweep(h);
    cache_clear(&h->cache, &h->pages);
    /* A client's mapping keeps a whole segment alive, so leave nothing in it but what is leased. */
    pages_trim(&h->pages, SIZE_MAX, false);
    workers_free(h->workers);
    leases_abandon(h);
    cache_clear(&h->cache, &h->pages);
    assert(d->in_use_bytes == 0);

    heap_deinit(&h->small_heap);
    heap_deinit(&h->large_heap);
    list_for_each(node, &h->spare_heaps) {
        heap_deinit(container_of(node, heap, link));
        free(container_of(node, heap, link));
    }
    for (size_t i = 0; i < h->n_segments; i++)
        if (h->segments[i]) /* A recovery that failed leaves gaps. */
            segment_free(h->segments[i]);
    uv_timer_stop(&h->trim_timer);
    uv_close((uv_handle_t *)&h->sweep_timer, close_last_timer);
}

td_code host_new(device **out, uv_loop_t *loop, mailbox *box, const host_options *options, td_status *st) {
    static const device_methods methods = {
        .allocate = allocate, .free = release, .is_leased = leases_cover, .submit = host_submit, .close = close_host};
    host *h = calloc(1, sizeof *h);
    if (!h)
        return td_fail_memory(st, "the host device");
    if (workers_new(&h->workers, options->n_threads, box, st) != TD_OK) {
        free(h);
        return st->code;
    }
    h->device = (device){.methods = &methods, .name = "cpu", .limit_bytes = options->limit_bytes};
    h->cpu = (cpu_options){.features = cpu_features(), .chunk_bytes = options->chunk_bytes};
    snprintf(h->device.description, sizeof h->device.description, "%zu thread%s, %s kernels", options->n_threads,
             options->n_threads == 1 ? "" : "s", h->cpu.features & CPU_AVX2 ? "AVX2" : "plain C");
    pages_init(&h->pages, options->limit_bytes, h->workers);
    /* No daemon takes a connection each nanosecond, and no lock outlasts a boot, so these marks are new. */
    h->first_mark = h->next_mark = TD_LEASE_MARKS + (int64_t)uv_hrtime();
    heap_init(&h->small_heap);
    heap_init(&h->large_heap);
    list_init(&h->spare_heaps);
    list_init(&h->closed_clients);
    list_init(&h->quarantine);
    uv_timer_init(loop, &h->trim_timer);
    uv_timer_init(loop, &h->sweep_timer);
    *out = &h->device;
    return TD_OK;
}
