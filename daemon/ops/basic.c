/* Ops that move no element: they return their input's in the same order, or one value throughout. */
#include "daemon/ops/table.h"

#include <inttypes.h>

td_code op_identity(op_context *c, td_status *st) {
    (void)st;
    return op_return(c, 0, arg_tensor(c, "input"));
}

td_code op_snapshot(op_context *c, td_status *st) {
    const input *in = arg_input(c, "input");
    tensor *t = input_tensor(in);
    if (input_can_forward(in))
        return op_return(c, 0, plan_forward(c->plan, t));
    return op_return_copy(c, 0, t, 0, &(job_axis){td_shape_count(&t->shape), 1, 1}, 1, &t->shape, st);
}

static int64_t product_of_nonzero(const td_shape *shape) {
    int64_t product = 1;
    for (int i = 0; i < shape->rank; i++)
        product *= shape->dims[i] ? shape->dims[i] : 1;
    return product;
}

td_code op_reshape(op_context *c, td_status *st) {
    tensor *t = arg_tensor(c, "tensor");
    indices sizes;
    td_shape asked;
    TD_TRY(arg_indices(&sizes, c, "shape", INDICES_SCALAR | INDICES_VECTOR | INDICES_32_OR_64, st));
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
    return op_return_as(c, t, &shape, st);
}

td_code op_zeros_like(op_context *c, td_status *st) {
    const input *in = arg_input(c, "x");
    tensor *t = input_tensor(in), *zeros = t;
    if (t->dtype != TD_STRING && input_can_forward(in)) {
        job_axis all = {td_shape_count(&t->shape), 1, 1};
        TD_TRY(plan_copy(c->plan, t->dtype, plan_operand(t, 0), plan_operand(NULL, 0), &all, 1, st));
        plan_forward(c->plan, t);
    } else {
        TD_TRY(plan_zeros(&zeros, c->plan, t->dtype, &t->shape, st));
    }
    return op_return(c, 0, zeros);
}

td_code op_fill(op_context *c, td_status *st) {
    const tensor *value = arg_tensor(c, "value");
    td_shape shape;
    TD_TRY(arg_sizes(&shape, c, "dims", INDICES_SCALAR | INDICES_VECTOR | INDICES_32_OR_64, st));
    if (value->shape.rank > 1 || td_shape_count(&value->shape) != 1)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected value to be a scalar, got shape %s",
                       TD_SHAPE_TEXT(&value->shape));
    return op_return_copy(c, 0, value, 0, &(job_axis){td_shape_count(&shape), 1, 0}, 1, &shape, st);
}
