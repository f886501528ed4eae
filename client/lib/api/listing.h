#ifndef TD_LISTING_H
#define TD_LISTING_H

#include "client/lib/tensord.h"

/* As td_list, for a "List" request with any arguments, which this frees. */
td_code td_request_list(td_request *r, void (*visit)(void *context, const td_entry *entry), void *context,
                        td_status *st);

#endif
