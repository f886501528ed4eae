/* Reading a TensorArray. Every read counts: it ends the slot's writes, and may clear it. */
#include "daemon/verbs/array.h"

#include <inttypes.h>
#include <stdio.h>

static const td_shape *element_shape_of(const change *read) { return read->details; }

/* An unwritten slot reads as zeros of the element shape. */
static const td_shape *shape_at(const change *read, size_t i) {
    const tensor *value = array_slot_at(array_of(read->target), read->indices[i])->value;
    return value ? &value->shape : element_shape_of(read);
}

/* NULL if the slot is zeros, or empty. */
static tensor *data_at(const change *read, size_t i) {
    tensor *value = array_slot_at(array_of(read->target), read->indices[i])->value;
    return value && value->buffer ? value : NULL;
}

static td_code fail_missing_ranks(const array *a, int64_t index, td_status *st) {
    enum { MOST_NAMED = 32 };
    const array_slot *slot = array_slot_at(a, index);
    char ranks[MOST_NAMED * sizeof ", 4095" + sizeof ", ..."];
    size_t length = 0, n = 0;
    for (uint32_t rank = 0; rank < a->options.writers; rank++)
        if (!(slot->parts && slot->parts[rank]) && n++ < MOST_NAMED)
            length += (size_t)snprintf(ranks + length, sizeof ranks - length, "%s%" PRIu32, length ? ", " : "", rank);
    return td_fail(st, TD_FAILED_PRECONDITION,
                   "slot %" PRId64 " has had %" PRIu64 " of %" PRIu32 " writes; missing rank%s %s%s", index,
                   slot->n_writes, a->options.writers, n == 1 ? "" : "s", ranks, n > MOST_NAMED ? ", ..." : "");
}

/* A slot's scratch is how often this request has read it so far. */
static td_code check_read(const change *read, size_t i, td_status *st) {
    const array_options *options = &array_of(read->target)->options;
    const int64_t index = read->indices[i];
    array_slot *slot = array_slot_at(array_of(read->target), index);
    if (options->clear_after_reads && slot->n_reads + slot->scratch++ >= options->clear_after_reads)
        return td_fail(st, TD_INVALID_ARGUMENT,
                       "cannot read slot %" PRId64 " again: it is cleared after %" PRIu32 " read%s", index,
                       options->clear_after_reads, options->clear_after_reads == 1 ? "" : "s");
    if (slot->n_writes < options->writers)
        return fail_missing_ranks(array_of(read->target), index, st);
    if (!slot->value && !td_shape_is_known(element_shape_of(read)))
        return td_fail(st, TD_INVALID_ARGUMENT,
                       "cannot read slot %" PRId64 ": it is unwritten, and zeros need a known element shape, not %s",
                       index, TD_SHAPE_TEXT(element_shape_of(read)));
    size_t size_bytes = slot->value ? slot->value->size_bytes : 0;
    if (!slot->value)
        TD_TRY(td_shape_bytes(&size_bytes, element_shape_of(read), tensor_element_bytes(options->dtype), st));
    if (options->dtype == TD_STRING && size_bytes && !(slot->value && slot->value->buffer))
        return td_fail(st, TD_INVALID_ARGUMENT,
                       "cannot read slot %" PRId64 ": it is unwritten, and strings have no zero", index);
    return TD_OK;
}

/* Checks the reads, and makes them the call's change. The element shape lasts as long as the call. */
static td_code plan_reads(call *c, indices at, const td_shape *element_shape, td_status *st) {
    array *a = call_array(c);
    TD_TRY(array_check_open(a, st));
    TD_TRY(array_check_indices(a, at, a->is_gradient, st));
    const change read = {CHANGE_READ, .consumer = at.n && a->options.clear_after_reads ? call_consumer(c) : 0,
                         .indices = at.values, .n_indices = at.n, .details = element_shape};
    TD_TRY(array_ask_for_change(c, read, st));
    td_code code = TD_OK;
    for (size_t i = 0; i < at.n && code == TD_OK; i++, chore_pause())
        code = check_read(&c->change, i, st);
    for (size_t i = 0; i < at.n && a->options.clear_after_reads; i++, chore_pause())
        array_slot_at(a, at.values[i])->scratch = 0;
    return code;
}

