/* A client's way into a tensor's memory: a draft that it is filling, or a view that it is reading. */
#ifndef DAEMON_OBJECTS_MAPPED_RANGE_H
#define DAEMON_OBJECTS_MAPPED_RANGE_H

#include "daemon/base/table.h"
#include "daemon/device/host/host.h"
#include "daemon/objects/tensor.h"

typedef struct {
    object object;
    tensor *tensor; /* A draft has a tensor of its own, which gets its dtype and shape from the literal that names the
                       draft. */
    pin *pin;       /* A draft's pin is loose while its connection lasts, or the draft could not be forwarded. */
    size_t promised_bytes; /* The room promised to the rest of the sum that a draft will begin. */
    bool is_written;       /* A literal has named the draft, so its client and any forked child are done with it. */
    struct {
        uint64_t token; /* Not 0 while the draft may still be taken back. */
        list link;
        table *handles; /* Those of the draft's client. */
    } prefetch;
} mapped_range;

static inline mapped_range *mapped_range_of(const object *o) { return object_as(o, KIND(DRAFT) | KIND(VIEW)); }
/* A view of a GPU's memory has these methods too. */
object_description mapped_range_describe(const object *o);
void mapped_range_visit(const object *o, object_visitor *visitor, void *context);

/* The draft is in the client_memory's own segments, if there is one. The caller lists its buffer as fresh. */
td_code draft_new(mapped_range **out, size_t size_bytes, device *host, client_memory *l, td_status *st);
td_code view_new(mapped_range **out, tensor *t, client_memory *l, td_status *st);

/* Writes the token at the start of a draft that has its pages, and adds the draft to the list until it ends. */
void draft_prefetch(mapped_range *w, uint64_t token, list *prefetched, table *handles);
/* Returns whether this has removed the token before the client did. If so, the client will never write the draft. */
bool draft_take_back(mapped_range *w);

#endif
