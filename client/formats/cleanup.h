/* Functions for __attribute__((cleanup)), which release a variable at the end of its scope. */
#ifndef FORMATS_CLEANUP_H
#define FORMATS_CLEANUP_H

#include "client/lib/tensord.h"

#include <stdlib.h>
#include <string.h>

/* Declares a pointer of any type that is freed at the end of its scope. */
#define FREED __attribute__((cleanup(cleanup_pointer)))
static inline void cleanup_pointer(void *address) {
    void *pointer;
    memcpy(&pointer, address, sizeof pointer);
    free(pointer);
}

/* Allocates n + 1 items of zeros, so that a text or a list has its end and n may be 0. It is not inline, because
 * clang's analyser would take a visible calloc of a FREED pointer for a leak. */
void *cleanup_alloc(size_t n, size_t item_bytes);

static inline void cleanup_draft(td_draft **draft) { td_draft_abort(*draft); }
static inline void cleanup_handle(td_handle **handle) { td_release(*handle); }
static inline void cleanup_view(td_view **view) { td_view_release(*view); }

#endif
