/* Giving a forked child a connection with all of its parent's handles. */
#include "daemon/session/call.h"

static td_code copy_handle(session *child, const handle *h, td_status *st) {
    if (h->object && (h->object->kind == OBJECT_DRAFT || h->object->kind == OBJECT_VIEW))
        return TD_OK;
    static const td_status unfinished = {.code = TD_CANCELLED,
                                         .message = "the request was still waiting when the process forked"};
    handle *copy;
    TD_TRY(handle_new(&copy, &child->handles, h->number, st));
    session_set_handle(child, copy, h->object ? object_ref(h->object) : failure_new(&unfinished));
    handle_unref(copy);
    return TD_OK;
}

/* After a failure the descriptor is closed, which ends the child's connection. */
td_code op_fork(call *c, td_status *st) {
    session *parent = c->session, *child;
    TD_TRY(handles_check_room(0, table_count(&parent->handles), st));
    TD_TRY(parent->transport->check_room_for_descriptor(parent, st));
    TD_TRY(parent->transport->open_child(&child, &c->descriptor, parent, st));
    child->origin = parent->origin;
    session_save_as(child, child->id, parent->saved_as.origin);
    c->reply.number = child->id;
    table_for_each(entry, &parent->handles) {
        TD_TRY(copy_handle(child, container_of(entry, handle, entry), st));
    }
    return TD_OK;
}
