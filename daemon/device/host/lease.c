/* Keeps memory that a process can still read from being reused. docs/protocol.md defines the locks. Nothing reports
 * reliably that a lock has gone, so locks are probed: on a timer, and whenever the memory is wanted. */
#include "daemon/base/bookkeeping.h"
#include "daemon/device/host/internal.h"
#include "proto/protocol.h"

#include <inttypes.h>
#include <stdlib.h>

enum { FIRST_SWEEP_MS = 5, SLOWEST_SWEEP_MS = 1000, PROBES_PER_TICK = 256 };

struct client_memory {
    host *host;
    uint64_t tenant;
    byte_range marks;                        /* One mark, or those of several connections to earlier daemons. */
    uint64_t shared[HOST_MAX_SEGMENTS / 64]; /* The segments in which the mark may be locked. */
    heap *uploads;
    list pins;
    bool frozen;
    list link;
};

struct pin {
    client_memory *client_memory;
    buffer *buffer;
    journal_key saved;
    bool is_held; /* The pin has a reference, and is in its client's list. */
    list link;
};

static byte_range bytes_of(const host_buffer *b) {
    return (byte_range){(int64_t)b->extent->offset, (int64_t)(b->extent->offset + b->buffer.memory.size)};
}

bool leases_cover(buffer *b) {
    host_buffer *own = host_buffer_of(b);
    byte_range bytes = bytes_of(own);
    return own->viewed && segment_find_lock(own->extent->segment, &bytes);
}

static bool is_marked(client_memory *c) {
    for (size_t word = 0; word < HOST_MAX_SEGMENTS / 64; word++) {
        for (; c->shared[word]; c->shared[word] &= c->shared[word] - 1) {
            const segment *s = c->host->segments[word * 64 + (size_t)__builtin_ctzll(c->shared[word])];
            byte_range marks = c->marks;
            if (segment_find_lock(s, &marks))
                return true;
        }
    }
    return false;
}

static void pin_free(pin *p) {
    journal_drop(&p->saved);
    if (p->is_held) {
        list_remove(&p->link);
        buffer_unref(p->buffer);
    }
    bookkeeping_free(p);
}

static void client_free(client_memory *c) {
    list_for_each(node, &c->pins) {
        pin_free(container_of(node, pin, link));
    }
    /* The heap that was used last has the warmest pages. */
    if (c->uploads)
        list_prepend(&c->host->spare_heaps, &c->uploads->link);
    list_remove(&c->link);
    bookkeeping_free(c);
}

/* Probes the closed clients, from where the last sweep stopped, and returns how many it has probed. */
static size_t sweep_clients(host *h, size_t most_probes) {
    list kept;
    list_init(&kept);
    size_t n = 0;
    for (list *node; n < most_probes && (node = list_pop(&h->closed_clients)); n++) {
        if (is_marked(container_of(node, client_memory, link)))
            list_append(&kept, node);
        else
            client_free(container_of(node, client_memory, link));
    }
    list_splice(&h->closed_clients, &kept);
    return n;
}

/* Goes round the quarantine in the same way, and returns how many probes it has made. */
static size_t sweep_quarantine(host *h, size_t most_probes) {
    list kept;
    list_init(&kept);
    const segment *locked_segment = NULL;
    byte_range locked = {0};
    size_t n = 0;
    while (n < most_probes && !list_is_empty(&h->quarantine)) {
        host_buffer *b = container_of(list_pop(&h->quarantine), host_buffer, link);
        byte_range bytes = bytes_of(b);
        /* One lock often covers a run of buffers. */
        if (b->extent->segment != locked_segment || bytes.end <= locked.start || bytes.start >= locked.end) {
            n++;
            if (!segment_find_lock(b->extent->segment, &bytes)) {
                host_reclaim(h, b);
                continue;
            }
            locked_segment = b->extent->segment;
            locked = bytes;
        }
        list_append(&kept, &b->link);
    }
    list_splice(&h->quarantine, &kept);
    return n;
}

void leases_sweep(host *h) {
    /* A probe takes longer with every lock on its segment. With thousands, sweeps must leave the loop time to serve. */
    enum { SLOW_NS = 20000000, REST_FACTOR = 10 };
    const uint64_t start_ns = uv_hrtime();
    if (start_ns < h->rest_until_ns)
        return;
    size_t n_probes = sweep_clients(h, SIZE_MAX);
    n_probes += sweep_quarantine(h, SIZE_MAX);
    const uint64_t took_ns = uv_hrtime() - start_ns;
    if (took_ns > SLOW_NS && n_probes > PROBES_PER_TICK)
        h->rest_until_ns = start_ns + REST_FACTOR * took_ns;
}

