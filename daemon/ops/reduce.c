/* Sum, Mean, Max and Min. */
#include "daemon/ops/reduce.h"

#include "daemon/ops/sum.h"
#include "kernels/host_dialect.h"
#include "kernels/scalar.h"

static uint64_t result_of_nothing(job_function function, td_dtype dtype) {
    const scalar_type type = job_type_of(dtype);
    if (function == JOB_MAXIMUM || function == JOB_MINIMUM)
        return function == JOB_MAXIMUM ? scalar_least(type) : scalar_greatest(type);
    if (function == JOB_ADD || SCALAR_IS_INTEGER(type) || sum_is_complex(dtype))
        return 0;
    return scalar_greatest(type) | scalar_greatest(type) >> 1; /* A quiet NaN. */
}

td_code reduce_return(call *c, job_function function, tensor *t, job_reduce_axis *axes, int n_axes,
                      const td_shape *shape, td_status *st) {
    tensor *result;
    if (td_shape_count(shape) == td_shape_count(&t->shape))
        return call_return_as(c, t, shape, st);
    if (!t->buffer) {
        const uint64_t bits = result_of_nothing(function, t->dtype);
        TD_TRY(bits ? plan_filled(&result, &c->plan, t->dtype, shape, bits, st)
                    : plan_zeros(&result, &c->plan, t->dtype, shape, st));
        return call_return(c, 0, result);
    }
    axes[n_axes++] = (job_reduce_axis){sum_is_complex(t->dtype) ? 2 : 1, false};
    n_axes = job_merge_reduce_axes(axes, n_axes);
    job_reduce_axis *kept = call_alloc(c, (size_t)n_axes, job_reduce_axis);
    if (!kept)
        return td_fail_memory(st, "a reduction's plan");
    memcpy(kept, axes, (size_t)n_axes * sizeof *kept);
    TD_TRY(plan_tensor(&result, &c->plan, t->dtype, shape, st));
    const job_reduce reduce = {function, sum_part_of(t->dtype), plan_operand(result, 0), plan_operand(t, 0), kept,
                               n_axes};
    TD_TRY(plan_job(&c->plan, &(job){.kind = JOB_REDUCE, .reduce = reduce}, st));
    return call_return(c, 0, result);
}

static td_code plan_reduction(call *c, job_function function, td_status *st) {
    tensor *t = call_tensor(c, "input");
    indices asked;
    if (function == JOB_ADD || function == JOB_MEAN)
        TD_TRY(sum_check_dtype(t->dtype, st));
    else if (sum_check_dtype(t->dtype, NULL) != TD_OK || sum_is_complex(t->dtype))
        return td_fail(st, TD_INVALID_ARGUMENT, "expected integers or floats of 16 bits or more, got %s",
                       td_dtype_name(t->dtype));
    TD_TRY(call_indices(&asked, c, "axis", INDICES_ANY_RANK | INDICES_32_OR_64, st));
    job_reduce_axis axes[JOB_MAX_AXES] = {0};
    for (size_t i = 0; i < asked.n; i++) {
        int axis;
        TD_TRY(axis_resolve(&axis, asked.values[i], t->shape.rank, st));
        if (axes[axis].reduced)
            return td_fail(st, TD_INVALID_ARGUMENT, "expected each axis once, got axis %d twice", axis);
        axes[axis].reduced = true;
    }
    td_shape shape = {0};
    const bool keep_dims = call_int(c, "keep_dims", false);
    for (int i = 0; i < t->shape.rank; i++) {
        axes[i].size = t->shape.dims[i];
        if (keep_dims || !axes[i].reduced)
            shape.dims[shape.rank++] = axes[i].reduced ? 1 : axes[i].size;
    }
    return reduce_return(c, function, t, axes, t->shape.rank, &shape, st);
}

td_code op_sum(call *c, td_status *st) { return plan_reduction(c, JOB_ADD, st); }
td_code op_mean(call *c, td_status *st) { return plan_reduction(c, JOB_MEAN, st); }
td_code op_max(call *c, td_status *st) { return plan_reduction(c, JOB_MAXIMUM, st); }
td_code op_min(call *c, td_status *st) { return plan_reduction(c, JOB_MINIMUM, st); }
