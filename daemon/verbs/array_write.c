/* Writing to a TensorArray: a slot keeps a reference, or the sum of what it held and what comes. */
#include "daemon/base/bookkeeping.h"
#include "daemon/ops/sum.h"
#include "daemon/verbs/array.h"

#include <inttypes.h>

typedef struct {
    call *call;
    array *array;
    const int64_t *indices;
    array_writes *out;  /* Its values start as what comes. Planning turns them into what the slots will hold. */
    tensor *scratch;    /* Where terms are converted to float32, once some write has needed that. */
    const input *whole; /* The input, if that is written whole, or else NULL. */
} writes;

/* A ticket could give the tensor a new holder while a chore pauses. */
static bool may_be_imported(const tensor *t) { return chore_is_running() && !LIST_EMPTY(&t->object.weak_names); }

/* Nobody can read the slot meanwhile, because of the lock. The journal counts as a holder: a crash in the middle of an
 * add must not spoil the earlier ones. */
static bool can_overwrite(const tensor *held) {
    return held && !held->object.saved && tensor_can_forward(held) && !may_be_imported(held);
}

/* Returns a term that nobody else holds, or NULL. */
static tensor *find_unshared(tensor *const *terms, size_t n, const input *whole) {
    for (size_t i = 0; i < n; i++)
        if (can_overwrite(terms[i]))
            return terms[i];
    return whole && input_can_forward(whole) && !may_be_imported(input_tensor(whole)) ? input_tensor(whole) : NULL;
}

/* Replaces *value by the tensor that is to take its sum with the terms. */
static td_code choose_result(const writes *w, tensor *const *terms, size_t n, tensor **value, td_status *st) {
    tensor *spare = find_unshared(terms, n, w->whole);
    if (!spare)
        return plan_tensor(value, &w->call->plan, (*value)->dtype, &(*value)->shape, st);
    *value = plan_forward(&w->call->plan, spare);
    return TD_OK;
}

/* Replaces *value by the sum of n terms, in which *value stands for the term that is NULL. */
static td_code plan_sum(const writes *w, tensor *const *terms, size_t n, tensor **value, td_status *st) {
    call *c = w->call;
    TD_TRY(sum_check_dtype((*value)->dtype, st));
    job_operand *operands = TRY_ALLOC(&c->plan, n, job_operand, st);
    for (size_t i = 0; i < n; i++)
        operands[i] = plan_operand(terms[i] ? terms[i] : *value, 0);
    TD_TRY(choose_result(w, terms, n, value, st));
    return sum_plan_add(&c->op, *value, operands, n, st);
}

/* As plan_sum, for a slot that also keeps its sum in float32. Until the slot's second term, `earlier` is NULL. */
static td_code plan_wide_sum(writes *w, size_t i, tensor *held, tensor *earlier, td_status *st) {
    plan *p = &w->call->plan;
    const tensor *term = w->out->values[i];
    if (!w->scratch) {
        const int64_t most = ARRAY_WIDENING_BYTES / sizeof(float);
        const int64_t all = td_shape_count(&arg_tensor(&w->call->op, "value")->shape);
        TD_TRY(plan_tensor(&w->scratch, p, TD_FLOAT32, &(td_shape){1, {all < most ? all : most}}, st));
    }
    w->out->wide_sums[i] = earlier;
    if (!can_overwrite(earlier))
        TD_TRY(plan_tensor(&w->out->wide_sums[i], p, TD_FLOAT32, &term->shape, st));
    TD_TRY(choose_result(w, &held, 1, &w->out->values[i], st));
    const sum_widening sum = {earlier ? earlier : held, term, w->scratch, w->out->wide_sums[i], w->out->values[i]};
    return sum_plan_wide_add(&w->call->op, &sum, st);
}

static td_code check_term(const tensor *held, const tensor *value, int64_t index, td_status *st) {
    if (held && !td_shape_equal(&held->shape, &value->shape))
        return td_fail(st, TD_INVALID_ARGUMENT, "expected shape %s to add to slot %" PRId64 ", got %s",
                       TD_SHAPE_TEXT(&held->shape), index, TD_SHAPE_TEXT(&value->shape));
    return TD_OK;
}

/* Parts are kept until the last comes, and then added in one pass, so the sum does not depend on who came first. */
static td_code plan_ranked_write(const writes *w, size_t i, array_slot *slot, td_status *st) {
    const uint32_t writers = w->array->options.writers;
    if (slot->scratch || slot->n_writes == writers || (slot->parts && slot->parts[w->out->rank]))
        return td_fail(st, TD_ALREADY_EXISTS, "rank %" PRIu32 " has already written slot %" PRId64, w->out->rank,
                       w->indices[i]);
    TD_TRY(check_term(array_any_part(w->array, slot), w->out->values[i], w->indices[i], st));
    if (writers == 1)
        return TD_OK;
    if (!slot->parts)
        TD_TRY(bookkeeping_check(writers * sizeof *slot->parts, st));
    if (!slot->parts && !(slot->parts = bookkeeping_calloc(writers, sizeof *slot->parts)))
        return td_fail_memory(st, "a slot's parts");
    return slot->n_writes + 1 == writers ? plan_sum(w, slot->parts, writers, &w->out->values[i], st) : TD_OK;
}

