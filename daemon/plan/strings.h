/* Laying strings out as objects/tensor.h describes. */
#ifndef DAEMON_PLAN_STRINGS_H
#define DAEMON_PLAN_STRINGS_H

#include "daemon/plan/plan.h"

/* A tensor from strings as they are on the wire. The run copies the strings, and only then checks them. */
td_code strings_plan_literal(tensor **out, plan *p, const td_shape *shape, const void *bytes, size_t size_bytes,
                             td_status *st);

/* Jobs copy only cells, where NULL is an empty string. Two more rounds give the plan's loose strings their own bytes.
 */
typedef struct strings_packing strings_packing;
td_code strings_plan_measuring(strings_packing **out, plan *p, td_status *st);
td_code strings_plan_packing(strings_packing *measured, plan *p, td_status *st);

#endif
