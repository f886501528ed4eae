#include "daemon/registry/saved.h"

#include "daemon/device/host/host.h"
#include "daemon/objects/bundle.h"

/* Arrays hold arrays only as gradients, which have none, and so no function here has to call itself. */

/* A tensor has a record, and so have its buffer and usually one handle. */
enum { TENSOR_BYTES = 160, NUMBER_BYTES = 10, PAIR_BYTES = 8 };

static bool is_on_gpu(const device *d) { return d && !host_is(d); }
static uint64_t flag(bool is_set, uint64_t value) { return is_set ? value : 0; }

static void add_shape(const td_shape *shape) {
    journal_add((uint64_t)shape->rank + 1);
    for (int i = 0; i < shape->rank; i++)
        journal_add((uint64_t)shape->dims[i] + 1);
}

void save_handle(handle *h) {
    const saved_client *of = h->owner;
    if (of && h->object->saved)
        JOURNAL_PUT(&h->saved, JOURNAL_HANDLE, of->session, of->origin, (uint64_t)of->pid, of->uid, h->number,
                    h->object->saved);
}

/* Ends the object's record. A handle that is being moved is saved only if that fails. */
static void put_object(object *o) {
    const bool is_new = !o->saved;
    journal_put(&o->saved);
    for (handle *h = LIST_FIRST(&o->handles); h && is_new; h = LIST_NEXT(h, link))
        if (!h->mover)
            save_handle(h);
}

static void save_as_lost(object *o) {
    journal_start(JOURNAL_LOST);
    put_object(o);
}

/* ---- Values ---- */

static void put_host_tensor(tensor *t) {
    const journal_key memory = t->buffer ? host_save_buffer(t->buffer) : 0;
    journal_start(JOURNAL_TENSOR);
    journal_add(t->dtype);
    add_shape(&t->shape);
    journal_add(memory);
    journal_add(t->offset_bytes);
    if (t->dtype == TD_STRING)
        journal_add(tensor_wire_range(t).offset_bytes);
    put_object(&t->object);
}

static void save_tensor(tensor *t) {
    if (!t || t->object.saved)
        return;
    if (is_on_gpu(t->device))
        save_as_lost(&t->object);
    else
        put_host_tensor(t);
}

void save_moved(tensor *t) {
    if (t->object.saved && !is_on_gpu(t->device))
        put_host_tensor(t);
}

td_code save_reserve_for_moves(size_t n_tensors, td_status *st) {
    return journal_reserve(n_tensors * (TENSOR_BYTES + NUMBER_BYTES * TD_MAX_RANK), st);
}

static void add_entries(const table *entries) {
    table_for_each(entry, entries) {
        const bundle_entry *e = bundle_entry_of(entry);
        journal_add_text(e->key);
        journal_add(e->tensor ? e->tensor->object.saved : 0);
        if (!e->tensor)
            journal_add_text(e->value);
    }
}

static void save_bundle(bundle *b) {
    table_for_each(entry, &b->items) {
        save_tensor(bundle_entry_of(entry)->tensor);
    }
    journal_start(JOURNAL_BUNDLE);
    add_entries(&b->items);
    add_entries(&b->metadata);
    put_object(&b->object);
}

td_code save_reserve_for_bundle(const object *o, td_status *st) {
    if (o->saved || !journal_is_on())
        return TD_OK;
    const bundle *b = bundle_of(o);
    size_t size_bytes = b->metadata_bytes + PAIR_BYTES * table_count(&b->metadata);
    table_for_each(entry, &b->items) {
        const bundle_entry *e = bundle_entry_of(entry);
        size_bytes += e->key.length + TENSOR_BYTES + NUMBER_BYTES * (size_t)e->tensor->shape.rank;
    }
    return journal_reserve(size_bytes, st);
}

/* A tensor or a bundle. */
static journal_key save_value(object *o) {
    if (o->kind == OBJECT_TENSOR)
        save_tensor(tensor_of(o));
    else if (!o->saved)
        save_bundle(bundle_of(o));
    return o->saved;
}

/* ---- Arrays ---- */

static void save_array_state(array *a) {
    if (is_on_gpu(a->device)) {
        save_as_lost(&a->object);
        return;
    }
    const array_options *o = &a->options;
    journal_start(JOURNAL_ARRAY);
    journal_add(flag(a->object.ephemeral, SAVED_EPHEMERAL) | flag(a->closed, SAVED_CLOSED) |
                flag(o->dynamic_size, SAVED_DYNAMIC_SIZE) | flag(o->aggregate, SAVED_AGGREGATE) |
                flag(o->identical_element_shapes, SAVED_IDENTICAL_SHAPES) | flag(o->forgets, SAVED_FORGETS) |
                flag(a->grows, SAVED_GROWS) | flag(a->is_gradient, SAVED_GRADIENT) |
                flag(a->device != NULL, SAVED_ON_HOST));
    journal_add(a->object.maker);
    journal_add(o->dtype);
    journal_add((uint64_t)o->size);
    journal_add(o->clear_after_reads);
    journal_add(o->writers);
    journal_add((uint64_t)o->keep_last);
    add_shape(&o->element_shape);
    add_shape(&a->element_shape);
    journal_add((uint64_t)a->first);
    journal_add((uint64_t)a->size);
    journal_add((uint64_t)a->split_size + 1);
    put_object(&a->object);
}

