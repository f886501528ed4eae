/* A request that has stepped aside, and would change an array, a queue or a name, holds up its connection's later
 * requests on the same one, unless it is independent. */
#ifndef DAEMON_SESSION_ORDER_H
#define DAEMON_SESSION_ORDER_H

#include "daemon/session/call.h"

static inline bool order_holds_up_others(const call *c) {
    return (c->op->flags & (OP_MUTATES | OP_READS)) == OP_MUTATES && !c->request->independent;
}

/* The latest such request that this one must follow, or NULL. */
call *order_find_earlier(const call *c);

#endif
