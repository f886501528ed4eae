#include "daemon/objects/queue.h"

#include "daemon/base/ledger.h"

static void free_item(queue_item *item) {
    journal_drop(&item->saved);
    list_remove(&item->link);
    object_unref(item->value);
    ledger_free(item);
}

static void destroy(object *o) {
    queue *q = queue_of(o);
    list_for_each(node, &q->items) {
        free_item(container_of(node, queue_item, link));
    }
    countdown_free(q->timeout);
    ledger_free(q);
}

td_code queue_new(queue **out, int64_t capacity, td_status *st) {
    queue *q = ledger_malloc(sizeof *q);
    if (!q)
        return td_fail_memory(st, "a queue");
    *q = (queue){.object = OBJECT(OBJECT_QUEUE, destroy), .capacity = capacity};
    list_init(&q->items);
    list_init(&q->taken);
    wait_queue_init(&q->getters);
    wait_queue_init(&q->putters);
    *out = q;
    return TD_OK;
}

static void end_turn(void *context) {
    queue *q = context;
    q->turn++;
    q->n_in_turn = 0;
    q->timeout = countdown_free(q->timeout);
    if (q->length > 0)
        wait_queue_notify(&q->getters);
}

bool queue_awaits_turn(queue *q, uint64_t consumer, uv_loop_t *loop) {
    if (q->n_in_turn == 0 || q->consumer == consumer)
        return false;
    if (!q->timeout && countdown_new(&q->timeout, loop, QUEUE_TURN_MS, end_turn, q, NULL) != TD_OK)
        end_turn(q);
    return q->timeout != NULL;
}

static queue_item *pop(queue *q) {
    q->returned = NULL;
    q->length--;
    return container_of(list_pop(&q->items), queue_item, link);
}

td_code queue_append(queue *q, object *value, uint64_t number, journal_key saved, td_status *st) {
    queue_item *item = ledger_malloc(sizeof *item);
    if (!item)
        return td_fail_memory(st, "a queue's item");
    *item = (queue_item){.value = object_ref(value), .number = number, .saved = saved};
    list_append(&q->items, &item->link);
    q->n_put = number + 1;
    q->length++;
    return TD_OK;
}

td_code queue_put(queue *q, object *value, uint64_t *n_dropped, td_status *st) {
    if (q->length < q->capacity)
        TD_TRY(ledger_check(0, st));
    TD_TRY(queue_append(q, value, q->n_put, 0, st));
    for (*n_dropped = 0; q->length > q->capacity; ++*n_dropped)
        free_item(pop(q));
    wait_queue_notify(&q->getters);
    return TD_OK;
}

void queue_take(queue *q, uint64_t consumer) {
    queue_item *item = pop(q);
    if (consumer) {
        list_append(&q->taken, &item->link);
        item->turn = q->turn;
        q->consumer = consumer;
        q->n_in_turn++;
    } else {
        free_item(item);
    }
    wait_queue_notify(&q->putters);
    if (queue_is_drained(q))
        wait_queue_wake_all(&q->getters);
    else if (q->length > 0)
        wait_queue_wake_one(&q->getters); /* It takes the next item, or starts to lose patience. */
    else
        waiters_wake(
            &q->getters.wake_all); /* Those that waited for their turn now wait for an item, and can time out. */
}

void queue_settle(queue *q, queue_item *item, bool keep) {
    if (item->turn == q->turn && --q->n_in_turn == 0)
        end_turn(q);
    if (keep) {
        free_item(item);
    } else {
        const bool follows = q->returned && container_of(q->returned, queue_item, link)->number < item->number;
        list *later = follows ? q->returned : q->items.next;
        while (later != &q->items && container_of(later, queue_item, link)->number < item->number)
            later = later->next;
        list_remove(&item->link);
        list_append(later, &item->link);
        q->returned = &item->link;
        q->length++;
    }
    if (queue_is_drained(q))
        wait_queue_wake_all(&q->getters);
    else if (!keep)
        wait_queue_notify(&q->getters);
}

void queue_close(queue *q) {
    q->closed = true;
    wait_queue_wake_all(&q->getters);
    wait_queue_wake_all(&q->putters);
}