td_code leases_allocate(buffer **out, host *h, heap *from, size_t size, td_status *st) {
    if (size > h->device.limit_bytes)
        return device_fail_full(&h->device, size, st);
    extent *e;
    if (host_take_extent(&e, h, from, size, st) != TD_OK) {
        if (h->make_room)
            h->make_room(h->room_context);
        leases_sweep(h);
        host_clear_cache(h);
        TD_TRY(host_take_extent(&e, h, from, size, st));
    }
    host_buffer *b = host_buffer_new(h, e, size);
    if (!b)
        return td_fail_memory(st, "a buffer");
    *out = &b->buffer;
    return TD_OK;
}

static void sweep_again(uv_timer_t *timer) {
    host *h = container_of(timer, host, sweep_timer);
    const size_t in_use_bytes = h->device.in_use_bytes;
    sweep_clients(h, PROBES_PER_TICK);
    sweep_quarantine(h, PROBES_PER_TICK);
    h->sweep_delay_ms = h->device.in_use_bytes < in_use_bytes ? FIRST_SWEEP_MS : 2 * h->sweep_delay_ms;
    if (h->sweep_delay_ms > SLOWEST_SWEEP_MS)
        h->sweep_delay_ms = SLOWEST_SWEEP_MS;
    if (!list_is_empty(&h->closed_clients) || !list_is_empty(&h->quarantine))
        uv_timer_start(timer, sweep_again, h->sweep_delay_ms, 0);
}

void leases_sweep_soon(host *h) {
    if (uv_is_active((uv_handle_t *)&h->sweep_timer) && h->sweep_delay_ms == FIRST_SWEEP_MS)
        return;
    h->sweep_delay_ms = FIRST_SWEEP_MS;
    uv_timer_start(&h->sweep_timer, sweep_again, FIRST_SWEEP_MS, 0);
}

void leases_free_buffer(buffer *b) {
    if (leases_cover(b)) {
        list_append(&host_of(b->device)->quarantine, &host_buffer_of(b)->link);
        leases_sweep_soon(host_of(b->device));
    } else {
        host_reclaim(host_of(b->device), host_buffer_of(b));
    }
}

/* Adds delta to the references of every closed client's buffers, and returns the size of those left with none. */
static size_t adjust_pins(host *h, int delta) {
    size_t bytes = 0;
    list_for_each(node, &h->closed_clients) {
        list_for_each(link, &container_of(node, client_memory, link)->pins) {
            buffer *b = container_of(link, pin, link)->buffer;
            b->refs += (size_t)delta;
            bytes += b->refs == 0 ? host_buffer_of(b)->extent->size : 0;
        }
    }
    return bytes;
}

size_t leases_bytes(host *h) {
    size_t bytes = adjust_pins(h, -1);
    adjust_pins(h, 1);
    list_for_each(node, &h->quarantine) {
        bytes += container_of(node, host_buffer, link)->extent->size;
    }
    return bytes;
}

void leases_abandon(host *h) {
    list_for_each(node, &h->closed_clients) {
        client_free(container_of(node, client_memory, link));
    }
    list_for_each(node, &h->quarantine) {
        host_reclaim(h, container_of(node, host_buffer, link));
    }
}

static client_memory *new_client(host *h, byte_range marks) {
    client_memory *c = bookkeeping_malloc(sizeof *c);
    if (c) {
        *c = (client_memory){.host = h, .marks = marks};
        list_init(&c->pins);
        list_init(&c->link);
    }
    return c;
}

td_code client_memory_new(client_memory **out, device *d, td_status *st) {
    const int64_t mark = host_of(d)->next_mark++;
    client_memory *c = new_client(host_of(d), (byte_range){mark, mark + 1});
    if (!c)
        return td_fail_memory(st, "a lease");
    *out = c;
    return TD_OK;
}

void client_memory_set_tenant(client_memory *c, uint64_t tenant) { c->tenant = tenant; }

static void note_shared(client_memory *c, const segment *s) {
    c->shared[(s->id - 1) / 64] |= UINT64_C(1) << (s->id - 1) % 64;
}

