/* Rebuilding the registry from the journal. Records are read kind by kind, so that what one refers to already exists.
 * Each object is held until the end; then those that nothing else has taken up go. */
#include "daemon/base/ledger.h"
#include "daemon/device/host/host.h"
#include "daemon/objects/bundle.h"
#include "daemon/objects/slices.h"
#include "daemon/registry/saved.h"

#include <stdlib.h>

typedef struct {
    registry *registry;
    device *host;
    recovery_handles_fn *handles_of;
    void *context;
    /* By key: a reference to its buffer or object, anything else but NULL for another record that has been taken over,
     * and NULL for one that is to be dropped. */
    void **made;
} recovery;

static bool is_object(journal_kind kind) {
    return kind == JOURNAL_LOST || kind == JOURNAL_TENSOR || kind == JOURNAL_BUNDLE || kind == JOURNAL_ARRAY ||
           kind == JOURNAL_QUEUE;
}

static bool is_lost(const object *o) { return o && o->kind == OBJECT_FAILURE; }

enum { ANY_KIND = KIND(TENSOR) | KIND(BUNDLE) | KIND(ARRAY) | KIND(QUEUE), OR_NONE = 1 << 16, OR_BLANK = 1 << 17 };

static bool is_blank(const object *o) {
    return o->kind == OBJECT_TENSOR && tensor_of(o)->size_bytes && !tensor_of(o)->buffer;
}

/* An object of one of these kinds, or a lost one. NULL if the reader is bad, or with OR_NONE, for 0. */
static object *take_object(const recovery *v, journal_reader *r, unsigned kinds) {
    const uint64_t key = journal_take(r, UINT32_MAX);
    object *o = is_object(journal_kind_of(key)) ? v->made[key] : NULL;
    if (is_lost(o) || (o && kinds & 1U << o->kind && (kinds & OR_BLANK || !is_blank(o))) || (!key && kinds & OR_NONE))
        return o;
    r->bad = true;
    return NULL;
}

static td_shape take_shape(journal_reader *r) {
    td_shape shape = {.rank = (int)journal_take(r, TD_MAX_RANK + 1) - 1};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = (int64_t)(journal_take(r, (uint64_t)INT64_MAX + 1) - 1);
    return shape;
}

static td_dtype take_dtype(journal_reader *r) {
    const td_dtype dtype = (td_dtype)journal_take(r, INT32_MAX);
    r->bad |= dtype == TD_DTYPE_NONE || !td_dtype_name(dtype);
    return dtype;
}

static void keep(recovery *v, journal_key key, object *o) {
    o->saved = key;
    v->made[key] = o;
}

/* Replaces what has been made of the record, if anything. */
static td_code lose(recovery *v, journal_key key, td_status *st) {
    static const td_status why = {
        .code = TD_DATA_LOSS,
        .message = "the value did not survive a restart of the daemon: it was on a GPU, or its memory was not stored"};
    v->made[key] = object_unref(v->made[key]);
    object *lost = failure_new(&why);
    if (lost->refs > 1) {
        object_unref(lost);
        return td_fail_memory(st, "a lost value");
    }
    keep(v, key, lost);
    return TD_OK;
}

/* ---- Values ---- */

static td_code recover_lost(recovery *v, journal_reader *r, td_status *st) {
    TD_TRY(journal_check(r, true, st));
    return lose(v, r->key, st);
}

/* Cells are pointers into the last daemon's mapping. */
static bool point_cells(const tensor *t, size_t offset_bytes) {
    const job_allocation *memory = &t->buffer->memory;
    string_cell *cells = tensor_elements(t);
    if (offset_bytes < t->offset_bytes + t->size_bytes || offset_bytes > memory->size)
        return false;
    for (size_t i = 0; i < t->size_bytes / sizeof *cells; i++) {
        const size_t left_bytes = memory->size - offset_bytes;
        cells[i] = (char *)memory->base + offset_bytes;
        if (left_bytes < sizeof(uint32_t) || string_wire_bytes(cells[i]) > left_bytes)
            return false;
        offset_bytes += string_wire_bytes(cells[i]);
    }
    return true;
}