/* A slot's scratch is one more than the position of its last write in this request. */
static td_code plan_write(writes *w, size_t i, td_status *st) {
    const array *a = w->array;
    const int64_t index = w->indices[i];
    const td_shape *shape = &w->out->values[i]->shape;
    if (!td_shape_compatible(shape, &w->out->element_shape))
        return td_fail(st, TD_INVALID_ARGUMENT,
                       "expected the TensorArray's element shape, %s, for slot %" PRId64 ", got %s",
                       TD_SHAPE_TEXT(&w->out->element_shape), index, TD_SHAPE_TEXT(shape));
    if (a->options.identical_element_shapes)
        w->out->element_shape = *shape;

    array_slot *slot = array_slot_at(a, index);
    if (a->options.writers)
        return plan_ranked_write(w, i, slot, st);
    tensor *held = slot->scratch ? w->out->values[slot->scratch - 1] : slot->value;
    if (slot->n_reads)
        return td_fail(st, TD_INVALID_ARGUMENT, "cannot write slot %" PRId64 ": it has already been read", index);
    if (held && !a->options.aggregate)
        return td_fail(st, TD_INVALID_ARGUMENT,
                       "cannot write slot %" PRId64 " twice: the TensorArray does not aggregate", index);
    TD_TRY(check_term(held, w->out->values[i], index, st));
    if (!held || !held->buffer)
        return TD_OK;
    if (w->out->wide_sums)
        return plan_wide_sum(w, i, held, slot->scratch ? w->out->wide_sums[slot->scratch - 1] : slot->wide_sum, st);
    return plan_sum(w, (tensor *[]){held, NULL}, 2, &w->out->values[i], st);
}

static td_code get_rank(uint32_t *out, const call *c, const array *a, td_status *st) {
    int64_t rank;
    if (arg_has(&c->op, "rank") && !a->options.writers)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected no rank, since the TensorArray was made without writers");
    if (!arg_has(&c->op, "rank") && a->options.writers)
        return td_fail(st, TD_INVALID_ARGUMENT,
                       "expected a rank with each write, since the TensorArray has %" PRIu32 " writers",
                       a->options.writers);
    TD_TRY(arg_int_within(&rank, &c->op, "rank", 0, (int64_t)a->options.writers - 1, 0, st));
    *out = (uint32_t)rank;
    return TD_OK;
}

static td_code plan_writes(call *c, indices at, tensor **values, const input *whole, bool is_split, td_status *st) {
    array *a = call_array(c);
    TD_TRY(array_check_indices(a, at, a->grows, st));
    writes w = {c, a, at.values, TRY_ALLOC(&c->plan, 1, array_writes, st), .whole = whole};
    *w.out = (array_writes){values, .element_shape = a->element_shape, .is_split = is_split};
    TD_TRY(get_rank(&w.out->rank, c, a, st));
    if (array_sums_wide(a)) {
        w.out->wide_sums = TRY_ALLOC(&c->plan, at.n, tensor *, st);
        for (size_t i = 0; i < at.n; i++, chore_pause())
            w.out->wide_sums[i] = NULL;
    }

    td_code code = TD_OK;
    for (size_t i = 0; i < at.n && code == TD_OK; i++, chore_pause()) {
        code = plan_write(&w, i, st);
        array_slot_at(a, at.values[i])->scratch = (uint32_t)i + 1;
    }
    for (size_t i = 0; i < at.n; i++, chore_pause())
        array_slot_at(a, at.values[i])->scratch = 0;
    TD_TRY(code);
    return array_ask_for_change(c, (change){CHANGE_WRITE, .indices = at.values, .n_indices = at.n, .details = w.out},
                                st);
}

static td_code check_target(const call *c, td_status *st) {
    TD_TRY(array_check_dtype(call_array(c), arg_tensor(&c->op, "value")->dtype, st));
    return array_check_open(call_array(c), st);
}

/* A sum needs a new buffer only if every one of its terms has another holder, or to add 16-bit floats in. */
static td_code await_room_for_sum(call *c, const input *value, int64_t index, td_status *st) {
    const array *a = call_array(c);
    const array_slot *slot = array_find_slot(a, index);
    if (!arg_has(&c->op, "timeout_ms") || !a->options.aggregate || !slot || slot->n_reads || slot->n_writes == 0 ||
        (a->options.writers && slot->n_writes + 1 != a->options.writers))
        return TD_OK;
    tensor *const *terms = slot->parts ? slot->parts : &slot->value;
    const size_t n = slot->parts ? a->options.writers : 1;
    const size_t term_bytes = input_tensor(value)->size_bytes;
    const size_t needed_bytes =
        (find_unshared(terms, n, value) ? 0 : term_bytes) + array_widening_bytes(a, slot, term_bytes);
    return needed_bytes ? call_ask_for_room(c, (room_need){c->plan.device, needed_bytes, .adds_to_sum = true}, st)
                        : TD_OK;
}

