/* Ops that return their input's elements in the same order. */
#include "daemon/session/call.h"

#include <inttypes.h>

td_code op_identity(call *c, td_status *st) {
    (void)st;
    return call_return(c, 0, call_tensor(c, "input"));
}

td_code op_snapshot(call *c, td_status *st) {
    const input *in = call_input(c, "input");
    tensor *t = input_tensor(in), *copy;
    if (input_can_forward(in))
        return call_return(c, 0, call_forward(c, t));
    TD_TRY(plan_tensor(&copy, &c->plan, t->dtype, &t->shape, st));
    job_axis all = {td_shape_count(&t->shape), 1, 1};
    TD_TRY(plan_copy(&c->plan, t->dtype, plan_operand(copy, 0), plan_operand(t, 0), &all, 1, st));
    return call_return(c, 0, copy);
}

static int64_t product_of_nonzero(const td_shape *shape) {
    int64_t product = 1;
    for (int i = 0; i < shape->rank; i++)
        product *= shape->dims[i] ? shape->dims[i] : 1;
    return product;
}

td_code op_reshape(call *c, td_status *st) {
    tensor *t = call_tensor(c, "tensor");
    indices sizes;
    td_shape asked;
    TD_TRY(call_indices(&sizes, c, "shape", INDICES_SCALAR | INDICES_VECTOR | INDICES_32_OR_64, st));
    TD_TRY(td_shape_init(&asked, sizes.values, sizes.n, st));

    td_shape shape = asked;
    int unknown = -1;
    for (int i = 0; i < shape.rank; i++) {
        if (shape.dims[i] != TD_UNKNOWN_SIZE)
            continue;
        if (unknown >= 0)
            return td_fail(st, TD_INVALID_ARGUMENT, "expected at most one size to be -1, got %s",
                           TD_SHAPE_TEXT(&asked));
        unknown = i;
        shape.dims[i] = 1;
    }
    size_t known_count;
    TD_TRY(td_shape_bytes(&known_count, &shape, 1, st));
    const int64_t count = td_shape_count(&t->shape);
    /* Beside a 0 any size would do. TensorFlow ignores the zeros on both sides, and rounds down. */
    if (unknown >= 0)
        shape.dims[unknown] = (known_count ? count : product_of_nonzero(&t->shape)) / product_of_nonzero(&shape);
    if (td_shape_count(&shape) != count)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a shape for the %" PRId64 " elements of %s, got %s", count,
                       TD_SHAPE_TEXT(&t->shape), TD_SHAPE_TEXT(&asked));
    return call_return_as(c, t, &shape, st);
}
