/* Single elements of any dtype, at any alignment. */
#ifndef FORMATS_ELEMENT_H
#define FORMATS_ELEMENT_H

#include "proto/types.h"

#include <stdbool.h>
#include <stdint.h>

typedef enum { CLASS_BOOL, CLASS_SIGNED, CLASS_UNSIGNED, CLASS_REAL, CLASS_COMPLEX, CLASS_STRING } element_class;

element_class element_class_of(td_dtype dtype);
/* The dtype of a complex number's halves. Any other dtype is its own part. */
td_dtype element_part(td_dtype dtype);

/* An integer of either sign. Zero is never negative. */
typedef struct {
    bool negative;
    uint64_t magnitude;
} element_integer;

element_integer element_get_integer(td_dtype dtype, const void *at);
/* Also sets a bool. Returns false if the value is out of the dtype's range. */
bool element_set_integer(td_dtype dtype, void *at, element_integer value);

double element_get_real(td_dtype dtype, const void *at);
/* Rounds to nearest even. False if a finite value is out of range, or the dtype has no infinity to hold one. */
bool element_set_real(td_dtype dtype, void *at, double value);

typedef struct {
    const char *text;
    size_t length;
} element_string;

/* Reads the string at *at, and moves past it. */
element_string element_next_string(const char **at);

#endif
