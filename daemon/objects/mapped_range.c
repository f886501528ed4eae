#include "daemon/objects/mapped_range.h"

#include "daemon/base/bookkeeping.h"

#include <stdatomic.h>

static _Atomic uint64_t *first_word(const mapped_range *w) { return w->tensor->buffer->memory.base; }

void draft_prefetch(mapped_range *w, uint64_t token, list *prefetched, table *handles) {
    atomic_store(first_word(w), token);
    w->prefetch.token = token;
    w->prefetch.handles = handles;
    list_append(prefetched, &w->prefetch.link);
}

bool draft_take_back(mapped_range *w) {
    uint64_t token = w->prefetch.token;
    w->prefetch.token = 0;
    list_remove(&w->prefetch.link);
    if (!token)
        return false;
    if (atomic_load(first_word(w)) == token && atomic_compare_exchange_strong(first_word(w), &token, 0))
        return true;
    w->tensor->device->buffers_allocated++;
    return false;
}

static void destroy(object *o) {
    mapped_range *w = mapped_range_of(o);
    draft_take_back(w);
    if (w->pin && !w->is_written)
        pin_honour_leases(w->pin);
    if (w->pin)
        pin_release(w->pin);
    if (w->promised_bytes)
        w->tensor->device->promised_bytes -= w->promised_bytes;
    tensor_unref(w->tensor);
    bookkeeping_free(w);
}

object_description mapped_range_describe(const object *o) {
    return (object_description){.tensor = mapped_range_of(o)->tensor};
}

void mapped_range_visit(const object *o, object_visitor *visitor, void *context) {
    visitor(&mapped_range_of(o)->tensor->object, context);
}

const object_methods draft_methods = {destroy, mapped_range_describe, .visit = mapped_range_visit};
const object_methods view_methods = {destroy, mapped_range_describe, .visit = mapped_range_visit};

static td_code range_new(mapped_range **out, object_kind kind, td_status *st) {
    mapped_range *w = bookkeeping_malloc(sizeof *w);
    if (!w)
        return td_fail_memory(st, object_kind_name(kind));
    *w = (mapped_range){.object = OBJECT(kind, kind == OBJECT_DRAFT ? &draft_methods : &view_methods)};
    list_init(&w->prefetch.link);
    *out = w;
    return TD_OK;
}

static td_code finish(mapped_range **out, mapped_range *w, td_code code) {
    if (code == TD_OK)
        *out = w;
    else
        destroy(&w->object);
    return code;
}

static td_code allocate(mapped_range *w, size_t size_bytes, device *host, client_memory *l, td_status *st) {
    TD_TRY(tensor_new(&w->tensor, TD_UINT8, &(td_shape){1, {(int64_t)size_bytes}}, host, st));
    buffer **b = &w->tensor->buffer;
    if (!l)
        return buffer_new(b, host, size_bytes, st);
    TD_TRY(client_memory_allocate(b, l, size_bytes, st));
    return client_memory_pin_for_restart(&w->pin, l, *b, st);
}

td_code draft_new(mapped_range **out, size_t size_bytes, device *host, client_memory *l, td_status *st) {
    mapped_range *w;
    TD_TRY(range_new(&w, OBJECT_DRAFT, st));
    return finish(out, w, allocate(w, size_bytes, host, l, st));
}

td_code view_new(mapped_range **out, tensor *t, client_memory *l, td_status *st) {
    mapped_range *w;
    TD_TRY(range_new(&w, OBJECT_VIEW, st));
    w->tensor = tensor_ref(t);
    return finish(out, w, client_memory_pin(&w->pin, l, t->buffer, st));
}
