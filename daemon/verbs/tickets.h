/* Listing and dropping the tickets that keep an object. Each goes by its id, which is too little to import it by. */
#ifndef DAEMON_VERBS_TICKETS_H
#define DAEMON_VERBS_TICKETS_H

#include "daemon/session/call.h"

/* Takes a whole ticket in place of an id too. */
td_code tickets_plan_drop(call *c, text id, td_status *st);

#endif
