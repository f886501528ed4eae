/* The parent asks the daemon for a second connection that has a copy of its handles, and the child adopts it. Waiting
 * until the child runs would be too late, since the parent may by then have released them or ended. */
#include "client/lib/api/fork.h"

#include "client/lib/session/pump.h"
#include "client/lib/session/session.h"
#include "client/lib/state/handle.h"
#include "client/lib/state/mapping.h"
#include "client/lib/state/request.h"

#include <unistd.h>

static td_code keep_socket(void *client, const Tensord__Reply *reply, int *fd, td_status *st) {
    td_client *c = client;
    if (*fd < 0)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "the parent had run out of file descriptors (see ulimit -n)");
    c->child_fd = *fd;
    c->child_session = reply->number;
    *fd = -1;
    return TD_OK;
}

static td_code ask_for_copy(td_client *c, int64_t deadline, td_status *st) {
    td_request *r = td_request_make(c, "Fork");
    if (!r)
        return td_fail_memory(st, "a request");
    td_request_set_hook(r, keep_socket, c);
    td_code code = td_request_start(r, 0, st);
    /* With the lock kept, the copy has exactly the handles that the child will. */
    if (code == TD_OK && !td_connection_wait_locked(c, td_request_has_ended, r, deadline))
        code = td_fail(st, TD_DEADLINE_EXCEEDED, "the daemon did not answer in time");
    if (code == TD_OK)
        code = td_failure_report(r->failure, st);
    td_request_abandon(r);
    return code;
}

static bool has_handles_to_copy(const td_client *c) {
    const td_handle *h = LIST_FIRST(&c->handles);
    while (h && td_description_is_mapped(h->description))
        h = LIST_NEXT(h, link);
    return h != NULL;
}

void td_fork_prepare(td_client *c, int64_t deadline) {
    c->n_forks++;
    td_prefetch_drop(c);
    /* Views have the first claim on descriptors. */
    td_mappings_before_fork(c);
    td_status st;
    if (c->ended || !has_handles_to_copy(c) || !ask_for_copy(c, deadline, &st))
        return;
    td_status_set(&st, TD_FAILED_PRECONDITION, "this handle did not survive the fork: %s", st.message);
    c->child_loss = td_failure_new(st.code, st.message);
}

void td_fork_finish_in_parent(td_client *c) {
    td_mappings_after_fork_in_parent(c);
    if (c->child_fd >= 0)
        close(c->child_fd);
    c->child_fd = -1;
    td_failure_unref(c->child_loss);
    c->child_loss = NULL;
}

void td_fork_finish_in_child(td_client *c) {
    c->polling = false;
    c->daemon = (td_child){0};
    c->last_inherited_handle = c->last_handle;
    /* The socket goes first: it is the parent's too, and must not be shut down. */
    td_connection_close(c);
    td_mappings_after_fork_in_child(c);
    if (c->child_loss) {
        td_failure_unref(c->loss);
        c->loss = c->child_loss;
        c->last_lost_handle = c->last_handle;
    }
    const int fd = c->child_fd;
    c->child_fd = -1;
    c->child_loss = NULL;
    td_session_adopt(c, fd, fd >= 0 ? c->child_session : 0);
}
