#include "daemon/session/access.h"

static td_code deny(const call *c, td_status *st) {
    return td_fail(st, TD_PERMISSION_DENIED, "user %u may only read (--read-only-users, --read-only-groups)",
                   c->session->peer.uid);
}

/* A read-only connection cannot name what it makes. */
static bool is_own(const call *c, const object *target) {
    return target && target->maker == c->session->saved_as.origin;
}

td_code access_check_op(const call *c, td_status *st) {
    if (!c->session->peer.read_only || !(c->op->flags & OP_MUTATES) || c->op->flags & OP_OPENS)
        return TD_OK;
    const input *target = call_target(c);
    if (target && (is_own(c, target->object) || (target->object->methods->can_peek && c->op->flags & OP_READS)))
        return TD_OK;
    return deny(c, st);
}

td_code access_check_change(call *c, td_status *st) {
    if (!c->session->peer.read_only || !(c->op->flags & OP_MUTATES) || is_own(c, c->change.target))
        return TD_OK;
    if (c->change.kind == CHANGE_READ)
        c->change = (change){.kind = CHANGE_NONE};
    return c->change.kind == CHANGE_NONE ? TD_OK : deny(c, st);
}