static td_code check_asked_dtype(const call *c, td_status *st) {
    const array *a = call_array(c);
    return array_check_dtype(a, (td_dtype)arg_int(&c->op, "dtype", a->options.dtype), st);
}

/* The elements that follow each other in a source and in the result. */
typedef struct {
    job_operand src;
    size_t size_bytes;
} stretch;

/* Takes the slots from *i on for as long as they follow each other in memory, as the rows of a scatter do, or are all
 * zeros. Unwritten slots cost their client nothing, so there can be very many. */
static stretch take_stretch(const change *read, size_t *i) {
    const array *a = array_of(read->target);
    stretch s = {plan_operand(data_at(read, *i), 0), 0};
    for (; *i < read->n_indices; ++*i, chore_pause()) {
        const tensor *value = array_slot_at(a, read->indices[*i])->value;
        const job_operand next = plan_operand(value, 0);
        if (next.allocation != s.src.allocation ||
            (next.allocation && next.offset_bytes != s.src.offset_bytes + s.size_bytes))
            break;
        s.size_bytes += value ? value->size_bytes
                              : (size_t)td_shape_count(element_shape_of(read)) * tensor_element_bytes(a->options.dtype);
    }
    return s;
}

/* Returns the slots of the call's change, one after another. */
static td_code return_joined(call *c, const td_shape *shape, td_status *st) {
    const change *read = &c->change;
    tensor *only = read->n_indices == 1 ? data_at(read, 0) : NULL, *joined;
    if (only)
        return op_return_as(&c->op, only, shape, st);
    TD_TRY(plan_tensor(&joined, &c->plan, call_array(c)->options.dtype, shape, st));
    const size_t element_bytes = tensor_element_bytes(joined->dtype);
    job_operand dst = plan_operand(joined, 0);
    for (size_t i = 0; i < read->n_indices && joined->buffer;) {
        const stretch s = take_stretch(read, &i);
        job_axis all = {(int64_t)(s.size_bytes / element_bytes), 1, 1};
        TD_TRY(plan_copy(&c->plan, joined->dtype, dst, s.src, &all, 1, st));
        dst.offset_bytes += s.size_bytes;
    }
    return op_return(&c->op, 0, joined);
}

static td_code await_writes(call *c, int64_t index, td_status *st) {
    array *a = call_array(c);
    int64_t wanted;
    const int64_t most = a->options.writers ? a->options.writers : a->options.aggregate ? INT64_MAX : 1;
    TD_TRY(arg_int_within(&wanted, &c->op, "writes", 0, most, 0, st));
    if (a->options.writers)
        wanted = a->options.writers;
    if (wanted == 0)
        return TD_OK;
    TD_TRY(array_check_open(a, st));
    TD_TRY(array_check_indices(a, (indices){.values = &index, .n = 1}, a->grows, st));
    const array_slot *slot = array_slot_at(a, index);
    if (slot->n_writes >= (uint64_t)wanted)
        return TD_OK;
    if (a->options.writers)
        fail_missing_ranks(a, index, st);
    else
        td_status_set(st, TD_FAILED_PRECONDITION, "slot %" PRId64 " has had %" PRIu64 " of %" PRId64 " writes%s", index,
                      slot->n_writes, wanted, slot->n_reads ? ", and takes no more because it has been read" : "");
    return slot->n_reads ? st->code : call_wait(c, array_slot_waiters(a, index), st);
}

td_code verb_array_read(call *c, td_status *st) {
    indices at;
    TD_TRY(arg_indices(&at, &c->op, "index", INDICES_SCALAR | INDICES_SINGLE | INDICES_INT32, st));
    TD_TRY(check_asked_dtype(c, st));
    TD_TRY(await_writes(c, at.values[0], st));
    TD_TRY(plan_reads(c, at, &call_array(c)->element_shape, st));
    return return_joined(c, shape_at(&c->change, 0), st);
}

/* With no slot to go by, TensorFlow takes the shape from the op's attribute alone. */
static td_code return_no_rows(call *c, const char *attribute, td_status *st) {
    td_shape shape = arg_shape(&c->op, attribute);
    if (!td_shape_is_known(&shape))
        return td_fail(st, TD_UNIMPLEMENTED, "expected a fully known %s, since there is no slot to read, got %s",
                       attribute, TD_SHAPE_TEXT(&shape));
    TD_TRY(td_shape_insert(&shape, 0, 0, st));
    return return_joined(c, &shape, st);
}

