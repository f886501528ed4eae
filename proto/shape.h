/* Shapes. Sizes from outside are checked once, by td_shape_bytes; after that they are trusted. */
#ifndef TD_SHAPE_H
#define TD_SHAPE_H

#include "proto/status.h"

#include <stdbool.h>
#include <stdint.h>

enum { TD_MAX_RANK = 16, TD_UNKNOWN_SIZE = -1 };

/* In a partial shape, the rank or any dimension may be TD_UNKNOWN_SIZE. */
typedef struct {
    int rank;
    int64_t dims[TD_MAX_RANK];
} td_shape;

/* Checks the rank, and nothing else. */
td_code td_shape_init(td_shape *out, const int64_t *dims, size_t rank, td_status *st);
/* Checks that no dimension is negative and that the size, and every stride, fits in an int64_t. */
td_code td_shape_bytes(size_t *out, const td_shape *shape, size_t element_bytes, td_status *st);

/* The product of dims[begin..end) of a checked shape. */
static inline int64_t td_shape_product(const td_shape *shape, int begin, int end) {
    int64_t product = 1;
    for (int i = begin; i < end; i++)
        product *= shape->dims[i];
    return product;
}

static inline int64_t td_shape_count(const td_shape *shape) { return td_shape_product(shape, 0, shape->rank); }

static inline bool td_shape_equal(const td_shape *a, const td_shape *b) {
    if (a->rank != b->rank)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] != b->dims[i])
            return false;
    return true;
}

td_code td_shape_insert(td_shape *shape, int axis, int64_t size, td_status *st);
void td_shape_remove(td_shape *shape, int axis);

bool td_shape_is_known(const td_shape *partial);
bool td_shape_compatible(const td_shape *a, const td_shape *b);
/* Adds what `other` knows to a compatible partial shape. */
void td_shape_merge(td_shape *partial, const td_shape *other);

/* For messages: "[2, ?]". The text lasts until the end of the enclosing block. */
#define TD_SHAPE_TEXT(shape) td_shape_format((char[TD_SHAPE_TEXT_BYTES]){0}, (shape))
enum { TD_SHAPE_TEXT_BYTES = TD_MAX_RANK * 22 + 3 };
const char *td_shape_format(char text[TD_SHAPE_TEXT_BYTES], const td_shape *shape);

#endif
