/* The keys and metadata that come with a bundle, which are complete once its request has ended. NULL stands for an
 * empty bundle's. */
#ifndef TD_CONTENTS_H
#define TD_CONTENTS_H

#include "client/lib/base/description.h"

typedef struct td_contents td_contents;

/* Adds the entries and metadata of one frame of a reply. */
td_code td_contents_extend(td_contents **contents, const Tensord__Reply *reply, td_status *st);
void td_contents_free(td_contents *contents);
const td_bundle *td_contents_bundle(const td_contents *contents);
/* The description is borrowed. */
td_code td_contents_find(td_description **out, td_contents *contents, const char *key, td_status *st);

#endif
