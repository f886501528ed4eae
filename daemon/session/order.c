#include "daemon/session/order.h"

typedef struct {
    const handle *handle;
    text name;
    enum { NO_NAME, ONE_NAME, PREFIX } naming;
} subject;

static subject subject_of(const call *c) {
    const input *target = call_target(c);
    subject s = {.handle = target ? target->handle : NULL};
    s.naming = call_has(c, "name") ? ONE_NAME : call_argument(c, "prefix") ? PREFIX : NO_NAME;
    s.name = call_text(c, s.naming == ONE_NAME ? "name" : "prefix");
    return s;
}

static bool covers(const subject *a, const subject *b) {
    return a->naming == PREFIX ? text_starts_with(b->name, a->name) : text_equal(a->name, b->name);
}

static bool overlap(const subject *a, const subject *b) {
    if (a->handle && b->handle)
        return a->handle == b->handle || (a->handle->object && a->handle->object == b->handle->object);
    return a->naming != NO_NAME && b->naming != NO_NAME && (covers(a, b) || covers(b, a));
}

call *order_find_earlier(const call *c) {
    const session *s = c->session;
    if (s->n_holding_up == 0)
        return NULL;
    const subject own = subject_of(c);
    if (!own.handle && own.naming == NO_NAME)
        return NULL;

    const object *target = own.handle ? own.handle->object : NULL;
    if (c->op->flags & OP_READS && target && target->methods->reads_pass_writes)
        return NULL;
    for (list *node = c->parked ? c->parked_link.prev : s->parked.prev; node != &s->parked; node = node->prev) {
        call *earlier = container_of(node, call, parked_link);
        if (!order_holds_up_others(earlier))
            continue;
        const subject other = subject_of(earlier);
        if (overlap(&own, &other))
            return earlier;
    }
    return NULL;
}
