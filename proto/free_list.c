#include "proto/free_list.h"

static td_free_list *first_listed;

void td_free_list_register(td_free_list *kept) {
    kept->next_listed = first_listed;
    first_listed = kept;
}

void td_free_list_empty_listed(void) {
    for (td_free_list *kept = first_listed; kept; kept = kept->next_listed)
        td_free_list_deinit(kept);
}
