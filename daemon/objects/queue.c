#include "daemon/objects/queue.h"

#include "daemon/base/bookkeeping.h"
#include "daemon/objects/saved.h"

#include <stdlib.h>

typedef struct reservation {
    queue *queue;
    uint64_t consumer;
    countdown *timeout;
} reservation;

static queue_item *item_of(const list *link) { return container_of(link, queue_item, link); }

static void end_reservation(queue_item *item) {
    if (!item->reservation)
        return;
    item->reservation->queue->n_reserved--;
    countdown_free(item->reservation->timeout);
    bookkeeping_free(item->reservation);
    item->reservation = NULL;
}

static void free_item(queue_item *item) {
    end_reservation(item);
    journal_drop(&item->saved);
    list_remove(&item->link);
    object_unref(item->value);
    bookkeeping_free(item);
}

static void destroy(object *o) {
    queue *q = queue_of(o);
    list_for_each(node, &q->reserved) {
        free_item(item_of(node));
    }
    list_for_each(node, &q->items) {
        free_item(item_of(node));
        chore_pause();
    }
    bookkeeping_free(q);
}

td_code queue_new(queue **out, int64_t capacity, td_status *st) {
    queue *q = bookkeeping_malloc(sizeof *q);
    if (!q)
        return td_fail_memory(st, "a queue");
    *q = (queue){.object = OBJECT(OBJECT_QUEUE, &queue_methods), .capacity = capacity};
    list_init(&q->items);
    list_init(&q->taken);
    list_init(&q->reserved);
    wait_queue_init(&q->getters);
    wait_queue_init(&q->putters);
    *out = q;
    return TD_OK;
}

queue_item *queue_next(const queue *q, uint64_t consumer) {
    list_for_each(node, &q->reserved) {
        if (item_of(node)->reservation->consumer == consumer)
            return item_of(node);
    }
    return q->length > 0 ? item_of(q->items.next) : NULL;
}

/* The transaction keeps a large bundle from pausing, during which its item could go. */
static void write_item(const queue *q, queue_item *item) {
    journal_begin();
    const uint64_t fields[] = {q->key, item->number, object_save(item->value),
                               item->reservation ? item->reservation->consumer : 0};
    journal_put_numbers(&item->saved, JOURNAL_ITEM, fields, item->reservation ? 4 : 3);
    journal_end();
}

static void save_item(const queue *q, queue_item *item) {
    if (!item->saved)
        write_item(q, item);
}

static queue_item *pop(queue *q) {
    if (q->last_saved) { /* The item leaves the list that `save` is walking. */
        save_item(q, item_of(q->items.next));
        if (q->last_saved == q->items.next)
            q->last_saved = &q->items;
    }
    q->returned = NULL;
    q->length--;
    return item_of(list_pop(&q->items));
}

/* Adds an item after the others, whatever the capacity. */
static td_code append(queue *q, object *value, uint64_t number, journal_key saved, td_status *st) {
    queue_item *item = bookkeeping_malloc(sizeof *item);
    if (!item)
        return td_fail_memory(st, "a queue's item");
    *item = (queue_item){.value = object_ref(value), .number = number, .saved = saved};
    list_append(&q->items, &item->link);
    q->n_put = number + 1;
    q->length++;
    return TD_OK;
}

static td_code put(queue *q, object *value, uint64_t *n_dropped, td_status *st) {
    if (q->length < q->capacity)
        TD_TRY(bookkeeping_check(0, st));
    TD_TRY(append(q, value, q->n_put, 0, st));
    for (*n_dropped = 0; q->length > q->capacity; ++*n_dropped)
        free_item(pop(q));
    wait_queue_notify(&q->getters);
    return TD_OK;
}

