#include "daemon/objects/slices.h"

#include "daemon/base/ledger.h"

/* Copying out of a smaller buffer would not free a page. */
enum { LEAST_BUFFER_BYTES = 4096 };

static LIST_HEAD(, slices) sliced_buffers;

td_code slices_add(tensor *t, td_status *st) {
    buffer *b = t->buffer;
    if (b->memory.size < LEAST_BUFFER_BYTES || t->size_bytes == b->memory.size)
        return TD_OK;
    if (!b->slices) {
        if (!(b->slices = ledger_calloc(1, sizeof *b->slices)))
            return td_fail_memory(st, "a buffer's slices");
        b->slices->buffer = b;
        LIST_INSERT_HEAD(&sliced_buffers, b->slices, link);
    }
    LIST_INSERT_HEAD(&b->slices->tensors, t, slice_link);
    b->slices->n_tensors++;
    b->slices->size_bytes += t->size_bytes;
    return TD_OK;
}

void slices_remove(tensor *t) {
    if (!t->slice_link.le_prev)
        return;
    slices *all = t->buffer->slices;
    LIST_REMOVE(t, slice_link);
    t->slice_link.le_prev = NULL;
    all->size_bytes -= t->size_bytes;
    if (--all->n_tensors == 0) {
        LIST_REMOVE(all, link);
        t->buffer->slices = NULL;
        ledger_free(all);
    }
}

size_t slices_place(size_t *end_bytes, const tensor *t) {
    enum { CACHE_LINE_BYTES = 64, LEAST_PADDED_BYTES = 16 * CACHE_LINE_BYTES };
    const size_t alignment = t->size_bytes < LEAST_PADDED_BYTES ? tensor_element_bytes(t->dtype) : CACHE_LINE_BYTES;
    const size_t offset_bytes = (*end_bytes + alignment - 1) / alignment * alignment;
    *end_bytes = offset_bytes + tensor_used_bytes(t);
    return offset_bytes;
}

static bool is_sparse(const slices *all) {
    buffer *b = all->buffer;
    if (b->refs != all->n_tensors || 2 * all->size_bytes >= b->memory.size)
        return false;
    size_t end_bytes = 0;
    const tensor *t;
    LIST_FOREACH(t, &all->tensors, slice_link) { slices_place(&end_bytes, t); }
    return 2 * end_bytes < b->memory.size && !buffer_is_mapped(b);
}

slices *slices_next_sparse(const slices *after, const device *d) {
    slices *next = after ? LIST_NEXT(after, link) : LIST_FIRST(&sliced_buffers);
    while (next && !(next->buffer->device == d && is_sparse(next)))
        next = LIST_NEXT(next, link);
    return next;
}
