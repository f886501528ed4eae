/* Arithmetic on each element, with broadcasting. The result takes the place of a moved input that has as many. */
#include "daemon/ops/broadcast.h"
#include "daemon/ops/sum.h"

#include <string.h>

static td_code check_dtype(job_function function, td_dtype dtype, td_status *st) {
    const bool is_number = sum_check_dtype(dtype, NULL) == TD_OK && dtype != TD_QINT8 && dtype != TD_QUINT8;
    const bool orders = function == JOB_MAXIMUM || function == JOB_MINIMUM;
    if (is_number && !(orders && sum_is_complex(dtype)) &&
        !(function == JOB_SQRT && SCALAR_IS_INTEGER(job_type_of(dtype))))
        return TD_OK;
    return td_fail(st, TD_INVALID_ARGUMENT, "expected %sfloats of 16 bits or more%s, got %s",
                   function == JOB_SQRT ? ""
                   : orders             ? "integers or "
                                        : "integers, ",
                   orders ? "" : " or complex numbers", td_dtype_name(dtype));
}

/* Each element of t is n_parts of the map's. */
static td_code broadcast_source(job_spread *out, call *c, const tensor *t, const td_shape *shape, int64_t n_parts,
                                td_status *st) {
    if (td_shape_count(&t->shape) == td_shape_count(shape))
        return TD_OK;
    job_axis *axes = call_alloc(c, (size_t)shape->rank + 1, job_axis);
    if (!axes)
        return td_fail_memory(st, "an op's plan");
    broadcast_axes(axes, &t->shape, shape, n_parts);
    axes[shape->rank] = (job_axis){n_parts, 1, 1};
    *out = (job_spread){axes, job_merge_axes(axes, shape->rank + 1)};
    return TD_OK;
}

/* The op's inputs are the sources, in order. */
static td_code plan_map(call *c, job_function function, const td_shape *shape, td_status *st) {
    const td_dtype dtype = input_tensor(c->inputs)->dtype;
    size_t size_bytes;
    TD_TRY(td_shape_bytes(&size_bytes, shape, td_dtype_size(dtype), st));
    job_operand *srcs = call_alloc(c, c->n_inputs, job_operand);
    if (!srcs)
        return td_fail_memory(st, "an op's plan");
    const int64_t n_parts = sum_is_complex(dtype) && (function == JOB_ADD || function == JOB_SUBTRACT) ? 2 : 1;
    job j = {JOB_MAP, .map = {.function = function,
                              .dtype = n_parts == 2 ? sum_part_of(dtype) : dtype,
                              .count = td_shape_count(shape) * n_parts,
                              .srcs = srcs,
                              .n_srcs = c->n_inputs}};
    tensor *result = NULL;
    for (size_t i = 0; i < c->n_inputs && size_bytes; i++) {
        tensor *t = input_tensor(&c->inputs[i]);
        srcs[i] = plan_operand(t, 0);
        TD_TRY(broadcast_source(&j.map.spreads[i], c, t, shape, n_parts, st));
        if (!result && t->size_bytes == size_bytes && input_can_forward(&c->inputs[i]))
            result = call_forward(c, t);
    }
    if (!result)
        TD_TRY(plan_tensor(&result, &c->plan, dtype, shape, st));
    j.map.dst = plan_operand(result, 0);
    if (size_bytes)
        TD_TRY(plan_job(&c->plan, &j, st));
    return call_return_as(c, result, shape, st);
}

static td_dtype unsigned_like(td_dtype dtype) {
    const size_t width = td_dtype_size(dtype);
    return width == 1 ? TD_UINT8 : width == 2 ? TD_UINT16 : width == 4 ? TD_UINT32 : TD_UINT64;
}

/* Plans a host scalar that is 0 if any of the integers is: the least of them, taken as unsigned. */
static td_code plan_zero_search(tensor **out, call *c, tensor *t, td_status *st) {
    const int64_t count = td_shape_count(&t->shape);
    *out = t;
    if (count > 1) {
        job_reduce_axis *all = call_alloc(c, 1, job_reduce_axis);
        if (!all)
            return td_fail_memory(st, "an op's plan");
        *all = (job_reduce_axis){count, true};
        TD_TRY(plan_tensor(out, &c->plan, unsigned_like(t->dtype), &(td_shape){0}, st));
        const job_reduce least = {JOB_MINIMUM, (*out)->dtype, plan_operand(*out, 0), plan_operand(t, 0), all, 1};
        TD_TRY(plan_job(&c->plan, &(job){JOB_REDUCE, .reduce = least}, st));
    }
    return t->device == c->plan.host ? TD_OK : plan_transfer(out, &c->plan, *out, c->plan.host, st);
}

/* The search has a round of its own, since the division may overwrite a moved input. */
static td_code check_divisor(call *c, tensor *divisor, td_status *st) {
    const tensor *least = c->earlier_round;
    if (!least) {
        tensor *planned;
        TD_TRY(plan_zero_search(&planned, c, divisor, st));
        c->earlier_round = planned;
        return CALL_AGAIN;
    }
    if (memcmp(tensor_elements(least), &(uint64_t){0}, least->size_bytes) == 0)
        return td_fail(st, TD_INVALID_ARGUMENT, "integer division by zero: y, which is %s, has a 0",
                       td_dtype_name(divisor->dtype));
    return TD_OK;
}

static td_code plan_binary(call *c, job_function function, td_status *st) {
    const tensor *x = input_tensor(&c->inputs[0]), *y = input_tensor(&c->inputs[1]);
    if (x->dtype != y->dtype)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected y to be %s like x, got %s", td_dtype_name(x->dtype),
                       td_dtype_name(y->dtype));
    TD_TRY(check_dtype(function, x->dtype, st));
    td_shape shape;
    if (!broadcast_shapes(&shape, &x->shape, &y->shape))
        return td_fail(st, TD_INVALID_ARGUMENT, "expected shapes that broadcast together, got %s and %s",
                       TD_SHAPE_TEXT(&x->shape), TD_SHAPE_TEXT(&y->shape));
    if (function == JOB_DIVIDE && SCALAR_IS_INTEGER(job_type_of(y->dtype)) && x->size_bytes && y->size_bytes)
        TD_TRY(check_divisor(c, input_tensor(&c->inputs[1]), st));
    return plan_map(c, function, &shape, st);
}

td_code op_add(call *c, td_status *st) { return plan_binary(c, JOB_ADD, st); }
td_code op_subtract(call *c, td_status *st) { return plan_binary(c, JOB_SUBTRACT, st); }
td_code op_multiply(call *c, td_status *st) { return plan_binary(c, JOB_MULTIPLY, st); }
td_code op_divide(call *c, td_status *st) { return plan_binary(c, JOB_DIVIDE, st); }
td_code op_maximum(call *c, td_status *st) { return plan_binary(c, JOB_MAXIMUM, st); }
td_code op_minimum(call *c, td_status *st) { return plan_binary(c, JOB_MINIMUM, st); }

td_code op_sqrt(call *c, td_status *st) {
    const tensor *x = call_tensor(c, "x");
    TD_TRY(check_dtype(JOB_SQRT, x->dtype, st));
    return plan_map(c, JOB_SQRT, &x->shape, st);
}
