/* A TensorArray's records in the journal:
 *
 *   array     flags, maker, dtype, size as made, clear_after_reads, writers, keep_last, element shape as made,
 *             element shape, first, size, split_size + 1, and unless that is 0, the number of the last batch
 *   slot      array, index, tensor or 0, writes, reads, is_open, and for each part its rank and tensor; in an array
 *             without writers, the one part of rank 0 is the float32 sum of 16-bit floats
 *   batch slot  the batch's number, and then as a slot
 *   gradient  array, gradient array, source
 *
 * A change that takes turns cannot be a transaction. It writes its slots as a batch, beside their earlier records, and
 * they replace those when the array's record gets the batch's number. A slot that is not live counts for nothing. */
#include "daemon/base/bookkeeping.h"
#include "daemon/objects/array.h"
#include "daemon/objects/saved.h"

enum {
    SAVED_DYNAMIC_SIZE = 1 << 2,
    SAVED_AGGREGATE = 1 << 3,
    SAVED_IDENTICAL_SHAPES = 1 << 4,
    SAVED_FORGETS = 1 << 5,
    SAVED_GROWS = 1 << 6,
    SAVED_GRADIENT = 1 << 7,
    SAVED_ON_HOST = 1 << 8,
};

static void save_held(object *o, void *context) {
    (void)context;
    object_save(o);
}

static void start_array_record(const array *a) {
    const array_options *o = &a->options;
    journal_start(JOURNAL_ARRAY);
    journal_add(saved_flag(a->object.ephemeral, SAVED_EPHEMERAL) | saved_flag(a->closed, SAVED_CLOSED) |
                saved_flag(o->dynamic_size, SAVED_DYNAMIC_SIZE) | saved_flag(o->aggregate, SAVED_AGGREGATE) |
                saved_flag(o->identical_element_shapes, SAVED_IDENTICAL_SHAPES) |
                saved_flag(o->forgets, SAVED_FORGETS) | saved_flag(a->grows, SAVED_GROWS) |
                saved_flag(a->is_gradient, SAVED_GRADIENT) | saved_flag(a->device != NULL, SAVED_ON_HOST));
    journal_add(a->object.maker);
    journal_add(o->dtype);
    journal_add((uint64_t)o->size);
    journal_add(o->clear_after_reads);
    journal_add(o->writers);
    journal_add((uint64_t)o->keep_last);
    save_shape(&o->element_shape);
    save_shape(&a->element_shape);
    journal_add((uint64_t)a->first);
    journal_add((uint64_t)a->size);
    journal_add((uint64_t)a->split_size + 1);
    if (a->n_batches)
        journal_add(a->n_batches);
}

static void save_array_state(array *a) {
    if (is_on_gpu(a->device)) {
        object_save_as_lost(&a->object);
        return;
    }
    start_array_record(a);
    object_put_record(&a->object);
}

