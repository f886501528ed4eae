/* From the arguments on the wire to a call's inputs. */
#include "daemon/objects/mapped_range.h"
#include "daemon/session/call.h"

#include <inttypes.h>
#include <stdio.h>

#define FORM(name) (1U << TENSORD__ARGUMENT__VALUE_##name)
enum { REFERENCE = FORM(HANDLE) | FORM(MOVE), VALUE = REFERENCE | FORM(LITERAL) };

static const struct {
    const char *name;
    unsigned forms, kinds;
} types[] = {
    [TENSORD__TYPE__TYPE_TENSOR] = {"a tensor", VALUE, KIND(TENSOR)},
    [TENSORD__TYPE__TYPE_TENSORS] = {"tensors", VALUE, KIND(TENSOR)},
    [TENSORD__TYPE__TYPE_INDICES] = {"integers", VALUE | FORM(INTEGER) | FORM(INTEGERS), KIND(TENSOR)},
    [TENSORD__TYPE__TYPE_ARRAY] = {"a TensorArray", REFERENCE, KIND(ARRAY)},
    [TENSORD__TYPE__TYPE_OBJECT] = {"a tensor, a bundle, a TensorArray or a queue", VALUE,
                                    KIND(TENSOR) | KIND(BUNDLE) | KIND(ARRAY) | KIND(QUEUE)},
    [TENSORD__TYPE__TYPE_ITEM] = {"a tensor or a bundle", VALUE, KIND(TENSOR) | KIND(BUNDLE)},
    [TENSORD__TYPE__TYPE_BUNDLE] = {"a bundle", REFERENCE, KIND(BUNDLE)},
    [TENSORD__TYPE__TYPE_QUEUE] = {"a queue", REFERENCE, KIND(QUEUE)},
    [TENSORD__TYPE__TYPE_TEXTS] = {"texts", FORM(TEXT), 0},
    [TENSORD__TYPE__TYPE_INT] = {"an integer", FORM(INTEGER), 0},
    [TENSORD__TYPE__TYPE_BOOL] = {"a bool", FORM(INTEGER), 0},
    [TENSORD__TYPE__TYPE_DTYPE] = {"a dtype", FORM(INTEGER), 0},
    [TENSORD__TYPE__TYPE_SHAPE] = {"a shape", FORM(INTEGERS), 0},
    [TENSORD__TYPE__TYPE_TEXT] = {"text", FORM(TEXT), 0},
    [TENSORD__TYPE__TYPE_DRAFT] = {"a draft", FORM(HANDLE), KIND(DRAFT)},
};

static const char *const form_names[] = {
    [TENSORD__ARGUMENT__VALUE__NOT_SET] = "nothing",    [TENSORD__ARGUMENT__VALUE_HANDLE] = "a handle",
    [TENSORD__ARGUMENT__VALUE_MOVE] = "a moved handle", [TENSORD__ARGUMENT__VALUE_LITERAL] = "a tensor",
    [TENSORD__ARGUMENT__VALUE_INTEGER] = "an integer",  [TENSORD__ARGUMENT__VALUE_INTEGERS] = "a list of integers",
    [TENSORD__ARGUMENT__VALUE_TEXT] = "text",
};

static td_code fail_type(const op_parameter *p, const char *expected, const char *got, td_status *st) {
    return td_fail(st, TD_INVALID_ARGUMENT, "expected %s to be %s, got %s", p->name.bytes, expected, got);
}

static td_code fail_value(const op_parameter *p, const char *expected, int64_t got, td_status *st) {
    return td_fail(st, TD_INVALID_ARGUMENT, "expected %s to be %s, got %" PRId64, p->name.bytes, expected, got);
}

static bool is_dtype(int64_t number) { return number > 0 && number < INT32_MAX && td_dtype_name((td_dtype)number); }

