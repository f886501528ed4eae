/* Drafts: extents of this client's upload segments. */
#ifndef TD_DRAFT_H
#define TD_DRAFT_H

#include "client/lib/state/mapping.h"

struct td_draft {
    td_client *client; /* A reference. */
    td_extent extent;  /* All zeros for an empty draft, which the daemon never hears of. */
    size_t size_bytes;
    char *copy; /* Takes the place of an earlier connection's extent. A forked child shares it too. */
    size_t uploaded_bytes;
    uint64_t n_forks; /* The client's, when the draft was made. */
};

/* Whether it was made by the process that forked this one, which alone may commit it. */
bool td_draft_is_inherited(const td_draft *draft);
/* Moves the bytes to `copy`, unless they are there. */
td_code td_draft_vacate(td_draft *draft, td_status *st);
void td_draft_free(td_draft *draft);

/* The rest take the lock themselves. */

/* Whether a forked child might still write this process's draft, so that a tensor must be made of a copy. */
bool td_draft_is_shared(td_draft *draft);
/* Whether a Put that names no device leaves a draft where it is. */
bool td_drafts_stay_on_host(td_client *c);
/* Runs an "Allocate" request, to which it adds the size, and frees it. */
td_code td_draft_allocate(td_draft **out, td_request *allocate, size_t size_bytes, int64_t deadline, td_status *st);
/* Takes the draft, which has the data's size. */
void td_draft_fill_and_add(td_request *r, const char *name, td_draft *draft, const td_data *data);

#endif
