/* What the TensorArray verbs share. The call holds its array's lock. */
#ifndef DAEMON_VERBS_ARRAY_H
#define DAEMON_VERBS_ARRAY_H

#include "daemon/objects/array.h"
#include "daemon/verbs/verbs.h"

static inline array *call_array(const call *c) { return array_of(arg_input(&c->op, "handle")->object); }

static inline td_code array_check_open(const array *a, td_status *st) {
    return a->closed ? td_fail(st, TD_INVALID_ARGUMENT, ARRAY_IS_CLOSED) : TD_OK;
}

static inline td_code array_check_dtype(const array *a, td_dtype dtype, td_status *st) {
    if (dtype != a->options.dtype)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected the TensorArray's dtype, %s, got %s",
                       td_dtype_name(a->options.dtype), td_dtype_name(dtype));
    return TD_OK;
}

/* Checks that each slot exists, or may come to, and reserves it. If that is long work, the call goes on in a chore. */
td_code array_check_indices(array *a, indices at, bool may_grow, td_status *st);
/* Makes a planned read or write the call's change. */
td_code array_ask_for_change(call *c, change what, td_status *st);
/* Gives n indices from `first` up. */
td_code array_index_range(indices *out, call *c, int64_t first, size_t n, td_status *st);

#endif