/* A restart undoes provisional reads, as the end of their connections would. */
static void save_slot(array *a, int64_t index) {
    if (index < a->first || index >= a->size || is_on_gpu(a->device))
        return;
    array_slot *slot = array_slot_at(a, index);
    if (!slot->value && !slot->n_writes && !slot->n_reads && !slot->saved)
        return;
    const uint32_t n_ranks = slot->parts ? a->options.writers : 0;
    save_tensor(slot->value);
    save_tensor(slot->wide_sum);
    for (uint32_t rank = 0; rank < n_ranks; rank++)
        save_tensor(slot->parts[rank]);
    journal_start(JOURNAL_SLOT);
    journal_add(a->object.saved);
    journal_add((uint64_t)index);
    journal_add(slot->value ? slot->value->object.saved : 0);
    journal_add(slot->n_writes);
    journal_add(slot->n_reads - slot->n_provisional);
    journal_add(slot->is_open);
    for (uint32_t rank = 0; rank < n_ranks; rank++) {
        if (slot->parts[rank]) {
            journal_add(rank);
            journal_add(slot->parts[rank]->object.saved);
        }
    }
    if (slot->wide_sum) {
        journal_add(0);
        journal_add(slot->wide_sum->object.saved);
    }
    journal_put(&slot->saved);
}

static void save_slots(array *a) {
    save_array_state(a);
    for (int64_t index = a->first; index < a->size; index++)
        save_slot(a, index);
}

static void save_gradient(const array *forward, array_gradient *g) {
    if (!g->array->object.saved)
        save_slots(g->array);
    journal_start(JOURNAL_GRADIENT);
    journal_add(forward->object.saved);
    journal_add(g->array->object.saved);
    journal_add_text(g->source);
    journal_put(&g->saved);
}

void save_array(array *a) {
    journal_begin();
    save_slots(a);
    table_for_each(entry, &a->gradients) {
        save_gradient(a, container_of(entry, array_gradient, entry));
    }
    journal_end();
}

/* ---- Queues ---- */

static void save_queue_state(queue *q) {
    journal_start(JOURNAL_QUEUE);
    journal_add(flag(q->object.ephemeral, SAVED_EPHEMERAL) | flag(q->closed, SAVED_CLOSED));
    journal_add(q->object.maker);
    journal_add((uint64_t)q->capacity);
    put_object(&q->object);
}

static void save_item(const queue *q, list *link) {
    queue_item *item = container_of(link, queue_item, link);
    JOURNAL_PUT(&item->saved, JOURNAL_ITEM, q->object.saved, item->number, save_value(item->value));
}

/* An item keeps its record until its taking is acknowledged. */
static void save_queue(queue *q) {
    save_queue_state(q);
    list_for_each(node, &q->taken) {
        save_item(q, node);
    }
    list_for_each(node, &q->items) {
        save_item(q, node);
    }
}

/* ---- What refers to them ---- */

static journal_key save_object(object *o) {
    if (o->saved)
        return o->saved;
    if (o->kind == OBJECT_ARRAY)
        save_array(array_of(o));
    else if (o->kind == OBJECT_QUEUE)
        save_queue(queue_of(o));
    else
        save_value(o);
    return o->saved;
}

void save_name(name_entry *e) {
    enum { VERSIONS_AT_A_TIME = 1 << 16 };
    if (!journal_is_on())
        return;
    names *n = e->owner;
    if (!n->is_hidden && e->version >= n->version_limit) {
        n->version_limit = e->version + VERSIONS_AT_A_TIME;
        JOURNAL_PUT(&n->saved_limit, JOURNAL_VERSIONS, n->version_limit);
    }
    const journal_key value = save_object(e->object);
    journal_start(JOURNAL_NAME);
    journal_add(flag(e->weak, SAVED_WEAK) | flag(n->is_hidden, SAVED_HIDDEN));
    journal_add_text(e->name);
    journal_add(value);
    journal_add(e->version);
    journal_add(e->published_ms);
    journal_add(e->expires_ms);
    journal_put(&e->saved);
}

void save_reinstated(object *o) {
    o->withdrawn = false;
    if (!journal_is_on())
        return;
    journal_begin();
    save_object(o);
    for (name_entry *e = o->weak_names; e; e = e->next_weak)
        save_name(e);
    journal_end();
}

/* What has gone has dropped its own record. */
void save_change(const change *what) {
    if (!journal_is_on())
        return;
    if (what->target->kind == OBJECT_QUEUE) {
        queue *q = queue_of(what->target);
        if (what->kind == CHANGE_PUT)
            save_item(q, q->items.prev);
        else if (what->kind == CHANGE_CLOSE)
            save_queue_state(q);
        return;
    }
    array *a = array_of(what->target);
    save_array_state(a);
    for (size_t i = 0; i < what->slots.n; i++)
        save_slot(a, what->slots.indices[i]);
    if (what->kind == CHANGE_GRADIENT)
        save_gradient(a, array_find_gradient(a, what->name));
}