/* A restart undoes provisional reads, as the end of their connections would. `batch` is 0 for a plain record. */
static void save_slot(array *a, journal_key owner, int64_t index, uint64_t batch) {
    if (index < a->first || index >= a->size || is_on_gpu(a->device))
        return;
    array_slot *slot = array_slot_at(a, index);
    if (!slot->value && !slot->n_writes && !slot->n_reads && !slot->saved)
        return;
    array_visit_slot(a, slot, save_held, NULL);
    journal_start(batch ? JOURNAL_BATCH_SLOT : JOURNAL_SLOT);
    if (batch)
        journal_add(batch);
    journal_add(owner);
    journal_add((uint64_t)index);
    journal_add(slot->value ? slot->value->object.saved : 0);
    journal_add(slot->n_writes);
    journal_add(slot->n_reads - slot->n_provisional);
    journal_add(slot->is_open);
    for (uint32_t rank = 0; slot->parts && rank < a->options.writers; rank++) {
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

/* Returns the key of the array's record. Until the array has that, no name or handle can refer to the record. */
static journal_key save_slots(array *a) {
    journal_key key = 0;
    if (is_on_gpu(a->device))
        journal_start(JOURNAL_LOST);
    else
        start_array_record(a);
    journal_put(&key);
    const bool is_new = !a->device && !a->has_been_read; /* Its slots may be millions, but none has a record. */
    for (int64_t index = a->first; index < a->size && !is_new; index++, chore_pause())
        save_slot(a, key, index, 0);
    return key;
}

static void save_gradient(const array *forward, array_gradient *g) {
    if (!g->array->object.saved) {
        g->array->object.saved = save_slots(g->array);
        object_on_saved(&g->array->object);
    }
    journal_start(JOURNAL_GRADIENT);
    journal_add(forward->object.saved);
    journal_add(g->array->object.saved);
    journal_add_text(g->source);
    journal_put(&g->saved);
}

void array_save(object *o) {
    array *a = array_of(o);
    o->saved = save_slots(a);
    journal_begin();
    object_on_saved(o);
    table_for_each(array_gradient, g, &a->gradients) {
        save_gradient(a, g);
    }
    journal_end();
}

/* A slot's scratch is the key of its earlier record, or NO_RECORD. */
static void save_batch(array *a, const change *what) {
    static const journal_key NO_RECORD = UINT32_MAX;
    for (size_t i = 0; i < what->n_indices; i++, chore_pause()) {
        array_slot *slot = array_slot_at(a, what->indices[i]);
        if (what->indices[i] < a->first || slot->scratch)
            continue;
        slot->scratch = slot->saved ? slot->saved : NO_RECORD;
        slot->saved = 0;
        save_slot(a, a->object.saved, what->indices[i], a->n_batches + 1);
    }
    a->n_batches++;
    save_array_state(a);
    for (size_t i = 0; i < what->n_indices; i++, chore_pause()) {
        array_slot *slot = array_slot_at(a, what->indices[i]);
        if (slot->scratch == NO_RECORD)
            slot->scratch = 0;
        journal_drop(&slot->scratch);
    }
}

void array_save_change(object *o, const change *what) {
    array *a = array_of(o);
    if (what->takes_turns) {
        save_batch(a, what);
        return;
    }
    save_array_state(a);
    for (size_t i = 0; i < what->n_indices; i++)
        save_slot(a, o->saved, what->indices[i], 0);
    if (what->kind == CHANGE_ATTACH)
        save_gradient(a, array_find_gradient(a, what->name));
}

/* ---- Recovery ---- */

static td_code recover_array(recovery *v, journal_reader *r, td_status *st) {
    const uint64_t flags = journal_take(r, 2 * SAVED_ON_HOST - 1), maker = journal_take(r, UINT64_MAX);
    array_options options = {.dtype = recovery_take_dtype(r),
                             .dynamic_size = flags & SAVED_DYNAMIC_SIZE,
                             .aggregate = flags & SAVED_AGGREGATE,
                             .identical_element_shapes = flags & SAVED_IDENTICAL_SHAPES,
                             .forgets = flags & SAVED_FORGETS};
    const int64_t made_size = (int64_t)journal_take(r, ARRAY_MAX_SLOTS);
    options.clear_after_reads = (uint32_t)journal_take(r, INT32_MAX);
    options.writers = (uint32_t)journal_take(r, ARRAY_MAX_WRITERS);
    options.keep_last = (int64_t)journal_take(r, ARRAY_MAX_SLOTS);
    options.element_shape = recovery_take_shape(r);
    const td_shape element_shape = recovery_take_shape(r);
    const int64_t first = (int64_t)journal_take(r, INT64_MAX / 2), size = (int64_t)journal_take(r, INT64_MAX / 2);
    const int64_t split_size = (int64_t)journal_take(r, ARRAY_MAX_SLOTS + 1) - 1;
    const uint64_t n_batches = journal_has_more(r) ? journal_take(r, INT64_MAX) : 0;
    TD_TRY(journal_check(r, first <= size && (size == 0 || !(flags & SAVED_CLOSED)), st));

    array *a;
    TD_TRY(array_new(&a, &options, st));
    recovery_keep(v, r->key, &a->object);
    a->object.ephemeral = flags & SAVED_EPHEMERAL;
    a->object.maker = maker;
    a->options.size = made_size;
    a->element_shape = element_shape;
    a->device = flags & SAVED_ON_HOST ? v->host : NULL;
    a->closed = flags & SAVED_CLOSED;
    a->grows = flags & SAVED_GROWS;
    a->is_gradient = flags & SAVED_GRADIENT;
    a->split_size = split_size;
    a->n_batches = n_batches;
    a->first = a->size = first;
    TD_TRY(array_reserve(a, size - 1, st));
    a->size = size;
    return TD_OK;
}

typedef struct {
    object *owner;
    uint64_t batch;
    int64_t index;
    array_slot slot; /* Without its parts, which the reader has next. */
    bool is_lost;
} slot_record;

static slot_record take_slot(const recovery *v, journal_reader *r) {
    slot_record s = {.batch = journal_kind_of(r->key) == JOURNAL_BATCH_SLOT ? journal_take(r, INT64_MAX) : 0,
                     .slot.saved = r->key};
    s.owner = recovery_take_object(v, r, KIND(ARRAY));
    s.index = (int64_t)journal_take(r, INT64_MAX);
    const object *value = recovery_take_object(v, r, KIND(TENSOR) | OR_NONE | OR_BLANK);
    s.is_lost = recovery_is_lost(value);
    s.slot.value = value && !s.is_lost ? tensor_of(value) : NULL;
    s.slot.n_writes = journal_take(r, UINT64_MAX);
    s.slot.n_reads = (uint32_t)journal_take(r, INT32_MAX);
    s.slot.is_open = journal_take(r, 1);
    return s;
}

/* An array with a slot missing would read as if that had never been written. */
static td_code lose_with_slot(recovery *v, journal_reader *r, td_status *st) {
    slot_record s = take_slot(v, r);
    while (journal_has_more(r)) {
        journal_take(r, ARRAY_MAX_WRITERS);
        s.is_lost |= recovery_is_lost(recovery_take_object(v, r, KIND(TENSOR)));
    }
    TD_TRY(journal_check(r, true, st));
    return s.owner && s.is_lost ? recovery_lose(v, s.owner->saved, st) : TD_OK;
}

/* An array with a gradient missing would get new zeros for it. */
static td_code lose_with_gradient(recovery *v, journal_reader *r, td_status *st) {
    const object *forward = recovery_take_object(v, r, KIND(ARRAY)),
                 *gradient = recovery_take_object(v, r, KIND(ARRAY));
    journal_take_text(r);
    TD_TRY(journal_check(r, true, st));
    return forward && recovery_is_lost(gradient) ? recovery_lose(v, forward->saved, st) : TD_OK;
}

/* Returns whether the parts are n terms of one sum. */
static bool take_parts(tensor **parts, uint64_t n, const recovery *v, journal_reader *r, const array *a) {
    for (const tensor *last = NULL; n > 0; n--) {
        const uint64_t rank = journal_take(r, a->options.writers - 1);
        const object *o = recovery_take_object(v, r, KIND(TENSOR));
        if (!o || parts[rank])
            return false;
        parts[rank] = tensor_of(o);
        if (parts[rank]->dtype != a->options.dtype || (last && !td_shape_equal(&last->shape, &parts[rank]->shape)))
            return false;
        last = parts[rank];
    }
    return true;
}

static bool slot_fits(const array *a, int64_t index, const array_slot *slot) {
    const array_options *o = &a->options;
    return index < a->size && !array_slot_at(a, index)->saved &&
           (slot->value ? slot->value->dtype == o->dtype : !slot->n_writes || slot->n_writes < o->writers) &&
           (a->device || (!slot->value && !slot->n_writes)) && (!o->writers || slot->n_writes <= o->writers) &&
           slot->n_reads <= (o->clear_after_reads ? o->clear_after_reads : 1);
}

static bool take_wide_sum(array_slot *slot, const recovery *v, journal_reader *r) {
    journal_take(r, 0);
    const object *o = recovery_take_object(v, r, KIND(TENSOR));
    slot->wide_sum = o ? tensor_of(o) : NULL;
    return o && slot->value && slot->wide_sum->dtype == TD_FLOAT32 &&
           td_shape_equal(&slot->wide_sum->shape, &slot->value->shape);
}

/* Whether the slot has been recovered from a batch. */
static bool is_replaced(const array *a, int64_t index) {
    return index < a->size && journal_kind_of(array_slot_at(a, index)->saved) == JOURNAL_BATCH_SLOT;
}

static td_code recover_slot_record(recovery *v, journal_reader *r, bool of_last_batch, td_status *st) {
    slot_record s = take_slot(v, r);
    if (!s.owner || recovery_is_lost(s.owner))
        return TD_OK;
    array *a = array_of(s.owner);
    if (a->closed || s.index < a->first || s.batch > a->n_batches || (of_last_batch && s.batch != a->n_batches) ||
        is_replaced(a, s.index))
        return TD_OK;
    bool sound = slot_fits(a, s.index, &s.slot);
    if (sound && s.slot.n_writes && s.slot.n_writes < a->options.writers) {
        if (!(s.slot.parts = bookkeeping_calloc(a->options.writers, sizeof *s.slot.parts)))
            return td_fail_memory(st, "a slot's parts");
        sound = take_parts(s.slot.parts, s.slot.n_writes, v, r, a);
    } else if (sound && array_sums_wide(a) && journal_has_more(r)) {
        sound = take_wide_sum(&s.slot, v, r);
    }
    if (journal_check(r, sound, st) != TD_OK) {
        bookkeeping_free(s.slot.parts);
        return st->code;
    }
    array_restore_slot(a, s.index, &s.slot);
    v->made[r->key] = v;
    return TD_OK;
}

static td_code recover_slot_of_last_batch(recovery *v, journal_reader *r, td_status *st) {
    return recover_slot_record(v, r, true, st);
}

static td_code recover_slot(recovery *v, journal_reader *r, td_status *st) {
    return recover_slot_record(v, r, false, st);
}

static td_code recover_gradient(recovery *v, journal_reader *r, td_status *st) {
    const object *owner = recovery_take_object(v, r, KIND(ARRAY)), *gradient = recovery_take_object(v, r, KIND(ARRAY));
    const text source = journal_take_text(r);
    if (!owner || !gradient || recovery_is_lost(owner))
        return TD_OK;
    array *forward = array_of(owner);
    TD_TRY(journal_check(r,
                         !forward->is_gradient && !recovery_is_lost(gradient) && array_of(gradient)->is_gradient &&
                             !array_find_gradient(forward, source),
                         st));
    TD_TRY(array_add_gradient(forward, source, array_of(gradient), st));
    array_find_gradient(forward, source)->saved = r->key;
    v->made[r->key] = v;
    return TD_OK;
}

td_code array_recover(recovery *v, td_status *st) {
    TD_TRY(recovery_each(v, JOURNAL_ARRAY, recover_array, st));
    TD_TRY(recovery_each(v, JOURNAL_SLOT, lose_with_slot, st));
    TD_TRY(recovery_each(v, JOURNAL_BATCH_SLOT, lose_with_slot, st));
    TD_TRY(recovery_each(v, JOURNAL_GRADIENT, lose_with_gradient, st));
    TD_TRY(recovery_each(v, JOURNAL_BATCH_SLOT, recover_slot_of_last_batch, st));
    TD_TRY(recovery_each(v, JOURNAL_BATCH_SLOT, recover_slot, st));
    TD_TRY(recovery_each(v, JOURNAL_SLOT, recover_slot, st));
    return recovery_each(v, JOURNAL_GRADIENT, recover_gradient, st);
}
