#include "proto/free_list.h"

static td_free_list *first_listed;

void td_free_list_list(td_free_list *s) {
    s->next_listed = first_listed;
    first_listed = s;
}

void td_free_list_empty_listed(void) {
    for (td_free_list *s = first_listed; s; s = s->next_listed)
        td_free_list_deinit(s);
}
