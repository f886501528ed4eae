/* A tensor's elements as text. */
#ifndef CLI_PRINT_VALUES_H
#define CLI_PRINT_VALUES_H

#include "client/formats/element.h"
#include "client/lib/tensord.h"
#include "proto/shape.h"

/* Gives the tensor's shape, and refuses a dtype that this program does not know. */
td_code values_check(td_shape *out, const td_data *data, td_status *st);
/* Prints as NumPy's str() would, which shortens a large tensor. */
td_code values_print(const td_data *data, bool in_full, td_status *st);
/* Adds all the elements to the JSON document, as nested arrays. */
td_code values_json(const char *key, const td_data *data, td_status *st);
void values_json_real(const char *key, td_dtype dtype, double value);

enum { INTEGER_TEXT_BYTES = 24 };
const char *values_format_integer(char out[INTEGER_TEXT_BYTES], element_integer value);
#define INTEGER_TEXT(value) values_format_integer((char[INTEGER_TEXT_BYTES]){0}, (value))

/* ---- Floats as NumPy prints them ---- */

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
