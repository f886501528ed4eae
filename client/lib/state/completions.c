#include "client/lib/state/completions.h"

#include "client/lib/state/client.h"

#include <string.h>

void td_endings_take(td_endings *out, td_client *c) {
    td_client_lock(c);
    out->n = c->endings.n;
    if (out->n <= TD_MAX_ENDINGS)
        memcpy(out->addresses, c->endings.addresses, out->n * sizeof *out->addresses);
    c->endings.n = 0;
    td_client_unlock(c);
}
