/* Planning reductions. */
#ifndef DAEMON_OPS_REDUCE_H
#define DAEMON_OPS_REDUCE_H

#include "daemon/session/call.h"

/* Returns t, seen as these axes, reduced into the shape. The axes are overwritten, and have room for one more. */
td_code reduce_return(call *c, job_function function, tensor *t, job_reduce_axis *axes, int n_axes,
                      const td_shape *shape, td_status *st);

#endif
