/* Drafts: extents of this client's upload segments. */
#ifndef TD_DRAFT_H
#define TD_DRAFT_H

#include "client/lib/state/mapping.h"

struct td_draft {
    td_client *client; /* A reference. */
    td_extent extent;  /* All zeros for an empty draft, which the daemon never hears of. */
    size_t size_bytes;
    char *copy; /* Takes the place of an earlier connection's extent. A forked child shares the copy too. */
    size_t uploaded_bytes;
    uint64_t n_forks; /* The client's, when the draft was made. */
};

/* A draft of an Allocate's output, which has no memory until it is attached. With NULL, an empty draft. */
td_code td_draft_make(td_draft **out, td_client *c, td_handle *allocated, td_status *st);
/* As td_extent_attach, but the draft of a stale handle gets memory of this process's own. */
td_code td_draft_attach(td_draft *draft, td_status *st);
static inline bool td_draft_is_attached(const td_draft *draft) {
    return !draft->extent.handle || draft->extent.mapping || draft->copy;
}
/* Moves the bytes to `copy`, unless they are there. */
td_code td_draft_vacate(td_draft *draft, td_status *st);
/* Accepts NULL. */
void td_draft_free(td_draft *draft);

#endif
