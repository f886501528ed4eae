#include "daemon/objects/array.h"

#include "daemon/base/bookkeeping.h"

#include <inttypes.h>

tensor *array_any_part(const array *a, const array_slot *slot) {
    for (uint32_t rank = 0; slot->parts && rank < a->options.writers; rank++)
        if (slot->parts[rank])
            return slot->parts[rank];
    return NULL;
}

void array_visit_slot(const array *a, const array_slot *slot, object_visitor *visitor, void *context) {
    if (slot->value)
        visitor(&slot->value->object, context);
    if (slot->wide_sum)
        visitor(&slot->wide_sum->object, context);
    for (uint32_t rank = 0; slot->parts && rank < a->options.writers; rank++)
        if (slot->parts[rank])
            visitor(&slot->parts[rank]->object, context);
}

static void drop_parts(const array *a, array_slot *slot) {
    const tensor *part = array_any_part(a, slot);
    if (part)
        part->device->promised_bytes -= (a->options.writers - slot->n_writes) * part->size_bytes;
    for (uint32_t rank = 0; slot->parts && rank < a->options.writers; rank++)
        tensor_unref(slot->parts[rank]);
    bookkeeping_free(slot->parts);
    slot->parts = NULL;
}

static void open_slot(array *a, array_slot *slot, size_t value_bytes) {
    const size_t term_bytes = array_finishing_bytes(a, value_bytes);
    a->n_open += !slot->is_open;
    slot->is_open = true;
    if (term_bytes > a->promised_bytes) {
        a->device->promised_bytes += term_bytes - a->promised_bytes;
        a->promised_bytes = term_bytes;
    }
}

static void seal_slot(array *a, array_slot *slot) {
    if (slot->is_open && --a->n_open == 0) {
        a->device->promised_bytes -= a->promised_bytes;
        a->promised_bytes = 0;
    }
    slot->is_open = false;
}

static void set_wide_sum(array *a, array_slot *slot, tensor *sum) {
    tensor *earlier = slot->wide_sum;
    slot->wide_sum = sum ? tensor_ref(sum) : NULL;
    a->n_wide_sums += (size_t)((sum != NULL) - (earlier != NULL));
    tensor_unref(earlier);
}

static void drop_slot(array *a, array_slot *slot) {
    if (slot->value || slot->parts || slot->n_reads || slot->saved) {
        journal_drop(&slot->saved);
        seal_slot(a, slot);
        drop_parts(a, slot);
        tensor_unref(slot->value);
        set_wide_sum(a, slot, NULL);
        *slot = (array_slot){0};
    }
}

/* A ranked write that failed may have left room for parts past the size. */
static int64_t end_of_use(const array *a) { return a->options.writers ? a->first + a->capacity : a->size; }

static void free_slots(array_slot *slots, int64_t capacity) {
    chore_discard(slots, (size_t)capacity * sizeof *slots);
    bookkeeping_free(slots);
}

/* The array is closed, for others and in the journal, before its slots go. */
static void close_array(array *a, bool saves) {
    array_slot *slots = a->slots;
    const int64_t first = a->first, end = end_of_use(a), capacity = a->capacity;
    a->slots = NULL;
    a->first = a->size = a->capacity = 0;
    a->closed = true;
    journal_begin();
    table_for_each(array_gradient, g, &a->gradients) {
        journal_drop(&g->saved);
        table_remove(&a->gradients, &g->entry);
        object_unref(&g->array->object);
        bookkeeping_free(g);
    }
    if (saves)
        a->object.methods->save_change(&a->object, &(change){.kind = CHANGE_CLOSE});
    journal_end();
    for (int64_t i = first; i < end; i++, chore_pause())
        drop_slot(a, &slots[i & (capacity - 1)]);
    free_slots(slots, capacity);
    a->last_blank = tensor_unref(a->last_blank);
}

static void destroy(object *o) {
    close_array(array_of(o), false);
    bookkeeping_free(array_of(o));
}

