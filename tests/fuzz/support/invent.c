#include "tests/fuzz/support/invent.h"

#include "daemon/ops/table.h"
#include "tests/fuzz/support/rig.h"

#include <inttypes.h>

#define TYPE(name) PARAMETER_##name

typedef struct {
    const Tensord__Request *const *earlier;
    size_t n_earlier;
    Tensord__Request *request;
    const Tensord__Literal *model; /* Operands mostly agree in dtype and shape. */
    size_t n_listed;               /* As do lists in length. */
} invention;

static td_dtype any_dtype(void) {
    static const td_dtype usual[] = {TD_FLOAT32, TD_FLOAT32, TD_INT32, TD_STRING};
    for (td_dtype dtype = one_in(2) ? PICK(usual) : TD_DTYPE_NONE;; dtype = (td_dtype)random_below(32))
        if (td_dtype_name(dtype))
            return dtype;
}

static int64_t any_index(void) {
    return one_in(8) ? (int64_t)message_any_number() : (int64_t)random_below(4) - one_in(6);
}

static Tensord__Integers *any_integers(size_t n) {
    Tensord__Integers *made = message_new(&tensord__integers__descriptor);
    made->values = message_alloc(made->n_values = n, sizeof *made->values);
    for (size_t i = 0; i < n; i++)
        made->values[i] = any_index();
    return made;
}

static Tensord__Literal *any_literal(const Tensord__Literal *model) {
    Tensord__Literal *l = message_new(&tensord__literal__descriptor);
    const bool copies_shape = model && !one_in(4);
    l->dtype = model && td_dtype_name((td_dtype)model->dtype) && !one_in(8) ? model->dtype : any_dtype();
    l->n_shape = copies_shape ? model->n_shape : random_below(4);
    l->shape = message_alloc(l->n_shape, sizeof *l->shape);
    size_t count = 1;
    for (size_t i = 0; i < l->n_shape; i++) {
        l->shape[i] = copies_shape ? model->shape[i] : one_in(12) ? 0 : 1 + (int64_t)random_below(3);
        count = count * (size_t)l->shape[i] % 64;
    }
    const size_t item_bytes = l->dtype == TD_STRING ? sizeof(uint32_t) + 1 : td_dtype_size((td_dtype)l->dtype);
    l->data = (ProtobufCBinaryData){count * item_bytes, message_alloc(count, item_bytes)};
    for (size_t i = 0; i < count; i++)
        l->data.data[i * item_bytes] = (uint8_t)(l->dtype == TD_STRING ? 1 : random_below(3));
    return l;
}

static bool may_be(parameter_type got, parameter_type wanted) {
    const bool is_open = got == TYPE(OBJECT) || got == TYPE(ITEM) || wanted == TYPE(OBJECT) || wanted == TYPE(ITEM);
    if (is_open)
        return got != TYPE(DRAFT) && got != TYPE(VIEW) && wanted != TYPE(DRAFT);
    return (got == TYPE(TENSORS) ? TYPE(TENSOR) : got) ==
           (wanted == TYPE(TENSORS) || wanted == TYPE(INDICES) ? TYPE(TENSOR) : wanted);
}

/* An earlier output that may have this type, or 0. */
static uint64_t any_handle(const invention *v, parameter_type wanted) {
    for (size_t tries = 0; tries < 3 * v->n_earlier; tries++) {
        const Tensord__Request *r = v->earlier[random_below(v->n_earlier)];
        const op *o;
        if (op_find(&o, (text){(const char *)r->op.data, r->op.len}, NULL) == TD_OK && o->n_outputs &&
            may_be(o->outputs[0].type, wanted))
            return r->first_output + random_below(r->n_outputs);
    }
    return 0;
}

static bool add_input(invention *v, const op_parameter *p, bool may_be_literal) {
    const uint64_t number = may_be_literal && one_in(3) ? 0 : any_handle(v, p->type);
    if (number && p->type != TYPE(DRAFT) && one_in(5)) {
        REQUEST_ADD(v->request, p->name.bytes, MOVE)->move = number;
    } else if (number) {
        REQUEST_ADD(v->request, p->name.bytes, HANDLE)->handle = number;
    } else if (may_be_literal) {
        Tensord__Literal *l = REQUEST_ADD(v->request, p->name.bytes, LITERAL)->literal = any_literal(v->model);
        l->draft = one_in(4) ? any_handle(v, TYPE(DRAFT)) : 0;
        l->data.len = l->draft ? 0 : l->data.len;
        v->model = l;
    }
    return number || may_be_literal || p->optional;
}

static bool is_named(const op_parameter *p, const char *part) { return strstr(p->name.bytes, part) != NULL; }

static void add_indices(invention *v, const op_parameter *p) {
    const bool is_scalar = is_named(p, "axis") || is_named(p, "index") || one_in(8);
    if (one_in(12))
        add_input(v, p, true);
    else if (is_scalar && !one_in(8))
        REQUEST_ADD(v->request, p->name.bytes, INTEGER)->integer = any_index();
    else
        REQUEST_ADD(v->request, p->name.bytes, INTEGERS)->integers =
            any_integers(v->model && !one_in(4) ? v->model->n_shape : random_below(4));
}

