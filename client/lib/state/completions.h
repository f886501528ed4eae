/* Which requests have ended lately, so that an event loop with thousands of them need not ask each. */
#ifndef TD_ENDINGS_H
#define TD_ENDINGS_H

#include "client/lib/tensord.h"

enum { TD_MAX_COMPLETIONS = 256 };

/* All zeros is none. The addresses are only for comparing, since a request may have been freed since. */
typedef struct {
    size_t n; /* Past TD_MAX_COMPLETIONS, the rest were not noted. */
    uintptr_t addresses[TD_MAX_COMPLETIONS];
} td_completions;

static inline void td_completions_add(td_completions *e, const td_request *r) {
    if (e->n < TD_MAX_COMPLETIONS)
        e->addresses[e->n] = (uintptr_t)r;
    e->n++;
}

/* Gives those since the last call. Takes the client's lock. */
void td_completions_take(td_completions *out, td_client *c);

#endif
