/* The listing that comes with a bundle, which is complete once its request has ended. */
#ifndef TD_BUNDLE_H
#define TD_BUNDLE_H

#include "client/lib/tensord.h"
#include "proto/tensord.pb-c.h"

typedef struct td_listing td_listing;

/* Adds a frame's entries and metadata, first making the listing if *listing is NULL and there are any. */
td_code td_listing_extend(td_listing **listing, const Tensord__Reply *reply, td_status *st);
/* Accepts NULL. */
void td_listing_free(td_listing *listing);

#endif
