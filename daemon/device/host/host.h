/* The host as a device, and what only it can do: share its buffers with clients. For the loop thread. */
#ifndef DAEMON_DEVICE_HOST_HOST_H
#define DAEMON_DEVICE_HOST_HOST_H

#include "daemon/base/journal.h"
#include "daemon/device/device.h"

typedef struct {
    size_t limit_bytes, n_threads;
    size_t chunk_bytes; /* Work that touches no more than twice this runs on the loop thread. */
} host_options;

td_code host_new(device **out, uv_loop_t *loop, mailbox *box, const host_options *options, td_status *st);
bool host_is(const device *d);
/* Whether the workers have a job. */
bool host_is_working(const device *d);
/* Buffers in use stay, even if they exceed a lower limit. */
void host_set_limit(device *d, size_t limit_bytes);

/* When a buffer does not fit, the host calls make_room, which may free buffers, and then tries again. */
void host_on_shortage(device *d, void (*make_room)(void *context), void *context);

/* Code to run after a work's jobs, for what no job can do. It may run on any thread, and fails through the status. */
typedef struct {
    td_code (*run)(void *context, td_status *st);
    void *context;
    size_t cost_bytes;
} host_callback;

/* Submits work as device_submit does. The callback's `run` may be NULL. */
bool host_submit_callback(device *d, device_work *work, const host_callback *callback);

typedef struct {
    uint64_t segment;
    size_t offset_bytes;
    bool fresh; /* The buffer was given pages that nobody had mapped. */
} host_location;

host_location host_locate(const buffer *b);

typedef struct {
    size_t resident_bytes, leased_bytes, n_segments;
    uint64_t jobs_threaded;
} host_statistics;

/* This first takes back the memory of leases that have ended. */
host_statistics host_get_statistics(device *d);

/* The buffer's record in the journal, which lasts until its memory is freed. */
journal_key host_save_buffer(buffer *b);
/* Takes over the segments, buffers and pins in the paused journal. `made` is indexed by key, and gets something other
 * than NULL for each of those records that it takes over: for a buffer, a reference. */
td_code host_recover(device *d, void **made, td_status *st);
/* Is called once the journal is on again. */
void host_finish_recovery(device *d);

/* The shared memory that one connection's client may be using. It outlives the connection for as long as some process
 * holds a descriptor or a mapping with its *mark*, a locked byte that docs/protocol.md defines. */
typedef struct client_memory client_memory;
/* A reference to a buffer that a client can read. */
typedef struct pin pin;

td_code client_memory_new(client_memory **out, device *d, td_status *st);
/* Segments for uploads still hold tensors when they pass to a new client, so they pass only within one tenant. Tenant 0
 * may change anything, and so is trusted with a segment that is not sealed. */
void client_memory_set_tenant(client_memory *c, uint64_t tenant);
/* Allocates as buffer_new does, in a segment that only this client may write. */
td_code client_memory_allocate(buffer **out, client_memory *c, size_t size, td_status *st);
/* The caller owns the descriptor. */
td_code client_memory_share(int *fd, size_t *size_bytes, client_memory *c, uint64_t segment_id, bool writable,
                            td_status *st);
td_code client_memory_pin(pin **out, client_memory *c, buffer *b, td_status *st);
/* Makes a pin that only a restarted daemon honours. In this one, the caller holds the buffer until pin_hold. */
td_code client_memory_pin_for_restart(pin **out, client_memory *c, buffer *b, td_status *st);
void pin_hold(pin *p);
/* Keeps the buffer from reuse for as long as any process has a lease on its range, even once the pin has gone. */
void pin_honour_leases(pin *p);
/* The client says that it has stopped reading. After client_memory_freeze, a pin that holds its buffer stays. */
void pin_release(pin *p);
/* The connection has ended, so the client can no longer say when it has stopped reading. */
void client_memory_freeze(client_memory *c);
/* Frees the frozen client's pins, now or when no process holds its mark. */
void client_memory_close(client_memory *c);

#endif
