/* Slices: tensors that view only part of a large buffer. They are listed by buffer, so that a buffer which nothing but
 * a few small ones keeps alive can be found. */
#ifndef DAEMON_OBJECTS_SLICES_H
#define DAEMON_OBJECTS_SLICES_H

#include "daemon/objects/tensor.h"

typedef struct slices {
    buffer *buffer;
    LIST_HEAD(, tensor) tensors;
    size_t n_tensors, size_bytes; /* The bytes of strings are left out. */
    LIST_ENTRY(slices) link;
} slices;

/* Lists a tensor that has just got its buffer, if that makes it a slice. */
td_code slices_add(tensor *t, td_status *st);
/* Does nothing unless the tensor is listed. */
void slices_remove(tensor *t);

/* The next buffer of the device whose only holders are slices that fill under half of it. NULL starts and ends. */
slices *slices_next_sparse(const slices *after, const device *d);
/* Where a slice goes in a buffer whose first *end_bytes are taken, which this advances. */
size_t slices_place(size_t *end_bytes, const tensor *t);

#endif
