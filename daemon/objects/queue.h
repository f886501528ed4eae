/* A bounded first-in, first-out queue of tensors and bundles. CHANGE_WRITE adds its value, and counts the oldest items
 * that it drops to keep within the capacity. CHANGE_READ takes its item, which must be the first.
 *
 * An item that is taken provisionally may come back, to its old place. A consumer that had meanwhile taken a later one
 * would see the two out of order. So consumers take turns: while one has unacknowledged items, the others wait, though
 * only for QUEUE_TURN_MS, since that consumer may have been stopped. */
#ifndef DAEMON_OBJECTS_QUEUE_H
#define DAEMON_OBJECTS_QUEUE_H

#include "daemon/base/countdown.h"
#include "daemon/objects/object.h"

enum { QUEUE_TURN_MS = 500 };

typedef struct {
    list link;
    object *value;
    uint64_t number;
    uint64_t turn; /* The turn in which the item was taken. */
    journal_key saved;
} queue_item;

typedef struct {
    object object;
    int64_t capacity, length; /* An item that comes back can take the length past the capacity. */
    bool closed;
    list items, taken;
    list *returned; /* The item that came back last, until any is taken or dropped. */
    uint64_t n_put;
    wait_queue getters, putters;

    uint64_t turn, consumer;
    size_t n_in_turn; /* How many items of this turn are unacknowledged. */
    countdown *timeout;
} queue;

static inline queue *queue_of(const object *o) { return object_as(o, KIND(QUEUE)); }
static inline queue_item *queue_first(const queue *q) { return container_of(q->items.next, queue_item, link); }
/* Whether the queue is closed, and no item is left or can come back. */
static inline bool queue_is_drained(const queue *q) { return q->closed && q->length == 0 && list_is_empty(&q->taken); }

td_code queue_new(queue **out, int64_t capacity, td_status *st);
/* Whether a consumer must wait among the getters for another's turn to end. */
bool queue_awaits_turn(queue *q, uint64_t consumer, uv_loop_t *loop);

#endif