static td_code recover_tensor(recovery *v, journal_reader *r, td_status *st) {
    const td_dtype dtype = take_dtype(r);
    const td_shape shape = take_shape(r);
    const uint64_t memory = journal_take(r, UINT32_MAX), offset_bytes = journal_take(r, INT64_MAX);
    const uint64_t strings_offset = dtype == TD_STRING ? journal_take(r, INT64_MAX) : 0;
    TD_TRY(journal_check(r, shape.rank >= 0 && (!memory || journal_kind_of(memory) == JOURNAL_BUFFER), st));
    if (memory && !v->made[memory])
        return lose(v, r->key, st);
    tensor *t;
    TD_TRY(tensor_new(&t, dtype, &shape, v->host, st));
    keep(v, r->key, &t->object);
    if (!memory)
        return TD_OK;
    t->buffer = buffer_ref(v->made[memory]);
    t->offset_bytes = offset_bytes;
    const bool fits = t->size_bytes && offset_bytes + t->size_bytes <= t->buffer->memory.size &&
                      offset_bytes % tensor_element_bytes(dtype) == 0;
    TD_TRY(journal_check(r, fits, st));
    TD_TRY(slices_add(t, st));
    /* A client can spoil the bytes of strings only by writing where it must not, but that must not stop the daemon. */
    return dtype != TD_STRING || point_cells(t, strings_offset) ? TD_OK : lose(v, r->key, st);
}

static td_code recover_bundle(recovery *v, journal_reader *r, td_status *st) {
    bundle *b;
    TD_TRY(bundle_new(&b, NULL, st));
    keep(v, r->key, &b->object);
    while (journal_has_more(r)) {
        const text key = journal_take_text(r);
        const object *member = take_object(v, r, KIND(TENSOR) | OR_NONE);
        if (is_lost(member))
            return lose(v, r->key, st);
        TD_TRY(bundle_add(b, key, member ? tensor_of(member) : NULL, member ? text_of("") : journal_take_text(r), st));
    }
    return journal_check(r, true, st);
}

/* ---- Arrays ---- */

static td_code recover_array(recovery *v, journal_reader *r, td_status *st) {
    const uint64_t flags = journal_take(r, 2 * SAVED_ON_HOST - 1), maker = journal_take(r, UINT64_MAX);
    array_options options = {.dtype = take_dtype(r),
                             .dynamic_size = flags & SAVED_DYNAMIC_SIZE,
                             .aggregate = flags & SAVED_AGGREGATE,
                             .identical_element_shapes = flags & SAVED_IDENTICAL_SHAPES,
                             .forgets = flags & SAVED_FORGETS};
    const int64_t made_size = (int64_t)journal_take(r, ARRAY_MAX_SLOTS);
    options.clear_after_reads = (uint32_t)journal_take(r, INT32_MAX);
    options.writers = (uint32_t)journal_take(r, ARRAY_MAX_WRITERS);
    options.keep_last = (int64_t)journal_take(r, ARRAY_MAX_SLOTS);
    options.element_shape = take_shape(r);
    const td_shape element_shape = take_shape(r);
    const int64_t first = (int64_t)journal_take(r, INT64_MAX / 2), size = (int64_t)journal_take(r, INT64_MAX / 2);
    const int64_t split_size = (int64_t)journal_take(r, ARRAY_MAX_SLOTS + 1) - 1;
    TD_TRY(journal_check(r, first <= size && (size == 0 || !(flags & SAVED_CLOSED)), st));

    array *a;
    TD_TRY(array_new(&a, &options, st));
    keep(v, r->key, &a->object);
    a->object.ephemeral = flags & SAVED_EPHEMERAL;
    a->object.maker = maker;
    a->options.size = made_size;
    a->element_shape = element_shape;
    a->device = flags & SAVED_ON_HOST ? v->host : NULL;
    a->closed = flags & SAVED_CLOSED;
    a->grows = flags & SAVED_GROWS;
    a->is_gradient = flags & SAVED_GRADIENT;
    a->split_size = split_size;
    a->first = a->size = first;
    TD_TRY(array_reserve(a, size - 1, st));
    a->size = size;
    return TD_OK;
}

