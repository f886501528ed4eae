/* The verbs of queues. */
#include "daemon/objects/queue.h"
#include "daemon/verbs/verbs.h"

#include <inttypes.h>

enum { DEFAULT_CAPACITY = 16 };

static queue *call_queue(const call *c) { return queue_of(arg_input(&c->op, "queue")->object); }

td_code verb_open_queue(call *c, td_status *st) {
    int64_t capacity;
    object *existing;
    TD_TRY(arg_int_within(&capacity, &c->op, "capacity", 1, INT32_MAX, DEFAULT_CAPACITY, st));
    TD_TRY(named_find(&existing, c, OBJECT_QUEUE, st));
    /* Even a closed queue is opened: a late consumer must find the end, not a new queue that nobody fills. */
    if (existing) {
        c->op.outputs[0] = existing;
        if (arg_has(&c->op, "capacity"))
            TD_TRY(named_check_number(c, "capacity", queue_of(existing)->capacity, capacity, st));
        return named_check_flag(c, "ephemeral", existing->ephemeral, arg_int(&c->op, "ephemeral", false), st);
    }
    queue *q;
    TD_TRY(queue_new(&q, capacity, st));
    return named_return_new(c, &q->object, st);
}

td_code verb_queue_put(call *c, td_status *st) {
    queue *q = call_queue(c);
    if (q->closed)
        return td_fail(st, TD_FAILED_PRECONDITION, "the queue has been closed; to reuse its name, delete that first");
    TD_TRY(call_place_literals(c, c->service->devices.preferred, st));
    if (q->length >= q->capacity && !arg_int(&c->op, "drop_oldest", false)) {
        td_status_set(st, TD_RESOURCE_EXHAUSTED, "the queue is full: its capacity is %" PRId64, q->capacity);
        return call_wait_in_queue(c, &q->putters, st);
    }
    c->change = (change){CHANGE_WRITE, .target = &q->object, .value = arg_input(&c->op, "value")->object};
    return TD_OK;
}

/* This is the one failure that changes something, since the items behind a lost one must still be reachable. */
static td_code take_lost_item(call *c, queue *q, queue_item *item, td_status *st) {
    td_status_set(st, TD_DATA_LOSS, "the queue's oldest item has been dropped: %s", failure_message(item->value));
    registry_commit(&c->service->registry, &(change){CHANGE_READ, .target = &q->object, .item = item}, NULL, NULL);
    return TD_DATA_LOSS;
}

td_code verb_queue_get(call *c, td_status *st) {
    queue *q = call_queue(c);
    if (queue_is_drained(q))
        return td_fail(st, TD_OUT_OF_RANGE, "the queue is closed and empty");
    queue_item *item = queue_next(q, c->session->saved_as.session);
    if (!item) {
        td_status_set(st, TD_FAILED_PRECONDITION, "the queue is empty%s",
                      q->n_reserved ? ", apart from items that are reserved for other consumers" : "");
        return call_wait_in_queue(c, &q->getters, st);
    }
    if (item->value->kind == OBJECT_FAILURE)
        return take_lost_item(c, q, item, st);
    c->op.outputs[0] = item->value;
    c->change = (change){CHANGE_READ, .target = &q->object, .item = item, .consumer = call_consumer(c)};
    return TD_OK;
}

td_code verb_queue_close(call *c, td_status *st) {
    (void)st;
    c->change = (change){CHANGE_CLOSE, .target = &call_queue(c)->object};
    return TD_OK;
}