/* Takes the item: for good if the consumer is 0, and otherwise until it is settled. */
static void take(queue *q, queue_item *item, uint64_t consumer) {
    if (item->reservation) {
        end_reservation(item);
        list_remove(&item->link);
    } else {
        pop(q);
        wait_queue_notify(&q->putters);
    }
    q->run += !consumer || consumer != q->consumer;
    q->consumer = consumer;
    if (consumer) {
        list_append(&q->taken, &item->link);
        item->run = item->run ? item->run : q->run;
    } else {
        free_item(item);
    }
    if (queue_is_drained(q))
        wait_queue_wake_all(&q->getters);
    else if (q->length > 0)
        waiters_wake_first(&q->getters.wake_one);
}

/* Moves the item to its place in a list that is in order. `from` is not past that place. */
static void move_in_order(list *head, list *from, queue_item *item) {
    while (from != head && item_of(from)->number < item->number)
        from = from->next;
    list_remove(&item->link);
    list_append(from, &item->link);
}

static void put_back(queue *q, queue_item *item) {
    const bool follows = q->returned && item_of(q->returned)->number < item->number;
    move_in_order(&q->items, follows ? q->returned : q->items.next, item);
    q->returned = &item->link;
    q->length++;
    wait_queue_notify(&q->getters);
}

static void on_reservation_expired(void *context) {
    queue_item *item = context;
    queue *q = item->reservation->queue;
    end_reservation(item);
    if (item->saved)
        write_item(q, item);
    put_back(q, item);
}

static bool reserve(queue *q, queue_item *item, uint64_t consumer, uv_loop_t *loop) {
    reservation *r = q->n_reserved < QUEUE_MAX_RESERVED ? bookkeeping_malloc(sizeof *r) : NULL;
    if (!r)
        return false;
    *r = (reservation){.queue = q, .consumer = consumer};
    item->reservation = r;
    q->n_reserved++;
    if (countdown_new(&r->timeout, loop, QUEUE_RESERVE_MS, on_reservation_expired, item, NULL) != TD_OK) {
        end_reservation(item);
        return false;
    }
    move_in_order(&q->reserved, q->reserved.next, item);
    /* The consumer has just sent a frame, so none of its gets waits to be woken alone. */
    waiters_wake(&q->getters.wake_all);
    return true;
}

static void settle(object *o, const change *read, bool keep) {
    queue *q = queue_of(o);
    queue_item *item = read->item;
    const bool is_passed = item->run != q->run;
    if (!is_passed)
        item->run = 0;
    if (keep) {
        free_item(item);
    } else {
        if (!is_passed || !read->consumer || !reserve(q, item, read->consumer, (uv_loop_t *)read->details))
            put_back(q, item);
        if (is_passed && item->saved)
            write_item(q, item);
    }
    if (queue_is_drained(q))
        wait_queue_wake_all(&q->getters);
}

static td_code apply(object *o, const change *what, uint64_t *number, td_status *st) {
    queue *q = queue_of(o);
    if (what->kind == CHANGE_WRITE)
        return put(q, what->value, number, st);
    if (what->kind == CHANGE_READ) {
        take(q, what->item, what->consumer);
    } else {
        assert(what->kind == CHANGE_CLOSE);
        q->closed = true;
        wait_queue_wake_all(&q->getters);
        wait_queue_wake_all(&q->putters);
    }
    return TD_OK;
}

static object_description describe(const object *o) {
    return (object_description){.length = queue_of(o)->length + queue_of(o)->n_reserved};
}

static void visit(const object *o, object_visitor *visitor, void *context) {
    const queue *q = queue_of(o);
    const list *const lists[] = {&q->items, &q->taken, &q->reserved};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        list_for_each(node, lists[i]) {
            visitor(item_of(node)->value, context);
        }
    }
}

/* ---- The journal. A queue's record is: flags, maker, capacity. An item's is: queue, number, value, and
 * its consumer if it is reserved ---- */

static void save_queue_state(queue *q) {
    journal_start(JOURNAL_QUEUE);
    journal_add(saved_flag(q->object.ephemeral, SAVED_EPHEMERAL) | saved_flag(q->closed, SAVED_CLOSED));
    journal_add(q->object.maker);
    journal_add((uint64_t)q->capacity);
    journal_put(&q->key);
}