/* The rig makes tickets and sessions from small multiples of 64. */
static ProtobufCBinaryData any_text(const op_parameter *p) {
    static const char *const words[] = {"a", "a", "b", "ab", ""}, *const places[] = {"cpu", "cpu", "gpu:0"};
    if (!is_named(p, "ticket"))
        return bytes_of(is_named(p, "device") ? PICK(places) : PICK(words));
    char *ticket = message_alloc(64, 1);
    const uint64_t stem = 64 * (2 + random_below(2));
    snprintf(ticket, 64, "%016" PRIx64 "%016" PRIx64 "-%016" PRIx64, stem, stem, stem + (one_in(4) ? 64 : 0));
    return bytes_of(ticket);
}

static int64_t any_integer(const invention *v, const op_parameter *p) {
    static const int64_t timeouts[] = {-1, -1, 0, 100, 2000}, sizes[] = {4, 8, 16, 24, 4096, 10000, 70000, 150000};
    if (p->type == TYPE(BOOL))
        return !one_in(4);
    if (p->type == TYPE(DTYPE))
        return v->model && !one_in(4) ? v->model->dtype : any_dtype();
    if (is_named(p, "session"))
        return 17 + (int64_t)random_below(3);
    return is_named(p, "_ms") ? PICK(timeouts) : is_named(p, "_bytes") ? PICK(sizes) : any_index();
}

/* False if there is no handle to give. */
static bool add_argument(invention *v, const op_parameter *p) {
    switch (p->type) {
    case TYPE(INT):
    case TYPE(BOOL):
    case TYPE(DTYPE):
        REQUEST_ADD(v->request, p->name.bytes, INTEGER)->integer = any_integer(v, p);
        return true;
    case TYPE(SHAPE):
        REQUEST_ADD(v->request, p->name.bytes, INTEGERS)->integers = any_integers(random_below(3));
        return true;
    case TYPE(INDICES):
        add_indices(v, p);
        return true;
    case TYPE(TEXT):
    case TYPE(TEXTS):
        REQUEST_ADD(v->request, p->name.bytes, TEXT)->text = any_text(p);
        return true;
    default:
        return add_input(v, p,
                         p->type == TYPE(TENSOR) || p->type == TYPE(TENSORS) || p->type == TYPE(OBJECT) ||
                             p->type == TYPE(ITEM));
    }
}

static bool add_arguments(invention *v, const op *o) {
    v->request = request_new(o->name.bytes, 0, (uint32_t)o->n_outputs);
    for (const op_parameter *p = o->parameters; p < o->parameters + o->n_parameters; p++) {
        const bool is_list = p->type == TYPE(TENSORS) || p->type == TYPE(TEXTS);
        for (size_t n = p->optional && one_in(2) ? 0 : is_list ? v->n_listed : 1; n > 0; n--)
            if (!add_argument(v, p))
                return false;
        if (o->n_outputs && o->outputs[0].count && strcmp(o->outputs[0].count, p->name.bytes) == 0)
            v->request->n_outputs = (uint32_t)v->request->arguments[v->request->n_arguments - 1]->integer;
    }
    return true;
}

static uint64_t *one_number(size_t *n, uint64_t value) {
    *n = 1;
    return memcpy(message_alloc(1, sizeof value), &value, sizeof value);
}

static void add_riders(const invention *v, Tensord__Request *r) {
    const Tensord__Request *other = v->earlier[random_below(v->n_earlier)];
    if (one_in(8))
        r->release = one_number(&r->n_release, other->first_output);
    if (one_in(8))
        r->acknowledge = one_number(&r->n_acknowledge, other->id);
    if (one_in(8))
        r->cancel = one_number(&r->n_cancel, other->id);
    r->retract = r->n_cancel && one_in(2);
}

Tensord__Request *invent_request(const Tensord__Request *const *earlier, size_t n_earlier) {
    invention v = {earlier, n_earlier, .n_listed = 1 + random_below(3)};
    for (size_t i = 0; i < n_earlier; i++)
        for (size_t k = 0; k < earlier[i]->n_arguments; k++)
            if (earlier[i]->arguments[k]->value_case == TENSORD__ARGUMENT__VALUE_LITERAL)
                v.model = earlier[i]->arguments[k]->literal;
    /* Those that change what clients share have the most states to reach. */
    for (bool made = false; !made;) {
        const op *o = &op_table[random_below(OP_N_ROWS)];
        made = (o->flags & (OP_MUTATES | OP_WAITS | OP_WAITS_FOR_ROOM) || one_in(3)) && add_arguments(&v, o);
    }
    Tensord__Request *r = v.request;
    r->id = r->first_output = 1 + 4 * random_below(31);
    r->fetch_bytes = one_in(4) ? 64 : 0;
    r->view = one_in(6) ? r->first_output + 3 : 0;
    r->will_acknowledge = one_in(2);
    r->independent = one_in(8);
    r->expiry_ms = one_in(30);
    if (n_earlier)
        add_riders(&v, r);
    return r;
}
