/* The scalars in a literal. */
#ifndef FORMATS_SCALAR_H
#define FORMATS_SCALAR_H

#include "client/formats/element.h"
#include "proto/status.h"

/* Each kind of number can stand for those before it. */
typedef enum { SCALAR_BOOL, SCALAR_INTEGER, SCALAR_REAL, SCALAR_COMPLEX, SCALAR_STRING } scalar_kind;

typedef struct {
    scalar_kind kind;
    const char *start, *end; /* Its text. */
    bool is_whole;           /* `integer` is its exact value. */
    element_integer integer;
    double real, imaginary;
    size_t length;           /* Of a string, in bytes, once its escapes are read. */
    const char *byte_escape; /* Its first \xNN, or NULL. */
} scalar;

/* Reads the scalar at the start of `text`. */
td_code scalar_parse(scalar *out, const char *text, td_status *st);
/* Whether it is written as an integer that a double does not hold. */
bool scalar_is_rounded_integer(const scalar *s);
/* Writes it as an element at *to, and moves past that. */
td_code scalar_store(char **to, const scalar *s, td_dtype dtype, td_status *st);
/* Fails with what was expected, and what is at `text` instead. */
td_code scalar_fail_expecting(const char *expected, const char *text, td_status *st);

#endif
