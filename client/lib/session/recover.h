/* What becomes of requests and handles when their connection ends. */
#ifndef TD_RECOVER_H
#define TD_RECOVER_H

#include "client/lib/state/client.h"

typedef struct {
    td_status why;
    bool orderly; /* No request without an answer took effect. */
    bool resumes; /* There is a new connection. */
} td_interruption;

/* Moves to the backlog the requests that can go on, and fails the others. */
void td_recover_requests(td_client *c, const td_interruption *i);
/* After that: marks the handles that no other daemon can have. */
void td_recover_handles(td_client *c);

#endif