static td_code write_whole(call *c, indices at, td_status *st) {
    const input *whole = arg_input(&c->op, "value");
    TD_TRY(await_room_for_sum(c, whole, at.values[0], st));
    tensor **value = TRY_ALLOC(&c->plan, 1, tensor *, st);
    *value = input_tensor(whole);
    return plan_writes(c, at, value, whole, false, st);
}

td_code verb_array_write(call *c, td_status *st) {
    indices at;
    TD_TRY(arg_indices(&at, &c->op, "index", INDICES_SCALAR | INDICES_SINGLE | INDICES_INT32, st));
    TD_TRY(check_target(c, st));
    return write_whole(c, at, st);
}

td_code verb_array_append(call *c, td_status *st) {
    const array *a = call_array(c);
    indices at;
    TD_TRY(check_target(c, st));
    if (!a->grows || a->options.writers)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a TensorArray that grows and has no writers, to append to");
    TD_TRY(call_place(c, st));
    TD_TRY(array_index_range(&at, c, a->size, 1, st));
    c->reply.message.number = (uint64_t)a->size;
    return write_whole(c, at, st);
}

/* Cuts the value's first axis into n views: of these lengths, or with NULL into its entries. */
static td_code cut_rows(tensor ***out, call *c, const int64_t *lengths, size_t n, td_status *st) {
    const tensor *t = arg_tensor(&c->op, "value");
    TD_TRY(op_expect_items(n));
    tensor **pieces = TRY_ALLOC(&c->plan, n, tensor *, st);
    td_shape shape = t->shape;
    if (!lengths)
        td_shape_remove(&shape, 0);
    int64_t first = 0;
    for (size_t i = 0; i < n; i++, chore_pause()) {
        if (lengths)
            shape.dims[0] = lengths[i];
        if (i > 0 && pieces[i - 1]->size_bytes == 0 && td_shape_equal(&pieces[i - 1]->shape, &shape))
            pieces[i] = pieces[i - 1]; /* Empty rows cost their client nothing, so there can be very many. */
        else
            TD_TRY(plan_view(&pieces[i], &c->plan, t, first, &shape, st));
        first += td_shape_count(&shape);
    }
    *out = pieces;
    return TD_OK;
}

td_code verb_array_scatter(call *c, td_status *st) {
    const td_shape *shape = &arg_tensor(&c->op, "value")->shape;
    indices at;
    tensor **rows;
    TD_TRY(arg_indices(&at, &c->op, "indices", INDICES_VECTOR | INDICES_INT32, st));
    TD_TRY(check_target(c, st));
    if (shape->rank == 0 || shape->dims[0] != (int64_t)at.n)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected value to have a row for each of %zu indices, got shape %s",
                       at.n, TD_SHAPE_TEXT(shape));
    TD_TRY(cut_rows(&rows, c, NULL, at.n, st));
    return plan_writes(c, at, rows, NULL, false, st);
}

static td_code check_lengths(indices lengths, const td_shape *shape, td_status *st) {
    int64_t total = 0;
    TD_TRY(op_expect_items(lengths.n));
    for (size_t i = 0; i < lengths.n; i++, chore_pause()) {
        if (lengths.values[i] < 0)
            return td_fail(st, TD_INVALID_ARGUMENT, "expected lengths[%zu] to be 0 or more, got %" PRId64, i,
                           lengths.values[i]);
        if (__builtin_add_overflow(total, lengths.values[i], &total))
            return td_fail(st, TD_INVALID_ARGUMENT, "the sum of the lengths overflows 64 bits");
    }
    if (shape->rank == 0 || shape->dims[0] != total)
        return td_fail(st, TD_INVALID_ARGUMENT,
                       "expected value to have %" PRId64 " rows, the sum of the lengths, got shape %s", total,
                       TD_SHAPE_TEXT(shape));
    return TD_OK;
}

td_code verb_array_split(call *c, td_status *st) {
    const array *a = call_array(c);
    indices lengths;
    tensor **pieces;
    TD_TRY(arg_indices(&lengths, &c->op, "lengths", INDICES_VECTOR | INDICES_INT64, st));
    TD_TRY(check_target(c, st));
    TD_TRY(check_lengths(lengths, &arg_tensor(&c->op, "value")->shape, st));
    if ((int64_t)lengths.n < a->size || ((int64_t)lengths.n > a->size && !a->grows))
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a length for each of %" PRId64 " slots, got %zu", a->size,
                       lengths.n);
    indices at;
    TD_TRY(array_index_range(&at, c, 0, lengths.n, st));
    TD_TRY(cut_rows(&pieces, c, lengths.values, lengths.n, st));
    return plan_writes(c, at, pieces, NULL, true, st);
}