typedef struct {
    object *owner;
    int64_t index;
    array_slot slot; /* Without its parts, which the reader has next. */
    bool is_lost;
} slot_record;

static slot_record take_slot(const recovery *v, journal_reader *r) {
    slot_record s = {.owner = take_object(v, r, KIND(ARRAY)), .slot.saved = r->key};
    s.index = (int64_t)journal_take(r, INT64_MAX);
    const object *value = take_object(v, r, KIND(TENSOR) | OR_NONE | OR_BLANK);
    s.is_lost = is_lost(value);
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
        s.is_lost |= is_lost(take_object(v, r, KIND(TENSOR)));
    }
    TD_TRY(journal_check(r, true, st));
    return s.owner && s.is_lost ? lose(v, s.owner->saved, st) : TD_OK;
}

/* And one with a gradient missing would get new zeros for it. */
static td_code lose_with_gradient(recovery *v, journal_reader *r, td_status *st) {
    const object *forward = take_object(v, r, KIND(ARRAY)), *gradient = take_object(v, r, KIND(ARRAY));
    journal_take_text(r);
    TD_TRY(journal_check(r, true, st));
    return forward && is_lost(gradient) ? lose(v, forward->saved, st) : TD_OK;
}

/* Whether they are n terms of one sum. */
static bool take_parts(tensor **parts, uint64_t n, const recovery *v, journal_reader *r, const array *a) {
    for (const tensor *last = NULL; n > 0; n--) {
        const uint64_t rank = journal_take(r, a->options.writers - 1);
        const object *o = take_object(v, r, KIND(TENSOR));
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
    return index >= a->first && index < a->size && !array_slot_at(a, index)->saved &&
           (slot->value ? slot->value->dtype == o->dtype : !slot->n_writes || slot->n_writes < o->writers) &&
           (a->device || (!slot->value && !slot->n_writes)) && (!o->writers || slot->n_writes <= o->writers) &&
           slot->n_reads <= (o->clear_after_reads ? o->clear_after_reads : 1);
}

static bool take_wide_sum(array_slot *slot, const recovery *v, journal_reader *r) {
    journal_take(r, 0);
    const object *o = take_object(v, r, KIND(TENSOR));
    slot->wide_sum = o ? tensor_of(o) : NULL;
    return o && slot->value && slot->wide_sum->dtype == TD_FLOAT32 &&
           td_shape_equal(&slot->wide_sum->shape, &slot->value->shape);
}

static td_code recover_slot(recovery *v, journal_reader *r, td_status *st) {
    slot_record s = take_slot(v, r);
    if (!s.owner || is_lost(s.owner))
        return TD_OK;
    array *a = array_of(s.owner);
    bool sound = slot_fits(a, s.index, &s.slot);
    if (sound && s.slot.n_writes && s.slot.n_writes < a->options.writers) {
        if (!(s.slot.parts = ledger_calloc(a->options.writers, sizeof *s.slot.parts)))
            return td_fail_memory(st, "a slot's parts");
        sound = take_parts(s.slot.parts, s.slot.n_writes, v, r, a);
    } else if (sound && array_sums_wide(a) && journal_has_more(r)) {
        sound = take_wide_sum(&s.slot, v, r);
    }
    if (journal_check(r, sound, st) != TD_OK) {
        ledger_free(s.slot.parts);
        return st->code;
    }
    array_restore_slot(a, s.index, &s.slot);
    v->made[r->key] = v;
    return TD_OK;
}

static td_code recover_gradient(recovery *v, journal_reader *r, td_status *st) {
    const object *owner = take_object(v, r, KIND(ARRAY)), *gradient = take_object(v, r, KIND(ARRAY));
    const text source = journal_take_text(r);
    if (!owner || !gradient || is_lost(owner))
        return TD_OK;
    array *forward = array_of(owner);
    TD_TRY(journal_check(r,
                         !forward->is_gradient && !is_lost(gradient) && array_of(gradient)->is_gradient &&
                             !array_find_gradient(forward, source),
                         st));
    TD_TRY(array_add_gradient(forward, source, array_of(gradient), st));
    array_find_gradient(forward, source)->saved = r->key;
    v->made[r->key] = v;
    return TD_OK;
}

/* ---- Queues ---- */

static td_code recover_queue(recovery *v, journal_reader *r, td_status *st) {
    const uint64_t flags = journal_take(r, SAVED_EPHEMERAL | SAVED_CLOSED), maker = journal_take(r, UINT64_MAX);
    const int64_t capacity = (int64_t)journal_take(r, INT32_MAX);
    TD_TRY(journal_check(r, capacity > 0, st));
    queue *q;
    TD_TRY(queue_new(&q, capacity, st));
    keep(v, r->key, &q->object);
    q->object.ephemeral = flags & SAVED_EPHEMERAL;
    q->object.maker = maker;
    q->closed = flags & SAVED_CLOSED;
    return TD_OK;
}

typedef struct {
    object *owner, *value;
    uint64_t number;
    journal_key key;
} item_record;

static int compare_items(const void *left, const void *right) {
    const item_record *a = left, *b = right;
    return (a->number > b->number) - (a->number < b->number);
}

static td_code add_items(recovery *v, item_record *items, td_status *st) {
    size_t n = 0;
    for (journal_reader r = {0}; journal_next(&r, JOURNAL_ITEM); n++) {
        items[n] = (item_record){.owner = take_object(v, &r, KIND(QUEUE)), .key = r.key};
        items[n].number = journal_take(&r, INT64_MAX);
        items[n].value = take_object(v, &r, KIND(TENSOR) | KIND(BUNDLE));
        TD_TRY(journal_check(&r, !is_lost(items[n].owner), st));
    }
    qsort(items, n, sizeof *items, compare_items);
    for (const item_record *item = items; item < items + n; item++) {
        TD_TRY(queue_append(queue_of(item->owner), item->value, item->number, item->key, st));
        v->made[item->key] = v;
    }
    return TD_OK;
}

static td_code recover_items(recovery *v, td_status *st) {
    item_record *items = calloc(journal_key_limit(), sizeof *items);
    if (!items)
        return td_fail_memory(st, "the stored items of queues");
    const td_code code = add_items(v, items, st);
    free(items);
    return code;
}

/* ---- What refers to them ---- */

static td_code recover_versions(recovery *v, journal_reader *r, td_status *st) {
    names *n = &v->registry->names;
    const uint64_t limit = journal_take(r, INT64_MAX / 2);
    n->last_version = limit > n->last_version ? limit : n->last_version;
    n->saved_limit = r->key;
    v->made[r->key] = v;
    return journal_check(r, true, st);
}

static td_code recover_name(recovery *v, journal_reader *r, td_status *st) {
    const uint64_t flags = journal_take(r, SAVED_WEAK | SAVED_HIDDEN);
    names *n = flags & SAVED_HIDDEN ? &v->registry->tickets : &v->registry->names;
    name_entry e = {.name = journal_take_text(r), .weak = flags & SAVED_WEAK, .saved = r->key};
    e.object = take_object(v, r, ANY_KIND);
    e.version = journal_take(r, INT64_MAX);
    e.published_ms = journal_take(r, UINT64_MAX);
    e.expires_ms = journal_take(r, UINT64_MAX);
    TD_TRY(journal_check(r, !names_find(n, e.name), st));
    if (e.expires_ms && e.expires_ms <= names_now_ms())
        return TD_OK;
    v->made[r->key] = v;
    return names_restore(n, &e, st);
}

static td_code recover_handle(recovery *v, journal_reader *r, td_status *st) {
    saved_client client = {.session = journal_take(r, UINT64_MAX)};
    client.origin = journal_take(r, UINT64_MAX);
    client.pid = (pid_t)journal_take(r, INT32_MAX);
    client.uid = (uid_t)journal_take(r, UINT32_MAX);
    const uint64_t number = journal_take(r, UINT64_MAX);
    object *value = take_object(v, r, ANY_KIND);
    TD_TRY(journal_check(r, true, st));
    table *handles;
    TD_TRY(v->handles_of(&handles, v->context, &client, st));
    handle *h = handle_find(handles, number);
    /* Two connections have claimed one session. Neither may get the other's object. */
    if (h) {
        h->object = object_unref(h->object);
        v->made[h->saved] = NULL;
        h->saved = 0;
        return TD_OK;
    }
    TD_TRY(handle_new(&h, handles, number, st));
    h->object = object_ref(value);
    h->saved = r->key;
    handle_unref(h);
    v->made[r->key] = v;
    return TD_OK;
}

static td_code recover_all(recovery *v, td_status *st) {
    static const struct {
        journal_kind kind;
        td_code (*recover)(recovery *v, journal_reader *r, td_status *st);
    } passes[] = {
        {JOURNAL_LOST, recover_lost},     {JOURNAL_TENSOR, recover_tensor},
        {JOURNAL_BUNDLE, recover_bundle}, {JOURNAL_ARRAY, recover_array},
        {JOURNAL_SLOT, lose_with_slot},   {JOURNAL_GRADIENT, lose_with_gradient},
        {JOURNAL_SLOT, recover_slot},     {JOURNAL_GRADIENT, recover_gradient},
        {JOURNAL_QUEUE, recover_queue},   {JOURNAL_VERSIONS, recover_versions},
        {JOURNAL_NAME, recover_name},     {JOURNAL_HANDLE, recover_handle},
    };
    TD_TRY(journal_check_kinds(st));
    TD_TRY(host_recover(v->host, v->made, st));
    for (size_t i = 0; i < sizeof passes / sizeof *passes; i++)
        for (journal_reader r = {0}; journal_next(&r, passes[i].kind);)
            TD_TRY(passes[i].recover(v, &r, st));
    return recover_items(v, st);
}

/* With the journal on, this makes it say what has been recovered and no more. */
static void let_go(recovery *v, size_t key_limit) {
    journal_begin();
    for (journal_key key = 1; key < key_limit; key++) {
        const journal_kind kind = journal_kind_of(key);
        if (kind != JOURNAL_NOTHING && !v->made[key])
            journal_drop_key(key);
        else if (is_object(kind) && kind != JOURNAL_LOST && is_lost(v->made[key]))
            journal_put_numbers(&key, JOURNAL_LOST, NULL, 0);
        if (kind == JOURNAL_BUFFER)
            buffer_unref(v->made[key]);
        else if (is_object(kind))
            object_unref(v->made[key]);
    }
    journal_end();
}

td_code registry_recover(registry *r, device *host, recovery_handles_fn *handles_of, void *context, td_status *st) {
    const size_t key_limit = journal_key_limit();
    recovery v = {r, host, handles_of, context, calloc(key_limit, sizeof *v.made)};
    if (!v.made)
        return td_fail_memory(st, "the restart journal's records");
    td_code code = recover_all(&v, st);
    if (code != TD_OK && code != TD_DATA_LOSS)
        td_status_set(st, code, "cannot recover what the restart journal lists: %s", st->message);
    if (code == TD_OK) /* For every record to be lost and dropped, so that the journal cannot be given up in let_go. */
        code = journal_reserve(2 * JOURNAL_LEAST_RECORD_BYTES * key_limit, st);
    journal_pause(code != TD_OK);
    let_go(&v, key_limit);
    free(v.made);
    if (code == TD_OK)
        host_finish_recovery(host);
    return code;
}
