/* What a read-only connection may do: anything that others cannot see. */
#ifndef DAEMON_SESSION_ACCESS_H
#define DAEMON_SESSION_ACCESS_H

#include "daemon/session/call.h"

/* Before the op plans, so that it never waits for what it may not do. */
td_code access_check_op(const call *c, td_status *st);
/* After it has planned. A read of another's array loses its record, and so does not count. */
td_code access_check_change(call *c, td_status *st);

#endif
