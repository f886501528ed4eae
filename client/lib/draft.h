/* Drafts: extents of this client's upload segments. */
#ifndef TD_DRAFT_H
#define TD_DRAFT_H

#include "client/lib/mapping.h"

struct td_draft {
    td_client *client; /* A reference. */
    td_extent extent;  /* All zeros for an empty draft, which the daemon never hears of. */
    size_t size_bytes;
    char *copy; /* Private memory in place of the extent's, which was that of an earlier connection. */
    size_t uploaded_bytes;
};

/* Moves the bytes to `copy`, unless they are there. */
td_code td_draft_vacate(td_draft *draft, td_status *st);
void td_draft_free(td_draft *draft);

/* The rest take the lock themselves. */

/* Whether a Put that names no device leaves a draft where it is. */
bool td_drafts_stay_on_host(td_client *c);
/* Runs an "Allocate" request, to which it adds the size, and frees it. */
td_code td_draft_allocate(td_draft **out, td_request *allocate, size_t size_bytes, int64_t deadline, td_status *st);
/* Takes the draft, which has the data's size. */
void td_draft_fill_and_add(td_request *r, const char *name, td_draft *draft, const td_data *data);

#endif
