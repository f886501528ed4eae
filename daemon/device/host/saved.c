/* Takes over what the host's records in the journal describe. buffer.c and lease.c write them, with these fields:
 *
 *   segment  id, inode, role, tenant
 *   buffer   segment's id, offset, size
 *   pin      mark, buffer
 */
#include "daemon/base/bookkeeping.h"
#include "daemon/base/log.h"
#include "daemon/base/store.h"
#include "daemon/base/table.h"
#include "daemon/device/host/internal.h"
#include "proto/protocol.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- Segments ---- */

/* A segment that is missing gets a stand-in with no heap, which keeps its number from being used again. */
static td_code recover_segment(host *h, journal_reader *r, td_status *st) {
    const uint64_t id = journal_take(r, HOST_MAX_SEGMENTS), inode = journal_take(r, UINT64_MAX);
    const segment_role role = (segment_role)journal_take(r, ROLE_UPLOADS);
    const uint64_t tenant = journal_take(r, UINT64_MAX);
    TD_TRY(journal_check(r, id && !h->segments[id - 1], st));
    segment **place = &h->segments[id - 1];
    h->n_segments = id > h->n_segments ? id : h->n_segments;
    const int fd = store_take_segment(id);
    if (fd >= 0)
        TD_TRY(segment_adopt(place, id, fd, st));
    if (*place && (*place)->inode == inode) {
        heap *own = role == ROLE_SMALL ? &h->small_heap : &h->large_heap;
        heap *to = role == ROLE_UPLOADS ? leases_inherit_uploads(h, *place, tenant) : own;
        if (!to)
            return td_fail_memory(st, "an upload heap");
        return heap_add_segment(to, *place, st);
    }
    log_error("the descriptor store lacks segment %" PRIu64
              ", so its tensors are lost; is FileDescriptorStoreMax= too low?",
              id);
    if (*place)
        segment_free(*place);
    *place = NULL;
    return segment_new(place, id, 1, false, st);
}

static td_code recover_segments(host *h, void **made, td_status *st) {
    size_t n = 0;
    for (journal_reader r = {0}; journal_next(&r, JOURNAL_SEGMENT); n++) {
        TD_TRY(recover_segment(h, &r, st));
        made[r.key] = h;
    }
    return n == h->n_segments ? TD_OK : td_fail(st, TD_DATA_LOSS, "the restart journal lacks a segment's record");
}

/* ---- Buffers ---- */

typedef struct {
    uint64_t segment, offset, size;
    journal_key key;
} placement;

static int compare(const void *left, const void *right) {
    const placement *a = left, *b = right;
    return a->segment != b->segment ? (a->segment > b->segment) - (a->segment < b->segment)
                                    : (a->offset > b->offset) - (a->offset < b->offset);
}

static td_code read_placements(placement *out, size_t *n, const host *h, td_status *st) {
    for (journal_reader r = {0}; journal_next(&r, JOURNAL_BUFFER);) {
        placement p = {.key = r.key};
        p.segment = journal_take(&r, h->n_segments);
        p.offset = journal_take(&r, INT64_MAX);
        p.size = journal_take(&r, INT64_MAX);
        TD_TRY(journal_check(&r, p.segment && p.size && p.offset % HEAP_ALIGNMENT == 0, st));
        if (h->segments[p.segment - 1]->heap)
            out[(*n)++] = p;
    }
    qsort(out, *n, sizeof *out, compare);
    return TD_OK;
}

