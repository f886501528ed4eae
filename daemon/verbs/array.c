/* Making, opening, measuring and closing TensorArrays. */
#include "daemon/verbs/array.h"

#include "daemon/ops/sum.h"

#include <inttypes.h>

static td_code check_index(array *a, int64_t index, bool may_grow, td_status *st) {
    if (index < 0)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected an index of 0 or more, got %" PRId64, index);
    if (index < a->first)
        return a->options.keep_last
                   ? td_fail(st, TD_OUT_OF_RANGE,
                             "expected a live slot, from %" PRId64 " up, got %" PRId64
                             ", which has been dropped (keep_last = %" PRId64 ")",
                             a->first, index, a->options.keep_last)
                   : td_fail(st, TD_INVALID_ARGUMENT, "slot %" PRId64 " has already been read and cleared", index);
    if (index >= a->size && !may_grow)
        return td_fail(st, TD_INVALID_ARGUMENT,
                       "expected an index below the TensorArray's size, %" PRId64 ", got %" PRId64, a->size, index);
    if (index - a->first >= a->capacity)
        TD_TRY(op_expect_items((size_t)a->capacity));
    return array_reserve(a, index, st);
}

td_code array_check_indices(array *a, indices at, bool may_grow, td_status *st) {
    TD_TRY(op_expect_items(at.n));
    for (size_t i = 0; i < at.n; i++, chore_pause())
        if (at.values[i] < a->first || at.values[i] >= a->size)
            TD_TRY(check_index(a, at.values[i], may_grow, st));
    return TD_OK;
}

static void keep(object *o, void *context) { plan_hold(context, o); }

td_code array_ask_for_change(call *c, change what, td_status *st) {
    array *a = call_array(c);
    c->change = what;
    c->change.target = &a->object;
    c->change.takes_turns = chore_is_running();
    /* Until the whole change is in the journal, a later daemon would want what the slots had. */
    const bool may_free = what.kind == CHANGE_WRITE || a->options.clear_after_reads || a->n_wide_sums;
    for (size_t i = 0; i < what.n_indices && c->change.takes_turns && a->object.saved && may_free; i++, chore_pause())
        array_visit_slot(a, array_slot_at(a, what.indices[i]), keep, &c->plan);
    return c->plan.lacks_memory ? td_fail_memory(st, "an op's plan") : TD_OK;
}

td_code array_index_range(indices *out, call *c, int64_t first, size_t n, td_status *st) {
    TD_TRY(op_expect_items(n));
    int64_t *values = TRY_ALLOC(&c->plan, n, int64_t, st);
    for (size_t i = 0; i < n; i++, chore_pause())
        values[i] = first + (int64_t)i;
    *out = (indices){.values = values, .n = n};
    return TD_OK;
}

static td_code get_common_options(array_options *out, const call *c, int64_t size, td_status *st) {
    if (size < 0)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected size to be 0 or more, got %" PRId64, size);
    *out = (array_options){.dtype = (td_dtype)arg_int(&c->op, "dtype", 0),
                           .size = size,
                           .dynamic_size = arg_int(&c->op, "dynamic_size", false),
                           .identical_element_shapes = arg_int(&c->op, "identical_element_shapes", false),
                           .element_shape = arg_shape(&c->op, "element_shape")};
    return TD_OK;
}

td_code verb_array_new(call *c, td_status *st) {
    int64_t size;
    array_options options;
    array *a;
    TD_TRY(arg_index(&size, &c->op, "size", INDICES_INT32, st));
    TD_TRY(get_common_options(&options, c, size, st));
    options.clear_after_reads = (uint32_t)arg_int(&c->op, "clear_after_read", true);
    TD_TRY(array_new(&a, &options, st));
    return call_return_new(c, &a->object, st);
}

static td_code check_same_options(const call *c, const array *a, const array_options *asked, td_status *st) {
    const array_options *has = &a->options;
    TD_TRY(named_check_text(c, "dtype", td_dtype_name(has->dtype), td_dtype_name(asked->dtype), st));
    TD_TRY(named_check_number(c, "size", has->size, asked->size, st));
    TD_TRY(named_check_flag(c, "dynamic_size", has->dynamic_size, asked->dynamic_size, st));
    TD_TRY(named_check_number(c, "writers", has->writers, asked->writers, st));
    TD_TRY(named_check_flag(c, "aggregate", has->aggregate, asked->aggregate, st));
    TD_TRY(named_check_number(c, "clear_after_reads", has->clear_after_reads, asked->clear_after_reads, st));
    TD_TRY(named_check_number(c, "keep_last", has->keep_last, asked->keep_last, st));
    TD_TRY(named_check_flag(c, "ephemeral", a->object.ephemeral, arg_int(&c->op, "ephemeral", false), st));
    TD_TRY(named_check_flag(c, "identical_element_shapes", has->identical_element_shapes,
                            asked->identical_element_shapes, st));
    return named_check_text(c, "element_shape", TD_SHAPE_TEXT(&has->element_shape),
                            TD_SHAPE_TEXT(&asked->element_shape), st);
}

