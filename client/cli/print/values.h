/* A tensor's elements as text. A float gets the fewest digits that tell it from its dtype's other values. */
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

#endif
