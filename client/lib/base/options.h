/* Option structs, which start with their size so that they can grow. A new field must begin at or after the old sizeof,
 * since an older caller leaves anything in the padding. */
#ifndef TD_OPTIONS_H
#define TD_OPTIONS_H

#include "proto/status.h"

/* Copies what the caller's struct has, and zeroes the rest. NULL is all defaults. Refuses a struct without a size, and
 * one from a newer header that sets a field this library does not know. */
td_code td_options_copy(void *out, size_t size, const void *options, td_status *st);

#endif
