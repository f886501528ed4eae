#include "proto/spares.h"

static td_spares *first_listed;

void td_spares_list(td_spares *s) {
    s->next_listed = first_listed;
    first_listed = s;
}

void td_spares_empty_listed(void) {
    for (td_spares *s = first_listed; s; s = s->next_listed)
        td_spares_deinit(s);
}