static td_code fail_slot_shape(const change *read, size_t i, const td_shape *expected, td_status *st) {
    return td_fail(st, TD_INVALID_ARGUMENT, "expected slot %" PRId64 " to have shape %s, got %s", read->indices[i],
                   TD_SHAPE_TEXT(expected), TD_SHAPE_TEXT(shape_at(read, i)));
}

td_code verb_array_gather(call *c, td_status *st) {
    array *a = call_array(c);
    const td_shape asked = arg_shape(&c->op, "element_shape");
    TD_TRY(check_asked_dtype(c, st));
    if (!td_shape_compatible(&asked, &a->element_shape))
        return td_fail(st, TD_INVALID_ARGUMENT, "expected element_shape to fit the TensorArray's, %s, got %s",
                       TD_SHAPE_TEXT(&a->element_shape), TD_SHAPE_TEXT(&asked));
    td_shape *merged = TRY_ALLOC(&c->plan, 1, td_shape, st);
    *merged = a->element_shape;
    td_shape_merge(merged, &asked);

    indices at;
    TD_TRY(arg_indices(&at, &c->op, "indices", INDICES_VECTOR | INDICES_INT32, st));
    if (at.n == 0) {
        c->change = (change){.kind = CHANGE_READ, .target = &a->object, .details = merged};
        return return_no_rows(c, "element_shape", st);
    }
    TD_TRY(plan_reads(c, at, merged, st));
    const change *read = &c->change;
    td_shape shape = *shape_at(read, 0);
    if (!td_shape_compatible(&shape, &asked))
        return fail_slot_shape(read, 0, &asked, st);
    /* TensorFlow looks no further than an empty first slot. */
    const size_t n_compared = td_shape_count(&shape) ? at.n : 0;
    for (size_t i = 1; i < n_compared; i++, chore_pause())
        if (!td_shape_equal(shape_at(read, i), &shape))
            return fail_slot_shape(read, i, &shape, st);
    TD_TRY(td_shape_insert(&shape, 0, (int64_t)at.n, st));
    return return_joined(c, &shape, st);
}

/* The shape of the change's slots when joined, and the length of each. */
static td_code measure_rows(td_shape *out, int64_t *lengths, const call *c, td_status *st) {
    const change *read = &c->change;
    td_shape shape = arg_shape(&c->op, "element_shape_except0");
    if (shape.rank != TD_UNKNOWN_SIZE)
        TD_TRY(td_shape_insert(&shape, 0, TD_UNKNOWN_SIZE, st));
    int64_t total = 0;
    for (size_t i = 0; i < read->n_indices; i++, chore_pause()) {
        const td_shape *own = shape_at(read, i);
        if (own->rank == 0)
            return td_fail(st, TD_INVALID_ARGUMENT,
                           "expected slot %" PRId64 " to have an axis to join along, got a scalar", read->indices[i]);
        if (!td_shape_compatible(own, &shape))
            return fail_slot_shape(read, i, &shape, st);
        shape = *own;
        shape.dims[0] = TD_UNKNOWN_SIZE;
        lengths[i] = own->dims[0];
        if (__builtin_add_overflow(total, lengths[i], &total))
            return td_fail(st, TD_INVALID_ARGUMENT, "the joined size of the slots overflows 64 bits");
    }
    shape.dims[0] = total;
    *out = shape;
    return TD_OK;
}

td_code verb_array_concat(call *c, td_status *st) {
    const array *a = call_array(c);
    const int64_t end = a->is_gradient && a->split_size >= a->first ? a->split_size : a->size, n = end - a->first;
    indices at;
    TD_TRY(check_asked_dtype(c, st));
    TD_TRY(array_index_range(&at, c, a->first, (size_t)n, st));
    TD_TRY(plan_reads(c, at, &a->element_shape, st));
    int64_t *lengths = TRY_ALLOC(&c->plan, at.n, int64_t, st);
    td_shape shape;
    if (n == 0) {
        TD_TRY(return_no_rows(c, "element_shape_except0", st));
    } else {
        TD_TRY(measure_rows(&shape, lengths, c, st));
        TD_TRY(return_joined(c, &shape, st));
    }
    tensor *t;
    TD_TRY(plan_constant(&t, &c->plan, TD_INT64, &(td_shape){1, {n}}, lengths, st));
    return op_return(&c->op, 1, t);
}
