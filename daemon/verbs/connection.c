/* Giving a client back the handles that it had before the daemon restarted. */
#include "daemon/verbs/connection.h"

#include "daemon/base/store.h"
#include "daemon/session/call.h"
#include "proto/shortage.h"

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

/* A read-only user would get the right to change all that another has made. */
static bool may_take_over(const session *s, const detached_session *earlier) {
    return !earlier || !s->peer.read_only || earlier->client.uid == s->peer.uid;
}

static void take_over(session *s, uint64_t id, detached_session *earlier) {
    session_save_as(s, id, earlier ? earlier->client.origin : s->saved_as.origin);
    if (earlier)
        earlier->successor = s->id;
}

static td_code check_room(const session *s, const detached_session *earlier, size_t n, td_status *st) {
    const size_t most = s->service->config->max_handles, n_held = table_count(&s->handles);
    if (n_held + n > most)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "a connection may have %zu handles (--max-handles)", most);
    const size_t n_stored = earlier ? table_count(&earlier->handles) : 0; /* These only change hands. */
    return n > n_stored ? handles_check_room(n_held, n - n_stored, st) : TD_OK;
}

static td_code add_empty_handle(session *s, uint64_t number, td_status *st) {
    if (number == 0 || handle_find(&s->handles, number))
        return TD_OK;
    handle *h;
    TD_INSIST(handle_new(&h, &s->handles, number, st)); /* A client that is refused gives up all its handles. */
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

td_code op_resume(call *c, td_status *st) {
    session *s = c->session;
    indices numbers;
    TD_TRY(call_indices(&numbers, c, "handles", INDICES_VECTOR | INDICES_INT64, st));
    const uint64_t id = (uint64_t)call_int(c, "session", 0);
    detached_session *earlier = detached_find(&c->service->detached, id);
    if (!may_take_over(s, earlier))
        return td_fail(st, TD_PERMISSION_DENIED, "user %u may only read, so it cannot resume a session of user %u",
                       s->peer.uid, earlier->client.uid);
    take_over(s, id, earlier);
    TD_TRY(check_room(s, earlier, numbers.n, st));

    object *loss = new_loss(c->service, id);
    journal_begin();
    const td_code code = move_handles(s, &numbers, earlier, loss, st);
    if (earlier && code != TD_OK)
        earlier->successor = 0; /* The shortage may end this connection before its client has heard of it. */
    else if (earlier && !call_int(c, "more", false))
        detached_end(earlier);
    journal_end();
    object_unref(loss);
    return code;
}

static bool spells(ProtobufCBinaryData bytes, const char *word) {
    return text_equal((text){(const char *)bytes.data, bytes.len}, text_of(word));
}

/* Returns the session of a last Resume that lists no handles, and 0 for any other request. */
static uint64_t finished_session(const Tensord__Request *r) {
    if (!spells(r->op, "Resume"))
        return 0;
    uint64_t id = 0;
    bool lists_none = false;
    for (size_t i = 0; i < r->n_arguments; i++) {
        const Tensord__Argument *a = r->arguments[i];
        const bool is_integer = a->value_case == TENSORD__ARGUMENT__VALUE_INTEGER;
        if (spells(a->name, "session") && is_integer)
            id = (uint64_t)a->integer;
        else if (spells(a->name, "handles") && a->value_case == TENSORD__ARGUMENT__VALUE_INTEGERS)
            lists_none = a->integers->n_values == 0;
        else if (!spells(a->name, "more") || !is_integer || a->integer)
            return 0;
    }
    return lists_none ? id : 0;
}

void resume_finish_if_asked(session *s, const Tensord__Request *r) {
    const uint64_t id = finished_session(r);
    detached_session *earlier = id ? detached_find(&s->service->detached, id) : NULL;
    if (!earlier)
        return;
    if (may_take_over(s, earlier))
        take_over(s, id, earlier);
    /* A process that has changed its user may still give up what was its own. */
    if (may_take_over(s, earlier) || (s->peer.pid && s->peer.pid == earlier->client.pid))
        detached_end(earlier);
}
