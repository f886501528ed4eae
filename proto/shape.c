#include "proto/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static td_code check_rank(size_t rank, td_status *st) {
    if (rank > TD_MAX_RANK)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected at most %d dimensions, got %zu", TD_MAX_RANK, rank);
    return TD_OK;
}

td_code td_shape_init(td_shape *out, const int64_t *dims, size_t rank, td_status *st) {
    TD_TRY(check_rank(rank, st));
    out->rank = (int)rank;
    for (size_t i = 0; i < rank; i++)
        out->dims[i] = dims[i];
    return TD_OK;
}

td_code td_shape_bytes(size_t *out, const td_shape *shape, size_t element_bytes, td_status *st) {
    int64_t span = (int64_t)element_bytes;
    bool empty = false;
    for (int i = 0; i < shape->rank; i++) {
        const int64_t size = shape->dims[i];
        if (size < 0)
            return td_fail(st, TD_INVALID_ARGUMENT, "expected dimension %d to be 0 or more, got %" PRId64, i, size);
        empty |= size == 0;
        /* An empty tensor still has strides, and they must fit too. */
        if (__builtin_mul_overflow(span, size ? size : 1, &span))
            return td_fail(st, TD_INVALID_ARGUMENT, "the size of shape %s overflows 64 bits", TD_SHAPE_TEXT(shape));
    }
    *out = empty ? 0 : (size_t)span;
    return TD_OK;
}

td_code td_shape_insert(td_shape *shape, int axis, int64_t size, td_status *st) {
    TD_TRY(check_rank((size_t)shape->rank + 1, st));
    for (int i = shape->rank++; i > axis; i--)
        shape->dims[i] = shape->dims[i - 1];
    shape->dims[axis] = size;
    return TD_OK;
}

void td_shape_remove(td_shape *shape, int axis) {
    shape->rank--;
    for (int i = axis; i < shape->rank; i++)
        shape->dims[i] = shape->dims[i + 1];
}

bool td_shape_is_known(const td_shape *partial) {
    for (int i = 0; i < partial->rank; i++)
        if (partial->dims[i] == TD_UNKNOWN_SIZE)
            return false;
    return partial->rank != TD_UNKNOWN_SIZE;
}

bool td_shape_compatible(const td_shape *a, const td_shape *b) {
    if (a->rank == TD_UNKNOWN_SIZE || b->rank == TD_UNKNOWN_SIZE)
        return true;
    if (a->rank != b->rank)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] != b->dims[i] && a->dims[i] != TD_UNKNOWN_SIZE && b->dims[i] != TD_UNKNOWN_SIZE)
            return false;
    return true;
}

void td_shape_merge(td_shape *partial, const td_shape *other) {
    if (partial->rank == TD_UNKNOWN_SIZE)
        *partial = *other;
    for (int i = 0; i < other->rank; i++)
        if (partial->dims[i] == TD_UNKNOWN_SIZE)
            partial->dims[i] = other->dims[i];
}

const char *td_shape_format(char text[TD_SHAPE_TEXT_BYTES], const td_shape *shape) {
    if (shape->rank == TD_UNKNOWN_SIZE)
        return "unknown";
    char *end = stpcpy(text, "[");
    for (int i = 0; i < shape->rank; i++) {
        end = stpcpy(end, i ? ", " : "");
        if (shape->dims[i] == TD_UNKNOWN_SIZE)
            end = stpcpy(end, "?");
        else
            end += snprintf(end, 21, "%" PRId64, shape->dims[i]);
    }
    stpcpy(end, "]");
    return text;
}