static td_code check_shape(const op_parameter *p, const Tensord__Integers *dims, td_status *st) {
    td_shape shape;
    size_t count;
    TD_TRY(td_shape_init(&shape, dims->values, dims->n_values, st));
    for (int i = 0; i < shape.rank; i++) {
        if (shape.dims[i] < TD_UNKNOWN_SIZE)
            return fail_value(p, "sizes of 0 or more, or -1 for an unknown one", shape.dims[i], st);
        shape.dims[i] = shape.dims[i] == TD_UNKNOWN_SIZE ? 1 : shape.dims[i];
    }
    return td_shape_bytes(&count, &shape, 1, st);
}

static td_code check_form(const op_parameter *p, const Tensord__Argument *wire, td_status *st) {
    if (!(types[p->type].forms & 1U << wire->value_case))
        return fail_type(p, types[p->type].name, form_names[wire->value_case], st);
    if (p->type == TENSORD__TYPE__TYPE_BOOL && wire->integer != 0 && wire->integer != 1)
        return fail_value(p, "0 or 1", wire->integer, st);
    if (p->type == TENSORD__TYPE__TYPE_DTYPE && !is_dtype(wire->integer))
        return fail_value(p, "the number of a dtype", wire->integer, st);
    return p->type == TENSORD__TYPE__TYPE_SHAPE ? check_shape(p, wire->integers, st) : TD_OK;
}

static td_code fail_unknown(const op *o, text name, td_status *st) {
    char known[256] = "none";
    size_t length = 0;
    for (size_t i = 0; i < o->n_parameters && length < sizeof known; i++)
        length +=
            (size_t)snprintf(known + length, sizeof known - length, "%s%s", i ? ", " : "", o->parameters[i].name.bytes);
    return td_fail(st, TD_INVALID_ARGUMENT, "the op has no parameter '%s'; it has %s", ESCAPED(name), known);
}

static text name_of(const Tensord__Argument *wire) { return (text){(const char *)wire->name.data, wire->name.len}; }
static bool is_list(const op_parameter *p) {
    return p->type == TENSORD__TYPE__TYPE_TENSORS || p->type == TENSORD__TYPE__TYPE_TEXTS;
}
static bool is_input(const Tensord__Argument *wire) { return VALUE & 1U << wire->value_case; }

static td_code match(call *c, const Tensord__Argument *wire, td_status *st) {
    const size_t i = op_find_parameter(c->op, name_of(wire));
    if (i == c->op->n_parameters)
        return fail_unknown(c->op, name_of(wire), st);
    const op_parameter *p = &c->op->parameters[i];
    argument *a = &c->arguments[i];
    TD_TRY(check_form(p, wire, st));
    if (a->wire && !is_list(p))
        return td_fail(st, TD_INVALID_ARGUMENT, "expected one value for %s, got several", p->name.bytes);
    a->wire = a->wire ? a->wire : wire;
    a->n_inputs += is_input(wire);
    return TD_OK;
}

static td_code take_input(call *c, input *in, const Tensord__Argument *wire, td_status *st) {
    uint64_t number = wire->value_case == TENSORD__ARGUMENT__VALUE_MOVE ? wire->move : wire->handle;
    if (wire->value_case == TENSORD__ARGUMENT__VALUE_LITERAL) {
        in->literal = wire->literal;
        number = in->literal->draft;
        if (number == 0)
            return TD_OK;
    }
    handle *h = handle_find(&c->session->handles, number);
    if (!h || h->producer == c)
        return td_fail(st, TD_NOT_FOUND,
                       "expected %s to be a live handle, got %" PRIu64 ": released, moved or never made",
                       in->parameter->name.bytes, number);
    if (h->mover && (h->mover != c || in->literal))
        return td_fail(st, TD_FAILED_PRECONDITION, "%s is handle %" PRIu64 ", which is already moved into a %s",
                       in->parameter->name.bytes, number, h->mover->op->name.bytes);
    h->refs++;
    in->handle = h;
    in->moved = wire->value_case != TENSORD__ARGUMENT__VALUE_HANDLE;
    if (in->moved)
        h->mover = c;
    return TD_OK;
}

