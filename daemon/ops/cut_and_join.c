/* Ops that cut pieces out of a tensor, and that join tensors along an axis. */
#include "daemon/ops/table.h"

#include <inttypes.h>

/* Any tensor is (before, axis, after). With nothing before, a piece is contiguous. */
static td_code cut_piece(op_context *c, size_t output, const tensor *t, int axis, int64_t start, int64_t size,
                         const td_shape *shape, td_status *st) {
    const int64_t before = td_shape_product(&t->shape, 0, axis);
    const int64_t after = td_shape_product(&t->shape, axis + 1, t->shape.rank);
    chore_pause_at(output);
    job_axis axes[] = {{before, 0, t->shape.dims[axis] * after}, {size * after, 0, 1}};
    if (before != 1 && size != t->shape.dims[axis])
        return op_return_copy(c, output, t, start * after, axes, 2, shape, st);
    tensor *piece;
    TD_TRY(plan_view(&piece, c->plan, t, start * after, shape, st));
    return op_return(c, output, piece);
}

td_code op_unpack(op_context *c, td_status *st) {
    const tensor *t = arg_tensor(c, "value");
    int axis;
    TD_TRY(axis_resolve(&axis, arg_int(c, "axis", 0), t->shape.rank, st));
    if (t->shape.dims[axis] != (int64_t)c->n_outputs)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected axis %d to have num = %zu entries, got shape %s", axis,
                       c->n_outputs, TD_SHAPE_TEXT(&t->shape));
    td_shape shape = t->shape;
    td_shape_remove(&shape, axis);
    for (size_t i = 0; i < c->n_outputs; i++)
        TD_TRY(cut_piece(c, i, t, axis, (int64_t)i, 1, &shape, st));
    return TD_OK;
}

static td_code get_split_axis(int *out, op_context *c, const tensor *t, unsigned accepted, td_status *st) {
    int64_t axis;
    if (c->n_outputs == 0)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected num_split to be 1 or more, got 0");
    TD_TRY(arg_index(&axis, c, "axis", accepted | INDICES_INT32, st));
    return axis_resolve(out, axis, t->shape.rank, st);
}

td_code op_split(op_context *c, td_status *st) {
    const tensor *t = arg_tensor(c, "value");
    int axis;
    TD_TRY(get_split_axis(&axis, c, t, 0, st));
    if (t->shape.dims[axis] % (int64_t)c->n_outputs != 0)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected axis %d to divide into num_split = %zu pieces, got shape %s",
                       axis, c->n_outputs, TD_SHAPE_TEXT(&t->shape));
    td_shape shape = t->shape;
    const int64_t size = shape.dims[axis] /= (int64_t)c->n_outputs;
    for (size_t i = 0; i < c->n_outputs; i++)
        TD_TRY(cut_piece(c, i, t, axis, (int64_t)i * size, size, &shape, st));
    return TD_OK;
}

/* What the sizes leave of the axis for the one that is -1. */
static td_code find_rest(int64_t *out, indices sizes, int64_t whole, td_status *st) {
    int64_t rest = whole;
    bool open = false;
    for (size_t i = 0; i < sizes.n; i++) {
        const int64_t size = sizes.values[i];
        if (size == -1 && !open && sizes.n > 1)
            open = true;
        else if (size < 0)
            return td_fail(st, TD_INVALID_ARGUMENT,
                           "expected size_splits[%zu] to be 0 or more, or the only -1 among several, got %" PRId64, i,
                           size);
        else if (size > rest)
            return td_fail(st, TD_INVALID_ARGUMENT,
                           "expected size_splits to add up to %" PRId64 ", got more than that by size_splits[%zu]",
                           whole, i);
        else
            rest -= size;
        chore_pause_at(i);
    }
    if (rest > 0 && !open)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected size_splits to add up to %" PRId64 ", got %" PRId64, whole,
                       whole - rest);
    *out = rest;
    return TD_OK;
}

