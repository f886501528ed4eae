/* Ops that join tensors along an axis. */
#include "daemon/session/call.h"

/* The output is (before, axis, after), and each input fills the next part of every one of its `before` rows. */
static td_code join(call *c, const argument *values, const td_shape *shape, int axis, td_status *st) {
    tensor *first = input_tensor(values->inputs), *whole;
    if (values->n_inputs == 1)
        return call_return_as(c, first, shape, st);
    TD_TRY(plan_tensor(&whole, &c->plan, first->dtype, shape, st));
    const int64_t before = td_shape_product(shape, 0, axis), row = td_shape_product(shape, axis, shape->rank);
    int64_t start = 0;
    for (size_t i = 0; i < values->n_inputs; i++) {
        const tensor *t = input_tensor(&values->inputs[i]);
        const int64_t part = td_shape_product(&t->shape, axis, t->shape.rank);
        job_axis axes[] = {{before, row, part}, {part, 1, 1}};
        TD_TRY(plan_copy(&c->plan, t->dtype, plan_operand(whole, start), plan_operand(t, 0), axes, 2, st));
        start += part;
    }
    return call_return(c, 0, whole);
}

td_code op_pack(call *c, td_status *st) {
    const argument *values;
    int axis;
    TD_TRY(call_tensors(&values, c, "values", 1, true, st));
    td_shape shape = input_tensor(values->inputs)->shape;
    TD_TRY(axis_resolve(&axis, call_int(c, "axis", 0), shape.rank + 1, st));
    TD_TRY(td_shape_insert(&shape, axis, (int64_t)values->n_inputs, st));
    return join(c, values, &shape, axis, st);
}

td_code op_concat(call *c, td_status *st) {
    const argument *values;
    int64_t asked, total = 0;
    int axis;
    TD_TRY(call_tensors(&values, c, "values", 2, false, st));
    td_shape shape = input_tensor(values->inputs)->shape;
    TD_TRY(call_index(&asked, c, "axis", INDICES_VECTOR | INDICES_32_OR_64, st));
    TD_TRY(axis_resolve(&axis, asked, shape.rank, st));
    shape.dims[axis] = TD_UNKNOWN_SIZE;
    for (size_t i = 0; i < values->n_inputs; i++) {
        const tensor *t = input_tensor(&values->inputs[i]);
        if (!td_shape_compatible(&t->shape, &shape))
            return td_fail(st, TD_INVALID_ARGUMENT, "expected values[%zu] to have shape %s like values[0], got %s", i,
                           TD_SHAPE_TEXT(&shape), TD_SHAPE_TEXT(&t->shape));
        if (__builtin_add_overflow(total, t->shape.dims[axis], &total))
            return td_fail(st, TD_INVALID_ARGUMENT, "the joined size of axis %d overflows 64 bits", axis);
    }
    shape.dims[axis] = total;
    return join(c, values, &shape, axis, st);
}