td_code arguments_bind(call *c, td_status *st) {
    const Tensord__Request *r = c->request;
    for (size_t i = 0; i < r->n_arguments; i++)
        TD_TRY(match(c, r->arguments[i], st));

    if (!(c->inputs = call_alloc(c, r->n_arguments, input)))
        return td_fail_memory(st, "a request's inputs");
    for (size_t i = 0; i < c->op->n_parameters; i++) {
        const op_parameter *p = &c->op->parameters[i];
        argument *a = &c->arguments[i];
        if (!a->wire && !p->optional && !is_list(p))
            return fail_type(p, types[p->type].name, "nothing", st);
        a->inputs = a->n_inputs ? c->inputs + c->n_inputs : NULL;
        for (; a->n_inputs > 0; a->n_inputs--)
            c->inputs[c->n_inputs++] = (input){.parameter = p};
    }
    for (size_t i = 0; i < r->n_arguments; i++) {
        if (is_input(r->arguments[i])) {
            argument *a = &c->arguments[op_find_parameter(c->op, name_of(r->arguments[i]))];
            TD_TRY(take_input(c, &a->inputs[a->n_inputs++], r->arguments[i], st));
        }
    }
    if (c->op->flags & (OP_WAITS | OP_WAITS_FOR_ROOM) && call_int(c, "timeout_ms", 0) < -1)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected timeout_ms to be 0 or more, or -1 for ever, got %" PRId64,
                       call_int(c, "timeout_ms", 0));
    return TD_OK;
}

/* A draft's tensor becomes the literal, so its bytes are never copied. */
static td_code stage_literal(tensor **out, call *c, const input *in, td_status *st) {
    const Tensord__Literal *literal = in->literal;
    if (!is_dtype(literal->dtype))
        return fail_value(in->parameter, "a literal with the number of a dtype", literal->dtype, st);
    const td_dtype dtype = (td_dtype)literal->dtype;
    td_shape shape;
    TD_TRY(td_shape_init(&shape, literal->shape, literal->n_shape, st));

    tensor *draft = in->handle ? mapped_range_of(in->handle->object)->tensor : NULL;
    if (draft && literal->data.len)
        return fail_type(in->parameter, "a literal with data or a draft", "both", st);
    const void *bytes = draft ? tensor_elements(draft) : literal->data.data;
    const size_t size_bytes = draft ? draft->size_bytes : literal->data.len;
    if (dtype == TD_STRING)
        return strings_plan_literal(out, &c->plan, &shape, bytes, size_bytes, st);

    size_t expected_bytes;
    TD_TRY(td_shape_bytes(&expected_bytes, &shape, td_dtype_size(dtype), st));
    if (size_bytes != expected_bytes)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected %zu bytes for %s, which is %s %s, got %zu", expected_bytes,
                       in->parameter->name.bytes, td_dtype_name(dtype), TD_SHAPE_TEXT(&shape), size_bytes);
    if (!draft)
        return plan_constant(out, &c->plan, dtype, &shape, bytes, st);
    mapped_range_of(in->handle->object)->is_written = true;
    draft->dtype = dtype;
    draft->shape = shape;
    *out = draft;
    return TD_OK;
}

td_code arguments_stage(call *c, td_status *st) {
    for (input *in = c->inputs; in < c->inputs + c->n_inputs; in++) {
        const Tensord__Type type = in->literal ? TENSORD__TYPE__TYPE_DRAFT : in->parameter->type;
        if (in->handle && !(types[type].kinds & 1U << in->handle->object->kind))
            return fail_type(in->parameter, types[type].name, object_kind_name(in->handle->object->kind), st);
        if (in->literal) {
            tensor *t;
            TD_TRY(stage_literal(&t, c, in, st));
            in->object = &t->object;
        } else if (in->handle) {
            in->object = in->handle->object;
        }
    }
    return TD_OK;
}
