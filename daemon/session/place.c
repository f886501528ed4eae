/* Which device a call runs on. */
#include "daemon/session/call.h"

/* The next hop: from one GPU to another, a tensor goes through the host. */
static td_code plan_hop(call *c, input *in, device *to, td_status *st) {
    const tensor *t = input_tensor(in);
    if (t->dtype == TD_STRING)
        return td_fail(st, TD_INVALID_ARGUMENT, "strings stay on cpu, so they cannot go to %s", to->name);
    device *next = t->device == c->plan.host ? to : c->plan.host;
    /* Such an op has one tensor, so nothing has been planned yet. */
    if (c->op->flags & OP_WAITS_FOR_ROOM)
        TD_TRY(room_await(c, next, t->size_bytes, 0, st));
    tensor *copy;
    TD_TRY(plan_transfer(&copy, &c->plan, t, next, st));
    in->object = &copy->object;
    return CALL_AGAIN;
}

td_code call_bring(call *c, input *in, device *to, td_status *st) {
    return input_tensor(in)->device == to ? TD_OK : plan_hop(c, in, to, st);
}

static bool is_operand(const input *in) { return in->parameter->type != TENSORD__TYPE__TYPE_INDICES; }

static bool must_travel(const input *in, const device *to) {
    return is_operand(in) && in->literal && input_tensor(in)->dtype != TD_STRING && input_tensor(in)->device != to;
}

td_code call_place_literals(call *c, device *to, td_status *st) {
    td_code code = TD_OK;
    for (input *in = c->inputs; in < c->inputs + c->n_inputs && (code == TD_OK || code == CALL_AGAIN); in++)
        if (must_travel(in, to))
            code = plan_hop(c, in, to, st);
    return code;
}

/* NULL if the input can be anywhere. */
static device *device_of(const call *c, const input *in) {
    if (in->object->kind == OBJECT_ARRAY) {
        const array *a = array_of(in->object);
        return a->options.dtype == TD_STRING ? c->plan.host : a->device;
    }
    const tensor *t = input_tensor(in);
    return in->literal && t->dtype != TD_STRING ? NULL : t->device;
}

td_code call_place(call *c, td_status *st) {
    const input *first = NULL;
    device *chosen = c->service->devices.preferred;
    for (const input *in = c->inputs; in < c->inputs + c->n_inputs; in++) {
        device *d = is_operand(in) ? device_of(c, in) : NULL;
        if (d && first && d != chosen)
            return td_fail(st, TD_INVALID_ARGUMENT, "expected inputs on one device, got %s on %s and %s on %s",
                           first->parameter->name.bytes, chosen->name, in->parameter->name.bytes, d->name);
        if (d && !first) {
            first = in;
            chosen = d;
        }
    }
    c->plan.device = chosen;
    return call_place_literals(c, chosen, st);
}