td_code array_reserve(array *a, int64_t index, td_status *st) {
    if (index - a->first < a->capacity)
        return TD_OK;
    if (index - a->first >= ARRAY_MAX_SLOTS)
        return td_fail(st, TD_RESOURCE_EXHAUSTED,
                       "a TensorArray has at most %d slots at a time, so none is number %" PRId64, ARRAY_MAX_SLOTS,
                       index);
    int64_t capacity = 1;
    while (capacity <= index - a->first)
        capacity *= 2;
    TD_TRY(bookkeeping_check((size_t)(capacity - a->capacity) * sizeof(array_slot), st));
    array_slot *slots = bookkeeping_calloc((size_t)capacity, sizeof *slots);
    if (!slots)
        return td_fail_memory(st, "a TensorArray's slots");
    for (int64_t i = a->first; i < end_of_use(a); i++, chore_pause())
        slots[i & (capacity - 1)] = *array_slot_at(a, i);
    array_slot *old_slots = a->slots;
    const int64_t old_capacity = a->capacity;
    a->slots = slots;
    a->capacity = capacity;
    free_slots(old_slots, old_capacity);
    return TD_OK;
}

td_code array_new(array **out, const array_options *options, td_status *st) {
    array *a = bookkeeping_malloc(sizeof *a);
    if (!a)
        return td_fail_memory(st, "a TensorArray");
    *a = (array){.object = OBJECT(OBJECT_ARRAY, &array_methods),
                 .options = *options,
                 .element_shape = options->element_shape,
                 .grows = options->dynamic_size,
                 .split_size = -1};
    lock_init(&a->lock);
    TD_TRY(object_unref_on_failure(&a->object, array_reserve(a, options->size - 1, st)));
    a->size = options->size;
    *out = a;
    return TD_OK;
}

/* Neighbouring slots mostly have one shape, so they share their blank. */
static td_code get_blank(tensor **out, array *a, const td_shape *shape, td_status *st) {
    if (!a->last_blank || !td_shape_equal(&a->last_blank->shape, shape)) {
        tensor *blank;
        TD_TRY(tensor_new(&blank, a->options.dtype, shape, a->device, st));
        tensor_unref(a->last_blank);
        a->last_blank = blank;
    }
    *out = tensor_ref(a->last_blank);
    return TD_OK;
}

static td_code prepend(td_shape *shape, const td_shape *prefix, td_status *st) {
    for (int i = 0; i < prefix->rank && shape->rank != TD_UNKNOWN_SIZE; i++)
        TD_TRY(td_shape_insert(shape, i, prefix->dims[i], st));
    return TD_OK;
}

static td_code copy_shapes(array *to, const array *from, const td_shape *prefix, td_status *st) {
    for (int64_t i = from->first; i < from->size; i++, chore_pause()) {
        const tensor *value = array_slot_at(from, i)->value;
        if (!value)
            continue;
        td_shape shape = value->shape;
        TD_TRY(prepend(&shape, prefix, st));
        TD_TRY(bookkeeping_check(0, st));
        TD_TRY(get_blank(&array_slot_at(to, i)->value, to, &shape, st));
    }
    return TD_OK;
}

td_code array_new_gradient(array **out, const array *forward, const td_shape *prefix, td_status *st) {
    array_options options = {.dtype = forward->options.dtype,
                             .size = forward->size - forward->first,
                             .aggregate = true,
                             .identical_element_shapes = forward->options.identical_element_shapes,
                             .clear_after_reads = 1,
                             .element_shape = forward->element_shape};
    TD_TRY(prepend(&options.element_shape, prefix, st));
    array *a;
    TD_TRY(array_new(&a, &options, st));
    a->is_gradient = true;
    a->first = forward->first;
    a->size = forward->size;
    a->device = forward->device;
    a->split_size = forward->split_size;
    *out = a;
    return object_unref_on_failure(&a->object, copy_shapes(a, forward, prefix, st));
}

array_gradient *array_find_gradient(const array *forward, text source) {
    return table_find(&forward->gradients, source.bytes, source.length);
}