td_code op_split_v(op_context *c, td_status *st) {
    const tensor *t = arg_tensor(c, "value");
    int axis;
    indices sizes;
    int64_t rest, start = 0;
    TD_TRY(get_split_axis(&axis, c, t, INDICES_ANY_RANK, st));
    TD_TRY(arg_indices(&sizes, c, "size_splits", INDICES_VECTOR | INDICES_INT8 | INDICES_32_OR_64, st));
    if (sizes.n != c->n_outputs)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected num_split = %zu size_splits, got %zu", c->n_outputs, sizes.n);
    TD_TRY(find_rest(&rest, sizes, t->shape.dims[axis], st));
    td_shape shape = t->shape;
    for (size_t i = 0; i < sizes.n; i++) {
        shape.dims[axis] = sizes.values[i] == -1 ? rest : sizes.values[i];
        TD_TRY(cut_piece(c, i, t, axis, start, shape.dims[axis], &shape, st));
        start += shape.dims[axis];
    }
    return TD_OK;
}

/* The output is (before, axis, after), and each input fills the next part of every one of its `before` rows. */
static td_code join(op_context *c, const argument *values, const td_shape *shape, int axis, td_status *st) {
    tensor *first = input_tensor(values->inputs), *whole;
    if (values->n_inputs == 1)
        return op_return_as(c, first, shape, st);
    TD_TRY(plan_tensor(&whole, c->plan, first->dtype, shape, st));
    const int64_t before = td_shape_product(shape, 0, axis), row = td_shape_product(shape, axis, shape->rank);
    int64_t start = 0;
    for (size_t i = 0; i < values->n_inputs; i++) {
        const tensor *t = input_tensor(&values->inputs[i]);
        const int64_t part = td_shape_product(&t->shape, axis, t->shape.rank);
        job_axis axes[] = {{before, row, part}, {part, 1, 1}};
        TD_TRY(plan_copy(c->plan, t->dtype, plan_operand(whole, start), plan_operand(t, 0), axes, 2, st));
        start += part;
        chore_pause_at(i);
    }
    return op_return(c, 0, whole);
}

td_code op_pack(op_context *c, td_status *st) {
    const argument *values;
    int axis;
    TD_TRY(arg_tensors(&values, c, "values", 1, true, st));
    td_shape shape = input_tensor(values->inputs)->shape;
    TD_TRY(axis_resolve(&axis, arg_int(c, "axis", 0), shape.rank + 1, st));
    TD_TRY(td_shape_insert(&shape, axis, (int64_t)values->n_inputs, st));
    return join(c, values, &shape, axis, st);
}

td_code op_concat(op_context *c, td_status *st) {
    const argument *values;
    int64_t asked, total = 0;
    int axis;
    TD_TRY(arg_tensors(&values, c, "values", 2, false, st));
    td_shape shape = input_tensor(values->inputs)->shape;
    TD_TRY(arg_index(&asked, c, "axis", INDICES_VECTOR | INDICES_32_OR_64, st));
    TD_TRY(axis_resolve(&axis, asked, shape.rank, st));
    shape.dims[axis] = TD_UNKNOWN_SIZE;
    for (size_t i = 0; i < values->n_inputs; i++) {
        const tensor *t = input_tensor(&values->inputs[i]);
        if (!td_shape_compatible(&t->shape, &shape))
            return td_fail(st, TD_INVALID_ARGUMENT, "expected values[%zu] to have shape %s like values[0], got %s", i,
                           TD_SHAPE_TEXT(&shape), TD_SHAPE_TEXT(&t->shape));
        if (__builtin_add_overflow(total, t->shape.dims[axis], &total))
            return td_fail(st, TD_INVALID_ARGUMENT, "the joined size of axis %d overflows 64 bits", axis);
        chore_pause_at(i);
    }
    shape.dims[axis] = total;
    return join(c, values, &shape, axis, st);
}
