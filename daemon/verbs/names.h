/* For the verbs that create or open something under a name. */
#ifndef DAEMON_VERBS_NAMES_H
#define DAEMON_VERBS_NAMES_H

#include "daemon/session/call.h"

/* What the call's name refers to, which must be of this kind. NULL if it has no name, or the name is free. */
td_code named_find(object **out, const call *c, object_kind kind, td_status *st);
/* Takes a new array or queue, returns it, and publishes it if the call has a name. */
td_code named_return_new(call *c, object *o, td_status *st);

/* Each refuses an option that differs from the one that the named object has. */
td_code named_check_text(const call *c, const char *option, const char *has, const char *asked, td_status *st);
td_code named_check_number(const call *c, const char *option, int64_t has, int64_t asked, td_status *st);
td_code named_check_flag(const call *c, const char *option, bool has, bool asked, td_status *st);

#endif
