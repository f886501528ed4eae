/* All waiting for room on a full device, and all making of room.
 *
 * The rule. A request that fits normally goes ahead, whoever is waiting. But once later writes have taken as many bytes
 * as a device's oldest waiter needs, that waiter gets a reservation, which keeps freed room for it:
 *
 *   - A later writer with time left to wait for room waits.
 *   - Any other write is paused, for half a second at most, and then goes ahead. A write under 4 KiB is not even
 *     paused, and nor is the result of an op.
 *   - But a connection that has found the device full since the last reservation is what keeps it full, so its requests
 *     of that size or more go on being refused.
 *   - A write that adds to a begun sum always passes, since finishing the sum frees memory.
 *
 * The daemon cannot know whether enough will ever be freed, or whether whoever would free it is among those held back.
 * So a reservation ends when it stalls: when the device's use has reached no new low for a while. The waiter then goes
 * to the back, and there is no reservation for four times that while. The waiter's next one may stall for twice as
 * long, in case its consumer is slow.
 *
 * A waiter that is given the first draft of a bundle has a reservation for the other drafts. Nothing is prefetched
 * while anyone waits. A waiter holds no memory and no lock, and what can never fit does not wait. */
#ifndef DAEMON_MEMORY_ROOM_H
#define DAEMON_MEMORY_ROOM_H

#include "daemon/device/devices.h"
#include "daemon/memory/compaction.h"
#include "daemon/objects/mapped_range.h"

/* A connection, as the rule sees it. */
typedef struct {
    uint64_t id;
    uint64_t refused_round; /* The round in which the connection last found a device full. */
    size_t refused_bytes;   /* The size that it was refused then. */
} room_client;

/* A request, as the rule sees it. It starts as zeros, but for its client. */
typedef struct {
    room_client *client;
    struct room_queue *queue; /* Set from the request's first wait until it ends. */
    list link;
    size_t needed_bytes, overtaken_bytes;
    size_t least_needed_bytes; /* Where a try is costly, the request makes none until this much is free. */
    uint64_t stall_ms, pause_end_ms;
} room_request;

/* One device's waiters, oldest first. */
typedef struct room_queue {
    device *device;
    list requests;
    uint64_t round;       /* A new number when a reservation ends, and when a first waiter comes. */
    uint64_t rest_end_ms; /* No reservation begins before this. */
    struct reservation {
        uint64_t client;      /* 0 while nobody has a reservation. */
        room_request *waiter; /* NULL in a reservation for the rest of a bundle. */
        size_t kept_bytes, least_use_bytes;
        uint64_t progress_ms; /* When the reservation began, or last came nearer to its end. */
    } reservation;
} room_queue;

typedef struct {
    devices *devices;
    list prefetched;            /* Drafts, until their clients claim them. */
    uv_timer_t prefetch_expiry; /* Runs only while there may be such drafts. */
    compaction compaction;
    room_queue queues[1 + DEVICES_N_KINDS * DEVICES_MAX_PER_KIND]; /* Of the devices that anyone has waited for. */
    size_t n_queues;
    uint64_t last_round;
    list waiters;       /* Any change in the use of memory wakes these. */
    uv_prepare_t watch; /* The watch and the tick run only while there are waiters. */
    uv_timer_t tick;
    size_t last_in_use_bytes, last_promised_bytes;
} room;

void room_init(room *r, devices *set);
void room_close(room *r);

typedef struct {
    device *device;
    size_t size_bytes;
    size_t spare_bytes; /* What must be left free besides. */
    bool adds_to_sum;
    bool is_literal;  /* The bytes came in the request, which cannot wait for room for them. */
    bool is_result;   /* An op has allocated the bytes already, and is dropped if they are refused. */
    bool has_timeout; /* The request asks to wait for room. */
    bool has_time;    /* That timeout has not run out. */
} room_need;

typedef enum { ROOM_GO, ROOM_WAIT, ROOM_PAUSE, ROOM_REFUSE } room_answer;

/* Applies the rule. After ROOM_GO the allocation itself may still fail. After any other answer *st says why, and a
 * request that waits or pauses joins r->waiters, and asks again when it is woken. */
room_answer room_ask(room *r, room_request *request, room_need need, td_status *st);
/* For a request that will join r->waiters because the device has refused a buffer that its budget had room for. */
void room_await_pages(room *r, room_request *request, device *d);
/* The request has got the first draft of a bundle, whose other drafts take rest_bytes. */
void room_keep_for_bundle(room *r, room_request *request, size_t rest_bytes);
/* The request is ending. If it has failed for lack of room, `full` is the device that had none for size_bytes. */
void room_leave(room *r, room_request *request, const device *full, size_t size_bytes);
/* False if nobody has ever waited, so that a request which cannot wait need not ask. */
static inline bool room_has_been_short(const room *r) { return r->n_queues > 0; }
/* Tries the ways to make room that take no work, cheapest first, until this much fits. Compaction comes after them. */
void room_reclaim(room *r, device *d, size_t needed_bytes);

/* ---- Prefetched drafts are given out ahead of need, so that an upload takes no round trip. Until its client claims
 * one, the daemon can take it back, so it never costs anyone else room. docs/protocol.md has the rules ---- */

bool room_can_prefetch(room *r, size_t size_bytes);
/* Writes the token at the start of a draft that has its pages. Its client claims it by removing the token. */
void room_add_prefetched(room *r, mapped_range *draft, uint64_t token, table *handles);
/* Takes back every unclaimed draft. Whoever finds memory short, or reports its use, calls this first. */
void room_revoke_prefetched(room *r);

#endif
