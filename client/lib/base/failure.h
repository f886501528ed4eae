/* A failure that is kept for later, and shared by a request and its outputs. Their client's lock guards the count. */
#ifndef TD_FAILURE_H
#define TD_FAILURE_H

#include "proto/status.h"

typedef struct td_failure td_failure;

/* Never NULL: without memory, the failure is that. */
td_failure *td_failure_new(td_code code, const char *message);
/* As td_failure_new, but keeps outcome_unknown too. */
td_failure *td_failure_from(const td_status *st);
td_failure *td_failure_ref(td_failure *failure);
/* Accepts NULL. */
void td_failure_unref(td_failure *failure);
/* Fills *st and returns the code. NULL is TD_OK. */
td_code td_failure_report(const td_failure *failure, td_status *st);
/* Fills *st for a request that may or may not have taken effect. */
td_code td_fail_unknown(td_status *st, td_code code, const char *cause);

#endif
