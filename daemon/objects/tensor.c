#include "daemon/objects/tensor.h"

#include "daemon/base/ledger.h"
#include "daemon/objects/slices.h"
#include "proto/spares.h"

#include <string.h>

TD_LISTED_SPARES(spare_tensors)

static void destroy(object *o) {
    slices_remove(tensor_of(o));
    buffer_unref(tensor_of(o)->buffer);
    ledger_refund(sizeof(tensor));
    td_spares_give(&spare_tensors, tensor_of(o));
}

td_code tensor_new(tensor **out, td_dtype dtype, const td_shape *shape, device *d, td_status *st) {
    size_t size_bytes;
    TD_TRY(td_shape_bytes(&size_bytes, shape, tensor_element_bytes(dtype), st));
    tensor *t = td_spares_take(&spare_tensors, sizeof *t);
    if (!t)
        return td_fail_memory(st, "a tensor");
    *t = (tensor){.object = OBJECT(OBJECT_TENSOR, destroy),
                  .dtype = dtype,
                  .device = d,
                  .size_bytes = size_bytes,
                  .shape = *shape};
    ledger_charge(sizeof *t);
    *out = t;
    return TD_OK;
}

td_code tensor_new_view(tensor **out, const tensor *of, int64_t first, const td_shape *shape, td_status *st) {
    tensor *t;
    TD_TRY(tensor_new(&t, of->dtype, shape, of->device, st));
    if (t->size_bytes) {
        t->buffer = buffer_ref(of->buffer);
        t->offset_bytes = of->offset_bytes + (size_t)first * tensor_element_bytes(of->dtype);
    }
    if (t->buffer && slices_add(t, st) != TD_OK) {
        tensor_unref(t);
        return TD_RESOURCE_EXHAUSTED;
    }
    *out = t;
    return TD_OK;
}

void tensor_move(tensor *t, buffer *to, size_t offset_bytes) {
    slices_remove(t);
    buffer_unref(t->buffer);
    t->buffer = buffer_ref(to);
    t->offset_bytes = offset_bytes;
    (void)slices_add(t, NULL); /* A slice that is not listed only keeps its new, small buffer from being compacted. */
}

size_t string_wire_bytes(string_cell cell) {
    uint32_t length;
    memcpy(&length, cell, sizeof length);
    return sizeof length + length;
}

tensor_range tensor_wire_range(const tensor *t) {
    if (t->dtype != TD_STRING || !t->buffer)
        return (tensor_range){t->offset_bytes, t->size_bytes};
    const string_cell *cells = tensor_elements(t);
    const string_cell first = cells[0], last = cells[t->size_bytes / sizeof *cells - 1];
    return (tensor_range){(size_t)(first - (char *)t->buffer->memory.base),
                          (size_t)(last - first) + string_wire_bytes(last)};
}

size_t tensor_used_bytes(const tensor *t) {
    return t->size_bytes + (t->dtype == TD_STRING ? tensor_wire_range(t).size_bytes : 0);
}

bool tensor_can_forward(const tensor *t) {
    return t->object.refs == 1 && t->buffer && !tensor_is_small_part(t) && buffer_is_exclusive(t->buffer);
}
