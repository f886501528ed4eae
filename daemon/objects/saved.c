#include "daemon/objects/saved.h"

#include "daemon/objects/tensor.h"

void save_shape(const td_shape *shape) {
    journal_add((uint64_t)shape->rank + 1);
    for (int i = 0; i < shape->rank; i++)
        journal_add((uint64_t)shape->dims[i] + 1);
}

td_code recovery_each(recovery *v, journal_kind kind, recovery_fn *recover, td_status *st) {
    for (journal_reader r = {0}; journal_next(&r, kind);)
        TD_TRY(recover(v, &r, st));
    return TD_OK;
}

static bool is_blank(const object *o) {
    return o->kind == OBJECT_TENSOR && tensor_of(o)->size_bytes && !tensor_of(o)->buffer;
}

object *recovery_take_object(const recovery *v, journal_reader *r, unsigned kinds) {
    const uint64_t key = journal_take(r, UINT32_MAX);
    object *o = journal_kind_of(key) == JOURNAL_NOTHING ? NULL : v->objects[key];
    if (recovery_is_lost(o) || (o && object_is(o, kinds) && (kinds & OR_BLANK || !is_blank(o))) ||
        (!key && kinds & OR_NONE))
        return o;
    r->bad = true;
    return NULL;
}

td_shape recovery_take_shape(journal_reader *r) {
    td_shape shape = {.rank = (int)journal_take(r, TD_MAX_RANK + 1) - 1};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = (int64_t)(journal_take(r, (uint64_t)INT64_MAX + 1) - 1);
    return shape;
}

td_dtype recovery_take_dtype(journal_reader *r) {
    const td_dtype dtype = (td_dtype)journal_take(r, INT32_MAX);
    r->bad |= dtype == TD_DTYPE_NONE || !td_dtype_name(dtype);
    return dtype;
}

void recovery_keep(recovery *v, journal_key key, object *o) {
    o->saved = key;
    v->made[key] = v->objects[key] = o;
}

td_code recovery_lose(recovery *v, journal_key key, td_status *st) {
    static const td_status why = {
        .code = TD_DATA_LOSS,
        .message = "the value did not survive a restart of the daemon: it was on a GPU, or its memory was not stored"};
    v->made[key] = v->objects[key] = object_unref(v->objects[key]);
    object *lost = failure_new(&why);
    if (lost->refs > 1) {
        object_unref(lost);
        return td_fail_memory(st, "a lost value");
    }
    recovery_keep(v, key, lost);
    return TD_OK;
}
