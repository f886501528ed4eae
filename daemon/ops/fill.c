/* Ops that make a tensor of one value. */
#include "daemon/session/call.h"

td_code op_zeros_like(call *c, td_status *st) {
    const input *in = call_input(c, "x");
    tensor *t = input_tensor(in), *zeros = t;
    if (t->dtype != TD_STRING && input_can_forward(in)) {
        job_axis all = {td_shape_count(&t->shape), 1, 1};
        TD_TRY(plan_copy(&c->plan, t->dtype, plan_operand(t, 0), plan_operand(NULL, 0), &all, 1, st));
        call_forward(c, t);
    } else {
        TD_TRY(plan_zeros(&zeros, &c->plan, t->dtype, &t->shape, st));
    }
    return call_return(c, 0, zeros);
}

td_code op_fill(call *c, td_status *st) {
    const tensor *value = call_tensor(c, "value");
    indices dims;
    td_shape shape;
    tensor *filled;
    TD_TRY(call_indices(&dims, c, "dims", INDICES_SCALAR | INDICES_VECTOR | INDICES_32_OR_64, st));
    if (value->shape.rank > 1 || td_shape_count(&value->shape) != 1)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected value to be a scalar, got shape %s",
                       TD_SHAPE_TEXT(&value->shape));
    TD_TRY(td_shape_init(&shape, dims.values, dims.n, st));
    TD_TRY(plan_tensor(&filled, &c->plan, value->dtype, &shape, st));
    job_axis all = {td_shape_count(&shape), 1, 0};
    TD_TRY(plan_copy(&c->plan, value->dtype, plan_operand(filled, 0), plan_operand(value, 0), &all, 1, st));
    return call_return(c, 0, filled);
}