/* An item keeps its record until its taking is acknowledged. */
static void start_saving(queue *q) {
    save_queue_state(q);
    list_for_each(node, &q->taken) {
        save_item(q, item_of(node));
    }
    list_for_each(node, &q->reserved) {
        save_item(q, item_of(node));
    }
    q->last_saved = &q->items;
}

/* During a pause, others may use the queue, and may carry on saving it. No name or handle refers to its record until
 * every item has one. */
static void save(object *o) {
    queue *q = queue_of(o);
    if (!q->last_saved)
        start_saving(q);
    for (; q->last_saved && q->last_saved->next != &q->items; chore_pause()) {
        q->last_saved = q->last_saved->next;
        save_item(q, item_of(q->last_saved));
    }
    if (!q->last_saved)
        return;
    q->last_saved = NULL;
    journal_begin();
    save_queue_state(q); /* The queue may have closed meanwhile. */
    o->saved = q->key;
    object_on_saved(o);
    journal_end();
}

static void save_change(object *o, const change *what) {
    if (what->kind == CHANGE_WRITE)
        save_item(queue_of(o), item_of(queue_of(o)->items.prev));
    else if (what->kind == CHANGE_CLOSE)
        save_queue_state(queue_of(o));
}

static td_code recover_queue(recovery *v, journal_reader *r, td_status *st) {
    const uint64_t flags = journal_take(r, SAVED_EPHEMERAL | SAVED_CLOSED), maker = journal_take(r, UINT64_MAX);
    const int64_t capacity = (int64_t)journal_take(r, INT32_MAX);
    TD_TRY(journal_check(r, capacity > 0, st));
    queue *q;
    TD_TRY(queue_new(&q, capacity, st));
    recovery_keep(v, r->key, &q->object);
    q->key = r->key;
    q->object.ephemeral = flags & SAVED_EPHEMERAL;
    q->object.maker = maker;
    q->closed = flags & SAVED_CLOSED;
    return TD_OK;
}

typedef struct {
    object *owner, *value;
    uint64_t number, consumer;
    journal_key key;
} item_record;

static int compare_items(const void *left, const void *right) {
    const item_record *a = left, *b = right;
    return (a->number > b->number) - (a->number < b->number);
}

static td_code add_items(recovery *v, item_record *items, td_status *st) {
    size_t n = 0;
    for (journal_reader r = {0}; journal_next(&r, JOURNAL_ITEM); n++) {
        items[n] = (item_record){.owner = recovery_take_object(v, &r, KIND(QUEUE)), .key = r.key};
        items[n].number = journal_take(&r, INT64_MAX);
        items[n].value = recovery_take_object(v, &r, VALUE_KINDS);
        items[n].consumer = journal_has_more(&r) ? journal_take(&r, UINT64_MAX) : 0;
        TD_TRY(journal_check(&r, !recovery_is_lost(items[n].owner), st));
    }
    qsort(items, n, sizeof *items, compare_items);
    for (const item_record *item = items; item < items + n; item++) {
        queue *q = queue_of(item->owner);
        TD_TRY(append(q, item->value, item->number, item->key, st));
        queue_item *added = item_of(q->items.prev);
        if (item->consumer && reserve(q, added, item->consumer, v->loop)) {
            added->run = UINT64_MAX; /* A later run has passed it. */
            q->length--;
        }
        v->made[item->key] = v;
    }
    return TD_OK;
}

static td_code recover(recovery *v, td_status *st) {
    TD_TRY(recovery_each(v, JOURNAL_QUEUE, recover_queue, st));
    item_record *items = calloc(journal_key_limit(), sizeof *items);
    if (!items)
        return td_fail_memory(st, "the stored items of queues");
    const td_code code = add_items(v, items, st);
    free(items);
    return code;
}

const object_methods queue_methods = {destroy,
                                      describe,
                                      visit,
                                      save,
                                      .recover = recover,
                                      .apply = apply,
                                      .settle = settle,
                                      .save_change = save_change,
                                      .reads_pass_writes = true};
