/* Floats as NumPy prints them: with the fewest digits that tell a value from its dtype's others. printf cannot do that,
 * and the libraries that can know neither float16 and bfloat16 nor NumPy's columns. */
#ifndef CLI_PRINT_REAL_H
#define CLI_PRINT_REAL_H

#include "proto/types.h"

#include <stdbool.h>

enum { REAL_TEXT_BYTES = 48 };

/* One notation and width for the elements of an array. Set the first two fields, add the range of every element, and
 * then measure every element. */
typedef struct {
    td_dtype dtype;
    bool has_plus;

    double least, most; /* Magnitudes that are finite and not zero. */
    bool has_special, has_minus_infinity;
    int n_before, n_after, n_exponent; /* Characters around the point, and the exponent's digits. */
} real_column;

void real_column_add_range(real_column *c, double value);
void real_column_measure(real_column *c, double value);
/* Padded to the column's width. */
void real_column_format(char out[REAL_TEXT_BYTES], const real_column *c, double value);

/* A value on its own, with all its digits: "1.0", "1e-05". A part of a complex number has no ".0". */
void real_format(char out[REAL_TEXT_BYTES], td_dtype dtype, double value, bool is_part);

#endif
