#include "daemon/objects/mapped_range.h"

#include "daemon/base/bookkeeping.h"

#include <stdatomic.h>

bool draft_take_back(mapped_range *m) {
    uint64_t token = m->prefetch.token;
    m->prefetch.token = 0;
    list_remove(&m->prefetch.link);
    if (!token)
        return false;
    m->tensor->device->n_prefetched--;
    m->tensor->device->prefetched_bytes -= m->tensor->size_bytes;
    if (atomic_load(draft_first_word(m)) == token && atomic_compare_exchange_strong(draft_first_word(m), &token, 0))
        return true;
    m->tensor->device->buffers_allocated++;
    return false;
}

static void destroy(object *o) {
    mapped_range *m = mapped_range_of(o);
    draft_take_back(m);
    if (m->pin && !m->is_written)
        pin_honour_leases(m->pin);
    if (m->pin)
        pin_release(m->pin);
    if (m->promised_bytes)
        m->tensor->device->promised_bytes -= m->promised_bytes;
    if (m->on_gpu)
        m->on_gpu->has_escaped |= *m->is_closing;
    buffer_unref(m->on_gpu);
    tensor_unref(m->tensor);
    bookkeeping_free(m);
}

static object_description describe(const object *o) {
    return (object_description){.tensor = mapped_range_of(o)->tensor};
}

static void visit(const object *o, object_visitor *visitor, void *context) {
    visitor(&mapped_range_of(o)->tensor->object, context);
}

const object_methods draft_methods = {destroy, describe, .visit = visit};
const object_methods view_methods = {destroy, describe, .visit = visit};

static td_code range_new(mapped_range **out, object_kind kind, td_status *st) {
    mapped_range *m = bookkeeping_malloc(sizeof *m);
    if (!m)
        return td_fail_memory(st, object_kind_name(kind));
    *m = (mapped_range){.object = OBJECT(kind, kind == OBJECT_DRAFT ? &draft_methods : &view_methods)};
    list_init(&m->prefetch.link);
    *out = m;
    return TD_OK;
}

static td_code allocate(mapped_range *m, size_t size_bytes, device *host, client_memory *shared, td_status *st) {
    TD_TRY(tensor_new(&m->tensor, TD_UINT8, &(td_shape){1, {(int64_t)size_bytes}}, host, st));
    buffer **b = &m->tensor->buffer;
    if (!shared)
        return buffer_new(b, host, size_bytes, st);
    TD_TRY(client_memory_allocate(b, shared, size_bytes, st));
    return client_memory_pin_for_restart(&m->pin, shared, *b, st);
}

td_code draft_new(mapped_range **out, size_t size_bytes, device *host, client_memory *shared, td_status *st) {
    TD_TRY(range_new(out, OBJECT_DRAFT, st));
    return object_unref_on_failure(&(*out)->object, allocate(*out, size_bytes, host, shared, st));
}

td_code view_new(mapped_range **out, tensor *t, client_memory *shared, td_status *st) {
    TD_TRY(range_new(out, OBJECT_VIEW, st));
    (*out)->tensor = tensor_ref(t);
    return shared ? object_unref_on_failure(&(*out)->object, client_memory_pin(&(*out)->pin, shared, t->buffer, st))
                  : TD_OK;
}