td_code array_add_gradient(array *forward, text source, array *gradient, td_status *st) {
    TD_TRY(bookkeeping_check(source.length, st));
    array_gradient *g = table_add_new(&forward->gradients, sizeof *g, source.bytes, source.length);
    if (!g)
        return td_fail_memory(st, "a gradient array");
    *g = (array_gradient){g->entry, array_of(object_ref(&gradient->object)), {(char *)(g + 1), source.length}, 0};
    forward->grows = false;
    return TD_OK;
}

/* Grows the array to hold the slot. */
static array_slot *touch(array *a, int64_t index) {
    if (index >= a->size)
        a->size = index + 1;
    return array_slot_at(a, index);
}

static bool is_spent(const array *a, const array_slot *slot) {
    return a->options.clear_after_reads && slot->n_reads == a->options.clear_after_reads && slot->n_provisional == 0;
}

/* Dropping the oldest slots keeps an endless loop over ever higher ones flat in memory. */
static int64_t find_first_kept(const array *a) {
    const int64_t most = a->options.keep_last;
    int64_t first = most && a->size - a->first > most ? a->size - most : a->first;
    for (; a->options.forgets && first < a->size && is_spent(a, array_slot_at(a, first)); chore_pause())
        first++;
    return first;
}

/* Drops the slots from this index up to the first live one. */
static void drop_slots_from(array *a, int64_t index) {
    for (; index < a->first; index++, chore_pause())
        drop_slot(a, array_slot_at(a, index));
}

/* Takes the reference. */
static void write_slot(array *a, array_slot *slot, uint32_t rank, tensor *value) {
    a->device = value->device;
    if (slot->n_writes + 1 < a->options.writers) {
        if (slot->n_writes == 0)
            a->device->promised_bytes += a->options.writers * value->size_bytes;
        a->device->promised_bytes -= value->size_bytes;
        slot->parts[rank] = value;
    } else {
        drop_parts(a, slot);
        tensor_unref(slot->value);
        slot->value = value;
    }
    if (a->options.aggregate && !a->options.writers)
        open_slot(a, slot, value->size_bytes);
    slot->n_writes++;
}

static void write_slots(array *a, const change *what) {
    const array_writes *w = what->details;
    /* A value can be what another of these writes is about to replace. */
    for (size_t i = 0; i < what->n_indices; i++, chore_pause())
        tensor_ref(w->values[i]);
    for (size_t i = 0; i < what->n_indices; i++, chore_pause())
        write_slot(a, touch(a, what->indices[i]), w->rank, w->values[i]);
    for (size_t i = 0; i < what->n_indices && w->wide_sums; i++, chore_pause())
        set_wide_sum(a, array_slot_at(a, what->indices[i]), w->wide_sums[i]);
    a->element_shape = w->element_shape;
    if (w->is_split && !a->is_gradient)
        a->split_size = (int64_t)what->n_indices;
}

/* Without memory for a blank, the spent tensor stays, but nothing can read it. */
static void clear_if_spent(array *a, array_slot *slot) {
    tensor *blank;
    if (slot->n_reads > slot->n_provisional) /* A read that is final has ended the slot's writes. */
        set_wide_sum(a, slot, NULL);
    if (is_spent(a, slot) && slot->value && get_blank(&blank, a, &slot->value->shape, NULL) == TD_OK) {
        tensor_unref(slot->value);
        slot->value = blank;
    }
}

static void read_slots(array *a, const change *what) {
    for (size_t i = 0; i < what->n_indices; i++, chore_pause()) {
        array_slot *slot = touch(a, what->indices[i]);
        slot->n_reads = a->options.clear_after_reads ? slot->n_reads + 1 : 1;
        slot->n_provisional += what->consumer != 0;
        seal_slot(a, slot);
        clear_if_spent(a, slot);
    }
    a->element_shape = *(const td_shape *)what->details;
    a->has_been_read = true;
}

