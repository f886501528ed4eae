#include "daemon/objects/usage.h"

#include "daemon/objects/array.h"
#include "daemon/objects/bundle.h"
#include "daemon/objects/mapped_range.h"
#include "daemon/objects/queue.h"

usage usage_start(const device *d) {
    static uint64_t n_taken;
    return (usage){d, ++n_taken, UINT64_MAX};
}

usage usage_without(const usage *earlier) {
    usage c = usage_start(earlier->device);
    c.ignored_stamp = earlier->stamp;
    return c;
}

/* Containers have stamps too, or one with many holders would be walked for each. */
static bool is_new(const usage *c, uint64_t *stamp) {
    if (*stamp == c->stamp || *stamp == c->ignored_stamp)
        return false;
    *stamp = c->stamp;
    return true;
}

static size_t count_tensor(const usage *c, const tensor *t) {
    if (!t || !t->buffer || (c->device && t->device != c->device) || !is_new(c, &t->buffer->census))
        return 0;
    return t->buffer->memory.size;
}

static size_t count_item(const usage *c, const object *o) {
    if (o->kind == OBJECT_TENSOR)
        return count_tensor(c, tensor_of(o));
    if (o->kind != OBJECT_BUNDLE || !is_new(c, &bundle_of(o)->usage))
        return 0;
    size_t bytes = 0;
    table_for_each(entry, &bundle_of(o)->items) {
        bytes += count_tensor(c, bundle_entry_of(entry)->tensor);
    }
    return bytes;
}

static size_t count_items(const usage *c, const list *items) {
    size_t bytes = 0;
    list_for_each(node, items) {
        bytes += count_item(c, container_of(node, queue_item, link)->value);
    }
    return bytes;
}

static size_t count_slots(const usage *c, const array *a) {
    size_t bytes = 0;
    for (int64_t i = a->first; i < a->size; i++) {
        const array_slot *slot = array_slot_at(a, i);
        bytes += count_tensor(c, slot->value) + count_tensor(c, slot->wide_sum);
        for (uint32_t rank = 0; slot->parts && rank < a->options.writers; rank++)
            bytes += count_tensor(c, slot->parts[rank]);
    }
    return bytes;
}

static size_t count_array(const usage *c, const array *a) {
    size_t bytes = count_slots(c, a);
    table_for_each(entry, &a->gradients) {
        bytes += count_slots(c, container_of(entry, array_gradient, entry)->array);
    }
    return bytes;
}

size_t usage_count(const usage *c, const object *o) {
    switch (o->kind) {
    case OBJECT_TENSOR:
    case OBJECT_BUNDLE:
        return count_item(c, o);
    case OBJECT_ARRAY:
        return is_new(c, &array_of(o)->usage) ? count_array(c, array_of(o)) : 0;
    case OBJECT_QUEUE:
        if (!is_new(c, &queue_of(o)->usage))
            return 0;
        return count_items(c, &queue_of(o)->items) + count_items(c, &queue_of(o)->taken);
    case OBJECT_DRAFT:
    case OBJECT_VIEW:
        return count_tensor(c, mapped_range_of(o)->tensor);
    default:
        return 0;
    }
}
