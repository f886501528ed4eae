/* Reporting failure: return the code, fill the status, and leave the outputs alone. */
#ifndef TD_STATUS_H
#define TD_STATUS_H

#include "proto/types.h"

/* Fills *st, unless st is NULL. A message that is too long is cut between characters. The arguments may point into
 * st->message, which lets a caller add context. It is cold, so that the compiler keeps failures out of the usual path.
 */
void td_status_set(td_status *st, td_code code, const char *format, ...) __attribute__((cold, format(printf, 3, 4)));

/* Fills *st and yields code, which makes a failure one statement. A macro, so that analysers see the result. */
#define td_fail(st, code, ...) (td_status_set((st), (code), __VA_ARGS__), (code))
#define td_fail_memory(st, what) td_fail((st), TD_RESOURCE_EXHAUSTED, "out of memory for %s", (what))

/* Returns from the calling function if the expression fails. */
#define TD_TRY(expression)                                                                                             \
    do {                                                                                                               \
        const td_code tried = (expression);                                                                            \
        if (tried != TD_OK)                                                                                            \
            return tried;                                                                                              \
    } while (0)

#endif
