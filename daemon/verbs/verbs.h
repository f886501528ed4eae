/* A verb is an op that needs more than its arguments: it sees the whole call, and so may wait, add to the reply and
 * change what clients share. Each is a VERB row of ops/table.def and a function in the file of its subject. */
#ifndef DAEMON_VERBS_VERBS_H
#define DAEMON_VERBS_VERBS_H

#include "daemon/session/call.h"

#define PURE(function)
#define VERB(function) verb_fn verb_##function;
#define OP(name, function, ...) function
#include "daemon/ops/table.def"
#undef OP
#undef VERB
#undef PURE

/* By row of the op table. A tensor op's entry is NULL. */
extern verb_fn *const verb_table[OP_N_ROWS];

/* ---- For the verbs that create or open a container under a name ---- */

/* What the call's name refers to, which must be of this kind. NULL if the call has no name, or the name is free. */
td_code named_find(object **out, const call *c, object_kind kind, td_status *st);
/* Takes a new container, returns it, and publishes it if the call has a name. */
td_code named_return_new(call *c, object *o, td_status *st);

/* Each refuses an option that differs from the one that the named object has. */
td_code named_check_text(const call *c, const char *option, const char *has, const char *asked, td_status *st);
td_code named_check_number(const call *c, const char *option, int64_t has, int64_t asked, td_status *st);
td_code named_check_flag(const call *c, const char *option, bool has, bool asked, td_status *st);

#endif
