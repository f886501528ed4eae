/* Tensors written as text: a scalar, or nested lists. JSON is accepted, and so are Python's spellings (True, 'text',
 * nan, inf, 1+2j, a comma before a bracket). In a string, \xNN is a byte, as tensorctl prints one. */
#ifndef FORMATS_LITERAL_H
#define FORMATS_LITERAL_H

#include "client/formats/meter.h"
#include "proto/shape.h"

typedef struct {
    td_dtype dtype;
    bool is_guessed; /* The dtype comes from the text. */
    td_shape shape;
    char *bytes;
    size_t size_bytes;
} literal;

/* With TD_DTYPE_NONE, the dtype is the one that NumPy would choose. A value that the dtype cannot hold is refused,
 * except that fractions are rounded to a float dtype, and so are integers if the caller gave it. */
td_code literal_parse(literal *out, const char *text, td_dtype dtype, td_status *st);
void literal_deinit(literal *l);

/* The same in two steps, so that a file's elements can go straight into shared memory. Only a file has a meter. There a
 * failure names its line, a number may have no leading zero, as the second half of 1,000 has, and a string no \xNN.
 *
 * The first step fills in all but `bytes`. The dtype is the caller's, unless that is TD_DTYPE_NONE. */
td_code literal_measure(literal *l, const char *text, meter *m, td_status *st);
/* Writes the elements to `bytes`, which is the caller's. */
td_code literal_fill(const literal *l, const char *text, meter *m, td_status *st);

static inline td_data literal_data(const literal *l) {
    return (td_data){l->dtype, (size_t)l->shape.rank, l->shape.dims, l->bytes, l->size_bytes};
}

#endif
