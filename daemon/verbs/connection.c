/* The verbs that begin a connection: Hello, Fork for a forked child, and Resume after the daemon has restarted. */
#include "daemon/base/store.h"
#include "daemon/verbs/verbs.h"
#include "proto/protocol.h"
#include "proto/shortage.h"

#include <inttypes.h>

td_code verb_hello(call *c, td_status *st) {
    session *s = c->session;
    const service *daemon = c->service;
    if (arg_int(&c->op, "protocol", 0) < 1)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected protocol to be 1 or more, got %" PRId64,
                       arg_int(&c->op, "protocol", 0));
    Tensord__Welcome *w = TRY_ALLOC(&c->plan, 1, Tensord__Welcome, st);
    if (arg_int(&c->op, "shared_memory", false))
        TD_TRY(client_memory_new(&s->client_memory, daemon->devices.host, st));
    session_set_read_only(s, s->peer.read_only);
    session_save_as(s, s->id, s->saved_as.origin); /* A forked child has had its parent's pid until now. */
    session_set_label(s, arg_text(&c->op, "label"));
    s->greeted = true;
    s->awaits_ring = c->request->takes_ring;
    log_debug("%s has connected", s->title);

    tensord__welcome__init(w);
    c->reply.message.welcome = w;
    w->protocol = TD_PROTOCOL_VERSION;
    w->epoch = daemon->epoch;
    w->version = TD_VERSION;
    w->inline_bytes = (uint32_t)daemon->config->inline_bytes;
    w->memory_bytes = daemon->devices.host->limit_bytes;
    w->device = daemon->devices.preferred->name;
    w->read_only = s->peer.read_only;
    w->session = s->id;
    return TD_OK;
}

/* ---- Fork ---- */

static td_code copy_handle(session *child, const handle *h, td_status *st) {
    if (h->object && object_is(h->object, KIND(DRAFT) | KIND(VIEW)))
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
td_code verb_fork(call *c, td_status *st) {
    session *parent = c->session, *child;
    TD_TRY(op_expect_items(table_count(&parent->handles)));
    TD_TRY(handles_check_room(0, table_count(&parent->handles), st));
    TD_TRY(parent->transport->check_room_for_descriptor(parent, st));
    TD_TRY(parent->transport->open_child(&child, &c->reply.descriptor, parent, st));
    session_save_as(child, child->id, parent->saved_as.origin);
    c->reply.message.number = child->id;
    td_code code = TD_OK;
    table_for_each_in_turns(handle, h, &parent->handles) {
        code = code == TD_OK ? copy_handle(child, h, st) : code;
    }
    return code;
}

/* ---- Resume ---- */

static object *new_loss(const service *daemon, uint64_t id) {
    td_status why;
    if (id > daemon->epoch >> 2 && id <= daemon->last_session) {
        td_status_set(&why, TD_DATA_LOSS, "the connection to the daemon was lost, and this handle ended with it");
        return failure_new(&why);
    }
    td_status_set(&why, TD_DATA_LOSS, "the daemon has restarted, and what this handle referred to is gone: %s",
                  store_was_lost()  ? "the restart journal was damaged"
                  : journal_is_on() ? "only host tensors that have been named, queued or sent to a process survive"
                                    : "nothing survives without a service manager's descriptor store");
    return failure_new(&why);
}

static td_code add_empty_handle(session *s, uint64_t number, td_status *st) {
    if (number == 0 || handle_find(&s->handles, number))
        return TD_OK;
    handle *h;
    TD_RETRY(handle_new(&h, &s->handles, number, st)); /* A client that is refused gives up all its handles. */
    handle_unref(h);
    return TD_OK;
}

static void fill_handle(session *s, handle *h, detached_session *earlier, object *loss) {
    handle *old = earlier ? handle_find(&earlier->handles, h->number) : NULL;
    session_set_handle(s, h, object_ref(old && old->object ? old->object : loss));
    if (old)
        handle_unlist(&earlier->handles, old);
}

/* Moves all the handles or none, so that a client whose connection a shortage ends can try again. */
static td_code move_handles(session *s, const indices *numbers, detached_session *earlier, object *loss,
                            td_status *st) {
    td_code code = TD_OK;
    for (size_t i = 0; i < numbers->n && code == TD_OK; i++)
        code = add_empty_handle(s, (uint64_t)numbers->values[i], st);
    for (size_t i = 0; i < numbers->n; i++) {
        handle *h = handle_find(&s->handles, (uint64_t)numbers->values[i]);
        if (!h || h->object || h->producer)
            continue;
        if (code == TD_OK)
            fill_handle(s, h, earlier, loss);
        else
            handle_unlist(&s->handles, h);
    }
    return code;
}

td_code verb_resume(call *c, td_status *st) {
    session *s = c->session;
    indices numbers;
    TD_TRY(arg_indices(&numbers, &c->op, "handles", INDICES_VECTOR | INDICES_INT64, st));
    const uint64_t id = (uint64_t)arg_int(&c->op, "session", 0);
    detached_session *earlier = detached_find(&c->service->detached, id);
    if (!session_may_take_over(s, earlier))
        return td_fail(st, TD_PERMISSION_DENIED, "user %u may only read, so it cannot resume a session of user %u",
                       s->peer.uid, earlier->client.uid);
    session_take_over(s, id, earlier);
    TD_TRY(session_check_room_for_handles(s, numbers.n, earlier ? table_count(&earlier->handles) : 0, st));

    object *loss = new_loss(c->service, id);
    journal_begin();
    const td_code code = move_handles(s, &numbers, earlier, loss, st);
    if (earlier && code != TD_OK)
        earlier->successor = 0; /* The shortage may end this connection before its client has heard of the failure. */
    else if (earlier && !arg_int(&c->op, "more", false))
        detached_end(earlier);
    journal_end();
    object_unref(loss);
    return code;
}
