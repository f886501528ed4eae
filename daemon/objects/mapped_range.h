/* A client's way into a tensor's memory: a draft that it is filling, or a view that it is reading. */
#ifndef DAEMON_OBJECTS_MAPPED_RANGE_H
#define DAEMON_OBJECTS_MAPPED_RANGE_H

#include "daemon/base/table.h"
#include "daemon/device/host/host.h"
#include "daemon/objects/tensor.h"

typedef struct {
    object object;
    tensor *tensor; /* A draft's is its own, and gets its dtype and shape from the literal that names the draft. */
    pin *pin;       /* A draft's pin is loose while its connection lasts, or the draft could not be forwarded. */
    size_t promised_bytes; /* The room promised to the rest of the sum that a draft will begin. */
    bool is_written;       /* A literal has named the draft, so its client and any forked child are done with it. */
    struct {
        uint64_t token; /* Not 0 while the draft may still be taken back. */
        list link;
        table *handles; /* Those of the draft's client. */
    } prefetch;
    buffer *on_gpu; /* What a view of a GPU maps. A compaction may since have given the tensor another buffer. */
    const bool *is_closing; /* For such a view: whether its connection, which outlives it, has ended. */
} mapped_range;

static inline mapped_range *mapped_range_of(const object *o) { return object_as(o, KIND(DRAFT) | KIND(VIEW)); }

/* The draft is in the client's own segments, unless `shared` is NULL. The caller lists its buffer as fresh. */
td_code draft_new(mapped_range **out, size_t size_bytes, device *host, client_memory *shared, td_status *st);
/* `shared` is NULL for a view of a GPU's memory, which takes no pin. */
td_code view_new(mapped_range **out, tensor *t, client_memory *shared, td_status *st);

/* Where a prefetched draft has its token. */
static inline _Atomic uint64_t *draft_first_word(const mapped_range *m) { return m->tensor->buffer->memory.base; }
/* Returns whether this has removed the token before the client did. If so, the client will never write the draft. */
bool draft_take_back(mapped_range *m);

#endif
