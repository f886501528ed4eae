/* Giving a client back the handles that it had before the daemon restarted. */
#include "daemon/base/store.h"
#include "daemon/ops/call/call.h"
#include "proto/shortage.h"

static object *new_loss(const service *daemon, uint64_t id) {
    td_status why;
    if (id > daemon->epoch >> 2 && id <= daemon->last_session) {
        td_status_set(&why, TD_DATA_LOSS, "the connection to the daemon was lost, and this handle ended with it");
        return failure_new(&why);
    }
    td_status_set(&why, TD_DATA_LOSS, "the daemon has restarted, and what this handle referred to is gone: %s",
                  store_was_lost()  ? "the restart journal was damaged"
                  : journal_is_on() ? "only host tensors that have been named, queued or pickled survive"
                                    : "nothing survives without a service manager's descriptor store");
    return failure_new(&why);
}

static td_code add_handle(session *s, uint64_t number, absentee *earlier, object *loss, td_status *st) {
    if (number == 0 || handle_find(&s->handles, number))
        return TD_OK;
    handle *h, *old = earlier ? handle_find(&earlier->handles, number) : NULL;
    TD_INSIST(handle_new(&h, &s->handles, number, st)); /* A client that is refused gives up all its handles. */
    session_set_handle(s, h, object_ref(old && old->object ? old->object : loss));
    if (old)
        handle_unlist(&earlier->handles, old);
    handle_unref(h);
    return TD_OK;
}

td_code op_resume(call *c, td_status *st) {
    session *s = c->session;
    const size_t most = c->service->config->max_handles;
    indices numbers;
    TD_TRY(call_indices(&numbers, c, "handles", INDICES_VECTOR | INDICES_INT64, st));
    if (table_count(&s->handles) + numbers.n > most)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "a connection may have %zu handles (--max-handles)", most);
    const uint64_t id = (uint64_t)call_int(c, "session", 0);
    absentee *earlier = absentees_find(&c->service->absentees, id);
    const size_t n_stored = earlier ? table_count(&earlier->handles) : 0; /* These only change hands. */
    if (numbers.n > n_stored)
        TD_TRY(handles_check_room(table_count(&s->handles), numbers.n - n_stored, st));
    /* It would get the right to change all that the other has made. */
    if (earlier && s->peer.read_only && earlier->client.uid != s->peer.uid)
        return td_fail(st, TD_PERMISSION_DENIED, "user %u may only read, so it cannot resume a session of user %u",
                       s->peer.uid, earlier->client.uid);
    session_set_lasting(s, id, earlier ? earlier->client.family : s->lasting.family);

    object *loss = new_loss(c->service, id);
    td_code code = TD_OK;
    journal_begin();
    for (size_t i = 0; i < numbers.n && code == TD_OK; i++)
        code = add_handle(s, (uint64_t)numbers.values[i], earlier, loss, st);
    if (earlier && code == TD_OK && !call_int(c, "more", false))
        absentee_end(earlier);
    journal_end();
    object_unref(loss);
    return code;
}