static heap *new_upload_heap(client_memory *c) {
    if ((c->uploads = malloc(sizeof *c->uploads))) {
        heap_init(c->uploads);
        c->uploads->tenant = c->tenant;
    }
    return c->uploads;
}

static bool take_spare_heap(client_memory *c) {
    list_for_each(node, &c->host->spare_heaps) {
        if (container_of(node, heap, link)->tenant == c->tenant) {
            list_remove(node);
            c->uploads = container_of(node, heap, link);
            return true;
        }
    }
    return false;
}

static td_code find_upload_heap(client_memory *c, td_status *st) {
    if (take_spare_heap(c))
        return TD_OK;
    sweep_clients(c->host, PROBES_PER_TICK);
    return take_spare_heap(c) || new_upload_heap(c) ? TD_OK : td_fail_memory(st, "an upload heap");
}

td_code client_memory_allocate(buffer **out, client_memory *c, size_t size, td_status *st) {
    if (!c->uploads)
        TD_TRY(find_upload_heap(c, st));
    const td_code code = leases_allocate(out, c->host, c->uploads, size, st);
    if (code == TD_OK) {
        buffer_init(*out, &c->host->device);
    } else if (c->uploads->n_segments == 0) {
        /* By the next try, another connection may have left a heap that has a segment. */
        free(c->uploads);
        c->uploads = NULL;
    }
    return code;
}

td_code client_memory_share(int *fd, size_t *size_bytes, client_memory *c, uint64_t segment_id, bool writable,
                            td_status *st) {
    if (segment_id == 0 || segment_id > c->host->n_segments)
        return td_fail(st, TD_NOT_FOUND, "there is no segment %" PRIu64, segment_id);
    const segment *s = c->host->segments[segment_id - 1];
    if (writable && s->heap != c->uploads)
        return td_fail(st, TD_PERMISSION_DENIED, "segment %" PRIu64 " is not this connection's to write", segment_id);
    TD_TRY(segment_share(fd, s, c->marks.start, writable, st));
    note_shared(c, s);
    *size_bytes = s->size_bytes;
    return TD_OK;
}

void pin_honour_leases(pin *p) { host_buffer_of(p->buffer)->viewed = true; }

void pin_hold(pin *p) {
    p->is_held = true;
    list_append(&p->client_memory->pins, &p->link);
    buffer_ref(p->buffer);
    pin_honour_leases(p);
}

td_code client_memory_pin_for_restart(pin **out, client_memory *c, buffer *b, td_status *st) {
    pin *p = bookkeeping_malloc(sizeof *p);
    if (!p)
        return td_fail_memory(st, "a lease");
    *p = (pin){.client_memory = c, .buffer = b};
    *out = p;
    if (journal_is_on()) {
        journal_begin();
        JOURNAL_PUT(&p->saved, JOURNAL_PIN, (uint64_t)(c->marks.start - TD_FIRST_CONNECTION_LOCK), host_save_buffer(b));
        journal_end();
    }
    return TD_OK;
}

td_code client_memory_pin(pin **out, client_memory *c, buffer *b, td_status *st) {
    TD_TRY(client_memory_pin_for_restart(out, c, b, st));
    pin_hold(*out);
    return TD_OK;
}

void pin_release(pin *p) {
    if (!p->client_memory->frozen || !p->is_held)
        pin_free(p);
}

void client_memory_freeze(client_memory *c) { c->frozen = true; }

void client_memory_close(client_memory *c) {
    if (!is_marked(c)) {
        client_free(c);
        return;
    }
    list_append(&c->host->closed_clients, &c->link);
    leases_sweep_soon(c->host);
}

/* ---- After a restart ---- */

client_memory *leases_inherit(host *h, byte_range marks) {
    client_memory *c = new_client(h, marks);
    if (c)
        list_append(&h->closed_clients, &c->link);
    return c;
}

heap *leases_inherit_uploads(host *h, const segment *s, uint64_t tenant) {
    client_memory *c = leases_inherit(h, (byte_range){TD_FIRST_CONNECTION_LOCK, h->first_mark});
    if (!c)
        return NULL;
    c->tenant = tenant;
    note_shared(c, s);
    return new_upload_heap(c);
}

td_code leases_inherit_pin(client_memory *c, buffer *b, journal_key key, td_status *st) {
    pin *p;
    TD_TRY(client_memory_pin(&p, c, b, st));
    p->saved = key; /* The journal is paused, so the pin has no new record. */
    note_shared(c, host_buffer_of(b)->extent->segment);
    return TD_OK;
}