list *array_slot_waiters(array *a, int64_t index) {
    a->awaited = true;
    const uint64_t key[] = {(uintptr_t)a, (uint64_t)index};
    return topic_waiters(key, sizeof key);
}

/* A slot that has been read or dropped will get no more writes, so its readers are woken too, to fail. */
static void change_slots(array *a, const change *what) {
    a->before.first = a->first;
    a->before.size = a->size;
    a->before.is_changing = true;
    if (what->kind == CHANGE_WRITE)
        write_slots(a, what);
    else
        read_slots(a, what);
    a->first = find_first_kept(a);
    if (what->takes_turns && a->object.saved && journal_is_on())
        a->object.methods->save_change(&a->object, what);
    a->before.is_changing = false;
    drop_slots_from(a, a->before.first);
    for (size_t i = 0; i < what->n_indices && a->awaited; i++, chore_pause())
        waiters_wake(array_slot_waiters(a, what->indices[i]));
    for (int64_t index = a->before.first; index < a->first && a->awaited; index++, chore_pause())
        waiters_wake(array_slot_waiters(a, index));
}

static td_code apply(object *o, const change *what, uint64_t *number, td_status *st) {
    (void)number;
    array *a = array_of(o);
    if (what->kind == CHANGE_WRITE || what->kind == CHANGE_READ) {
        change_slots(a, what);
        return TD_OK;
    }
    if (what->kind == CHANGE_ATTACH)
        TD_TRY(array_add_gradient(a, what->name, array_of(what->value), st));
    else
        close_array(a, what->takes_turns && o->saved && journal_is_on());
    if (a->awaited) /* The array has closed or stopped growing, which may concern the reader of any slot. */
        topics_wake_all();
    return TD_OK;
}

/* Settling waits for the lock only if a chore may have it. It frees only spent slots, which no job can be using. */
static void settle(object *o, const change *read, bool keep) {
    array *a = array_of(o);
    for (size_t i = 0; i < read->n_indices && !a->closed; i++) {
        if (read->indices[i] < a->first)
            continue;
        array_slot *slot = array_slot_at(a, read->indices[i]);
        slot->n_provisional--;
        slot->n_reads -= !keep;
        clear_if_spent(a, slot);
    }
    const int64_t first = a->first;
    a->first = find_first_kept(a);
    drop_slots_from(a, first);
}

static void hold(object *o, void *context) {
    (void)context;
    object_ref(o);
}

void array_restore_slot(array *a, int64_t index, const array_slot *saved) {
    array_slot *slot = array_slot_at(a, index);
    *slot = *saved;
    slot->is_open = false;
    a->n_wide_sums += slot->wide_sum != NULL;
    array_visit_slot(a, slot, hold, NULL);
    const tensor *part = array_any_part(a, slot);
    if (part)
        part->device->promised_bytes += (a->options.writers - slot->n_writes) * part->size_bytes;
    if (saved->is_open && slot->value)
        open_slot(a, slot, slot->value->size_bytes);
}

static object_description describe(const object *o) {
    const array *a = array_of(o);
    return (object_description){.dtype = a->options.dtype,
                                .device = a->device,
                                .length = a->before.is_changing ? a->before.size : a->size,
                                .first_index = a->before.is_changing ? a->before.first : a->first,
                                .why_no_length = a->closed ? ARRAY_IS_CLOSED : NULL};
}

static void visit(const object *o, object_visitor *visitor, void *context) {
    const array *a = array_of(o);
    for (int64_t i = a->first; i < a->size; i++, chore_pause())
        array_visit_slot(a, array_slot_at(a, i), visitor, context);
    table_for_each_in_turns(array_gradient, g, &a->gradients) {
        visitor(&g->array->object, context);
    }
}

static fair_lock *lock_of(object *o) { return &array_of(o)->lock; }

const object_methods array_methods = {destroy,
                                      describe,
                                      visit,
                                      array_save,
                                      .recover = array_recover,
                                      .apply = apply,
                                      .settle = settle,
                                      .save_change = array_save_change,
                                      .lock = lock_of,
                                      .can_peek = true};