/* Cuts the buffer out of *rest, the free end of its segment, which becomes NULL if nothing is left. */
static td_code recover_buffer(host *h, extent **rest, const placement *p, void **made, td_status *st) {
    const size_t rounded = heap_round(p->size);
    if (!*rest || p->offset < (*rest)->offset || p->offset + rounded > (*rest)->offset + (*rest)->size)
        return td_fail(st, TD_DATA_LOSS, "the restart journal has buffers that overlap, or lie outside their segment");
    TD_TRY(segment_map((*rest)->segment, st));
    const size_t gap_bytes = p->offset - (*rest)->offset;
    extent *gap = gap_bytes ? heap_take(*rest, gap_bytes) : NULL;
    extent *e = gap || !gap_bytes ? heap_take(*rest, rounded) : NULL;
    if (e == *rest)
        *rest = NULL;
    if (gap)
        pages_release(&h->pages, gap);
    host_buffer *b = e ? host_buffer_new(h, e, p->size) : NULL;
    if (!b)
        return td_fail_memory(st, "a buffer");
    segment_set(e->segment, PAGE_CHARGED, segment_pages_touched(e->segment, e->offset, e->size), true);
    b->buffer.device = &h->device;
    b->buffer.refs = 1;
    b->cold = false;
    b->viewed = true;
    b->saved = p->key;
    made[p->key] = &b->buffer;
    return TD_OK;
}

static td_code carve_segments(host *h, const placement *next, const placement *end, void **made, td_status *st) {
    for (size_t i = 0; i < h->n_segments; i++) {
        segment *s = h->segments[i];
        if (!s->heap)
            continue;
        extent *rest = heap_find_whole(s);
        list_append(&h->pages.idle, &rest->idle_link);
        for (; next < end && next->segment == s->id; next++)
            TD_TRY(recover_buffer(h, &rest, next, made, st));
        segment_charge_existing(s);
        h->pages.charged_bytes += segment_count(s, PAGE_CHARGED, (page_range){0, s->n_touched_pages}) * s->page_bytes;
    }
    return TD_OK;
}

static td_code recover_buffers(host *h, void **made, td_status *st) {
    placement *placements = calloc(journal_key_limit(), sizeof *placements);
    if (!placements)
        return td_fail_memory(st, "the stored buffers");
    size_t n = 0;
    td_code code = read_placements(placements, &n, h, st);
    if (code == TD_OK)
        code = carve_segments(h, placements, placements + n, made, st);
    free(placements);
    return code;
}

/* ---- Pins ---- */

typedef struct {
    table_entry entry;
    client_memory *client_memory;
} marked;

static td_code recover_pin(host *h, table *by_mark, journal_reader *r, void **made, td_status *st) {
    const int64_t mark = TD_FIRST_CONNECTION_LOCK + (int64_t)journal_take(r, TD_FIRST_CONNECTION_LOCK - 2);
    const uint64_t key = journal_take(r, UINT32_MAX);
    TD_TRY(journal_check(r, journal_kind_of(key) == JOURNAL_BUFFER, st));
    if (!made[key])
        return TD_OK;
    marked *m = (marked *)table_find(by_mark, &mark, sizeof mark);
    if (!m && (m = table_add_new(by_mark, sizeof *m, &mark, sizeof mark)))
        m->client_memory = leases_inherit(h, (byte_range){mark, mark + 1});
    if (!m || !m->client_memory)
        return td_fail_memory(st, "a lease");
    made[r->key] = h;
    return leases_inherit_pin(m->client_memory, made[key], r->key, st);
}

static td_code recover_pins(host *h, void **made, td_status *st) {
    table by_mark = {0};
    td_code code = TD_OK;
    for (journal_reader r = {0}; code == TD_OK && journal_next(&r, JOURNAL_PIN);)
        code = recover_pin(h, &by_mark, &r, made, st);
    table_for_each(table_entry, entry, &by_mark) {
        table_remove(&by_mark, entry);
        bookkeeping_free(entry);
    }
    return code;
}

td_code host_recover(device *d, void **made, td_status *st) {
    TD_TRY(recover_segments(host_of(d), made, st));
    TD_TRY(recover_buffers(host_of(d), made, st));
    return recover_pins(host_of(d), made, st);
}

void host_finish_recovery(device *d) {
    host *h = host_of(d);
    store_discard_rest();
    leases_sweep(h);
    if (!list_is_empty(&h->closed_clients))
        leases_sweep_soon(h);
    if (!list_is_empty(&h->pages.idle))
        host_trim_later(h);
}
