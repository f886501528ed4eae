/* What the host's files share. From the bottom up, they are buffer.c, run.c (work), lease.c (sharing with clients),
 * and then host.c (the device) and saved.c (recovery). */
#ifndef DAEMON_DEVICE_HOST_INTERNAL_H
#define DAEMON_DEVICE_HOST_INTERNAL_H

#include "daemon/device/host/host.h"
#include "daemon/device/host/pages.h"
#include "kernels/cpu/cpu.h"

enum { HOST_MAX_SEGMENTS = 4096, CACHE_MAX_BYTES = 1024, CACHE_MAX_EXTENTS = 256 };

typedef enum { ROLE_SMALL, ROLE_LARGE, ROLE_UPLOADS } segment_role; /* The journal stores these numbers. */

/* Tiny extents that have been freed, kept whole for the next buffer of their size: cutting and merging them would take
 * a sixth of a small op. They count as free, so the cache is cleared before anything concludes that memory is short. */
typedef struct {
    extent *by_size[CACHE_MAX_BYTES / HEAP_ALIGNMENT];
    size_t n_extents;
} extent_cache;

typedef struct {
    buffer buffer;
    extent *extent;
    bool cold;   /* Some page was not ready when the buffer was allocated. */
    bool viewed; /* Some process may hold a lease on the buffer. */
    journal_key saved;
    list link; /* In the quarantine. */
} host_buffer;

typedef struct {
    device device;
    cpu_options cpu;
    workers *workers;
    uint64_t jobs_threaded;
    size_t n_threaded_runs; /* How many works the workers have now. */

    page_budget pages;
    /* These heaps are apart so that a small buffer does not break up the warm space that a large one has left. */
    heap small_heap, large_heap;
    extent_cache cache; /* It serves the small heap. */
    list spare_heaps;   /* The upload heaps of clients that have gone. */
    segment *segments[HOST_MAX_SEGMENTS];
    size_t n_segments;
    uv_timer_t trim_timer;
    void (*make_room)(void *context);
    void *room_context;

    int64_t first_mark, next_mark;
    list closed_clients;
    list quarantine; /* Buffers with no reference left, but a lease. */
    uv_timer_t sweep_timer;
    uint64_t sweep_delay_ms, rest_until_ns;
} host;

static inline host *host_of(device *d) { return container_of(d, host, device); }
static inline host_buffer *host_buffer_of(const buffer *b) { return container_of(b, host_buffer, buffer); }

td_code host_take_extent(extent **out, host *h, heap *from, size_t size, td_status *st);
/* A buffer, with no reference yet, of the first `size` bytes of an extent. NULL, with the extent released, if
 * memory ran out. */
host_buffer *host_buffer_new(host *h, extent *e, size_t size);
/* Frees a buffer that nothing refers to or leases. */
void host_reclaim(host *h, host_buffer *b);
void host_clear_cache(host *h);
/* Starts the timer that gives idle pages back, unless it is running. */
void host_trim_later(host *h);

bool host_submit(device *d, device_work *work);

/* Stands for the connections to earlier daemons that have one of these marks. NULL if memory ran out. */
client_memory *leases_inherit(host *h, byte_range marks);
/* A heap for an upload segment, which no client gets while an earlier one may write it. NULL if memory ran out. */
heap *leases_inherit_uploads(host *h, const segment *s, uint64_t tenant);
td_code leases_inherit_pin(client_memory *c, buffer *b, journal_key key, td_status *st);
/* Allocates a buffer. If memory is short, it first takes back what ended leases held. */
td_code leases_allocate(buffer **out, host *h, heap *from, size_t size, td_status *st);
bool leases_cover(buffer *b);
/* Frees a buffer that has no reference left, or puts it in quarantine while a lease covers it. */
void leases_free_buffer(buffer *b);
void leases_sweep_soon(host *h);
/* Takes back the memory of every lease that has ended, unless the last sweep was both recent and slow. */
void leases_sweep(host *h);
size_t leases_bytes(host *h);
/* At exit: frees the bookkeeping of what is still leased. */
void leases_abandon(host *h);

#endif
