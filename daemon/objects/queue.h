/* A bounded first-in, first-out queue of tensors and bundles. CHANGE_WRITE adds its value, and counts the oldest items
 * that it drops to keep within the capacity. CHANGE_READ takes its item, which queue_next has given. When that is
 * undone, its consumer is 0 if the client has gone, and its details are the loop. A consumer is a session's number,
 * which outlasts a restart.
 *
 * No consumer waits for another. An item that is taken provisionally may come back, to its old place. If another
 * consumer has meanwhile taken a later one, it would see the two out of order. So the item is first *reserved* for the
 * consumer that gave it back, though only for QUEUE_RESERVE_MS, since that consumer may never get again. */
#ifndef DAEMON_OBJECTS_QUEUE_H
#define DAEMON_OBJECTS_QUEUE_H

#include "daemon/base/countdown.h"
#include "daemon/objects/object.h"

/* Every get looks through the reserved items, so there must not be many. */
enum { QUEUE_RESERVE_MS = 500, QUEUE_MAX_RESERVED = 1024 };

typedef struct {
    list link;
    object *value;
    uint64_t number;
    uint64_t run; /* The run in which the item was taken. It stays once a later run has passed the item. */
    struct reservation *reservation;
    journal_key saved;
} queue_item;

typedef struct {
    object object;
    int64_t capacity, length; /* Of `items`. One that comes back can take the length past the capacity. */
    int64_t n_reserved;
    bool closed;
    list items, taken, reserved;
    list *returned; /* The item that came back last, until any is taken or dropped. */
    uint64_t n_put;
    uint64_t run, consumer; /* A run is a series of gets by one consumer. */
    wait_queue getters, putters;
    journal_key key;  /* Of the queue's record, which the object gets once the items have theirs. */
    list *last_saved; /* Until then, how far in `items` the saving has come. NULL unless it is under way. */
} queue;

static inline queue *queue_of(const object *o) { return object_as(o, KIND(QUEUE)); }
/* Whether the queue is closed, and no item is left or can come back. */
static inline bool queue_is_drained(const queue *q) {
    return q->closed && q->length + q->n_reserved == 0 && list_is_empty(&q->taken);
}

td_code queue_new(queue **out, int64_t capacity, td_status *st);
/* The item that this consumer's get would take, or NULL. */
queue_item *queue_next(const queue *q, uint64_t consumer);

#endif
