/* The listing that comes with a bundle, which is complete once its request has ended. */
#ifndef TD_BUNDLE_H
#define TD_BUNDLE_H

#include "client/lib/tensord.h"
#include "proto/tensord.pb-c.h"

typedef struct td_contents td_contents;

/* Adds a frame's entries and metadata, first making the listing if *listing is NULL and there are any. */
td_code td_contents_extend(td_contents **listing, const Tensord__Reply *reply, td_status *st);
/* Accepts NULL. */
void td_contents_free(td_contents *listing);

#endif
