#include "client/lib/state/completions.h"

#include "client/lib/state/client.h"

#include <string.h>

void td_completions_take(td_completions *out, td_client *c) {
    td_client_lock(c);
    out->n = c->completions.n;
    if (out->n <= TD_MAX_COMPLETIONS)
        memcpy(out->addresses, c->completions.addresses, out->n * sizeof *out->addresses);
    c->completions.n = 0;
    td_client_unlock(c);
}