static td_code get_open_options(array_options *out, const call *c, td_status *st) {
    int64_t clear_after_reads, writers;
    TD_TRY(get_common_options(out, c, arg_int(&c->op, "size", 0), st));
    TD_TRY(arg_int_within(&clear_after_reads, &c->op, "clear_after_reads", 1, INT32_MAX, 0, st));
    TD_TRY(arg_int_within(&writers, &c->op, "writers", 1, ARRAY_MAX_WRITERS, 0, st));
    TD_TRY(arg_int_within(&out->keep_last, &c->op, "keep_last", 1, ARRAY_MAX_SLOTS - 1, 0, st));
    if (out->keep_last && (!out->dynamic_size || out->size > out->keep_last))
        return td_fail(st, TD_INVALID_ARGUMENT,
                       "expected an array with keep_last to grow, from a size of at most that");
    out->clear_after_reads = (uint32_t)clear_after_reads;
    out->writers = (uint32_t)writers;
    out->aggregate = writers || arg_int(&c->op, "aggregate", false);
    out->forgets = out->dynamic_size;
    return out->aggregate ? sum_check_dtype(out->dtype, st) : TD_OK;
}

td_code verb_open_array(call *c, td_status *st) {
    array_options options;
    object *existing;
    TD_TRY(get_open_options(&options, c, st));
    TD_TRY(named_find(&existing, c, OBJECT_ARRAY, st));
    /* Even a closed array is opened: a late reader must get an error, not wait on a new array that nobody writes. */
    if (existing) {
        c->op.outputs[0] = existing;
        return check_same_options(c, array_of(existing), &options, st);
    }
    array *a;
    TD_TRY(array_new(&a, &options, st));
    return named_return_new(c, &a->object, st);
}

static td_code return_gradient(call *c, const td_shape *prefix, td_status *st) {
    array *forward = call_array(c);
    const text source = arg_text(&c->op, "source");
    if (forward->is_gradient)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a forward array, got a gradient array");
    TD_TRY(array_check_open(forward, st));
    const array_gradient *existing = array_find_gradient(forward, source);
    if (existing) {
        c->op.outputs[0] = &existing->array->object;
        return TD_OK;
    }
    TD_TRY(op_expect_items(object_count_held(&forward->object)));
    array *gradient;
    TD_TRY(array_new_gradient(&gradient, forward, prefix, st));
    c->change = (change){.kind = CHANGE_ATTACH, .name = source, .value = &gradient->object, .target = &forward->object};
    TD_TRY(call_return_new(c, &gradient->object, st));
    if (chore_is_running() && forward->object.saved && journal_is_on()) /* The commit could not pause for this. */
        object_save(&gradient->object);
    return TD_OK;
}

td_code verb_array_grad(call *c, td_status *st) { return return_gradient(c, &(td_shape){0}, st); }

td_code verb_array_grad_with_shape(call *c, td_status *st) {
    td_shape prefix;
    TD_TRY(arg_sizes(&prefix, &c->op, "shape_to_prepend", INDICES_ANY_RANK | INDICES_INT32, st));
    return return_gradient(c, &prefix, st);
}

td_code verb_array_size(call *c, td_status *st) {
    const array *a = call_array(c);
    TD_TRY(array_check_open(a, st));
    if (a->size > INT32_MAX)
        return td_fail(st, TD_OUT_OF_RANGE, "the size, %" PRId64 ", does not fit in int32; Length gives it", a->size);
    int32_t *size = TRY_ALLOC(&c->plan, 1, int32_t, st);
    *size = (int32_t)a->size;
    tensor *t;
    TD_TRY(plan_constant(&t, &c->plan, TD_INT32, &(td_shape){0}, size, st));
    return op_return(&c->op, 0, t);
}

td_code verb_array_close(call *c, td_status *st) {
    TD_TRY(op_expect_items(object_count_held(&call_array(c)->object)));
    return array_ask_for_change(c, (change){.kind = CHANGE_CLOSE}, st);
}
