/* What the daemon said about a value. It never changes once made, and its client's lock guards the count. */
#ifndef TD_DESCRIPTION_H
#define TD_DESCRIPTION_H

#include "client/lib/tensord.h"
#include "proto/free_list.h"
#include "proto/tensord.pb-c.h"

typedef struct {
    td_info info;
    size_t refs;
    td_free_list *home; /* The free list that the description returns to, or NULL. */
    const void *bytes;  /* The tensor's data, if it came with the reply. */
    bool large;         /* The value keeps a large buffer alive, even if it is a small part of that. */
    bool located;       /* The value is a view or a draft, at this place in shared memory. */
    bool fresh;
    uint64_t segment, offset;
} td_description;

/* Whether the value is a view or a draft, which no other connection can have. Accepts NULL. */
static inline bool td_description_is_mapped(const td_description *d) {
    return d && ((int)d->info.kind == TENSORD__KIND__KIND_DRAFT || (int)d->info.kind == TENSORD__KIND__KIND_VIEW);
}

/* Borrows from the value. */
td_info td_info_of(const Tensord__Value *value);
/* Fails if the value contradicts itself. The free list, which may be NULL, must outlast the description. */
td_code td_description_new(td_description **out, td_free_list *free_list, const Tensord__Value *value, td_status *st);
/* Accepts NULL. */
void td_description_unref(td_description *d);

#endif
