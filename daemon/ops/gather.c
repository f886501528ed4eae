/* GatherV2. params is seen as [batch][outer][row][inner], and each batch has its own indices. */
#include "daemon/ops/table.h"

#include <inttypes.h>

/* A batch with fewer rows to copy than this costs less as that many indices than as a job. */
enum { LEAST_JOB_ROWS = 64 };

static td_shape shape_of_indices(const op_context *c, indices picks) {
    const argument *a = arg_find(c, "indices");
    if (a->inputs)
        return input_tensor(a->inputs)->shape;
    return (td_shape){a->is_list, {(int64_t)picks.n}};
}

static td_code get_batch_dims(int *out, const op_context *c, const td_shape *params, const td_shape *picks, int axis,
                              td_status *st) {
    int64_t n;
    TD_TRY(arg_int_within(&n, c, "batch_dims", -picks->rank, picks->rank, 0, st));
    n += n < 0 ? picks->rank : 0;
    if (n > axis)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected batch_dims to be at most the axis, %d, got %" PRId64, axis,
                       n);
    for (int i = 0; i < n; i++)
        if (params->dims[i] != picks->dims[i])
            return td_fail(st, TD_INVALID_ARGUMENT,
                           "expected params and indices to start with the same %" PRId64 " sizes, got %s and %s", n,
                           TD_SHAPE_TEXT(params), TD_SHAPE_TEXT(picks));
    *out = (int)n;
    return TD_OK;
}

static td_code gathered_shape(td_shape *out, const td_shape *params, const td_shape *picks, int axis, int batch_dims,
                              td_status *st) {
    *out = *params;
    td_shape_remove(out, axis);
    for (int i = batch_dims; i < picks->rank; i++)
        TD_TRY(td_shape_insert(out, axis++, picks->dims[i], st));
    return TD_OK;
}

static td_code check_bounds(indices picks, int axis, int64_t n_rows, td_status *st) {
    for (size_t first = 0; first < picks.n; first += OP_CHECKS_PER_ITEM) {
        for (size_t i = first; i < picks.n && i < first + OP_CHECKS_PER_ITEM; i++)
            if ((uint64_t)picks.values[i] >= (uint64_t)n_rows)
                return td_fail(st, TD_INVALID_ARGUMENT,
                               "index %" PRId64 " is out of bounds for axis %d, of size %" PRId64, picks.values[i],
                               axis, n_rows);
        chore_pause_at(first / OP_CHECKS_PER_ITEM);
    }
    return TD_OK;
}

/* `one` is the job of the first of n batches. */
static td_code plan_batches(op_context *c, job_gather one, int64_t n, td_status *st) {
    const int64_t n_copied = one.n_batches * one.n_indices;
    if (n > 1 && (one.n_batches == 1 || n_copied < LEAST_JOB_ROWS)) {
        int64_t *rows = TRY_ALLOC(c->plan, (size_t)(n * n_copied), int64_t, st), *next = rows;
        for (int64_t block = 0; block < n * one.n_batches; block++) {
            const int64_t *picks = one.indices + block / one.n_batches * one.n_indices;
            for (int64_t i = 0; i < one.n_indices; i++) {
                chore_pause_at((size_t)(next - rows));
                *next++ = block * one.n_rows + picks[i];
            }
        }
        one = (job_gather){one.row_bytes, 1, n * one.n_batches * one.n_rows, n * n_copied, rows, one.dst, one.src};
        n = 1;
    }
    for (; n > 0; n--) {
        TD_TRY(plan_job(c->plan, &(job){JOB_GATHER, .gather = one}, st));
        one.indices += one.n_indices;
        one.dst.offset_bytes += (size_t)n_copied * one.row_bytes;
        one.src.offset_bytes += (size_t)(one.n_batches * one.n_rows) * one.row_bytes;
        chore_pause_at((size_t)n);
    }
    return TD_OK;
}

td_code op_gather(op_context *c, td_status *st) {
    const tensor *t = arg_tensor(c, "params");
    indices picks;
    int64_t asked_axis;
    int axis, batch_dims;
    td_shape shape;
    TD_TRY(arg_indices(&picks, c, "indices", INDICES_ANY_RANK | INDICES_INT16 | INDICES_32_OR_64, st));
    TD_TRY(arg_index(&asked_axis, c, "axis", INDICES_32_OR_64, st));
    TD_TRY(axis_resolve(&axis, asked_axis, t->shape.rank, st));
    const td_shape picks_shape = shape_of_indices(c, picks);
    TD_TRY(get_batch_dims(&batch_dims, c, &t->shape, &picks_shape, axis, st));
    TD_TRY(gathered_shape(&shape, &t->shape, &picks_shape, axis, batch_dims, st));
    size_t count;
    TD_TRY(td_shape_bytes(&count, &shape, 1, st));
    const int64_t n_rows = t->shape.dims[axis];
    const int64_t n_batches = td_shape_product(&t->shape, 0, batch_dims);
    if (count) {
        TD_TRY(op_expect_items((size_t)n_batches));
        TD_TRY(check_bounds(picks, axis, n_rows, st));
    }

    tensor *result;
    TD_TRY(plan_tensor(&result, c->plan, t->dtype, &shape, st));
    if (count) {
        const job_gather first = {.row_bytes = (size_t)td_shape_product(&t->shape, axis + 1, t->shape.rank) *
                                               tensor_element_bytes(t->dtype),
                                  .n_batches = td_shape_product(&t->shape, batch_dims, axis),
                                  .n_rows = n_rows,
                                  .n_indices = (int64_t)picks.n / n_batches,
                                  .indices = picks.values,
                                  .dst = plan_operand(result, 0),
                                  .src = plan_operand(t, 0)};
        TD_TRY(plan_batches(c, first, n_batches, st));
    }
    return op_return(c, 0, result);
}
