/* Taking every client through a fork. The parent asks the daemon for a second connection that has a copy of its
 * handles, and the child adopts that. Waiting until the child runs would be too late, since the parent may by then have
 * released the handles or ended. Each client's lock is held from the first step to the last. */
#include "client/lib/api/api.h"
#include "client/lib/session/prefetch.h"

#include <unistd.h>

/* How long a fork waits, for all clients together, for daemons to copy their handles. */
enum { WAIT_MS = 5000 };

/* Every client that has not been freed, since a closed one may still have views. This lock comes before theirs. */
static pthread_mutex_t clients_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, td_client) clients = LIST_HEAD_INITIALIZER(clients);
static bool forks_are_watched;

static td_code keep_socket(void *forks, const Tensord__Reply *reply, int *fd, td_status *st) {
    td_forks *f = forks;
    if (*fd < 0)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "the parent had run out of file descriptors (see ulimit -n)");
    f->child_fd = *fd;
    f->child_session = reply->number;
    *fd = -1;
    return TD_OK;
}

static td_code ask_for_copy(td_client *c, int64_t deadline, td_status *st) {
    td_request *r = td_request_make(c, "Fork");
    td_request_set_hook(r, keep_socket, &c->forks);
    td_code code = td_session_submit(r, 0, st);
    /* With the lock kept, the copy has exactly the handles that the child will. */
    if (code == TD_OK && !td_pump_wait_locked(c, td_request_has_ended, r, deadline))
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

static void before_fork(void) {
    td_client *c;
    pthread_mutex_lock(&clients_lock);
    const int64_t deadline = td_deadline(WAIT_MS, 0);
    LIST_FOREACH(c, &clients, forks.link) {
        td_client_lock(c);
        c->forks.n++;
        td_prefetch_drop(c);
        td_mappings_before_fork(c); /* Views have the first claim on descriptors. */
        td_status st;
        if (c->ended || !has_handles_to_copy(c) || ask_for_copy(c, deadline, &st) == TD_OK)
            continue;
        td_status_set(&st, TD_FAILED_PRECONDITION, "this handle did not survive the fork: %s", st.message);
        c->forks.child_loss = td_failure_from(&st);
    }
}

static void after_fork_in_parent(void) {
    td_client *c;
    LIST_FOREACH(c, &clients, forks.link) {
        td_mappings_after_fork_in_parent(c);
        if (c->forks.child_fd >= 0)
            close(c->forks.child_fd);
        td_failure_unref(c->forks.child_loss);
        c->forks.child_fd = -1;
        c->forks.child_loss = NULL;
        pthread_mutex_unlock(&c->lock);
    }
    pthread_mutex_unlock(&clients_lock);
}

static void after_fork_in_child(void) {
    td_client *c;
    LIST_FOREACH(c, &clients, forks.link) {
        td_forks *f = &c->forks;
        td_waiters_init(&c->waiters); /* The threads that were waiting do not exist here. */
        c->daemon = (td_child){0};
        f->last_inherited_handle = c->last_handle;
        /* The socket goes first: it is the parent's too, and must not be shut down. */
        td_transport_close(&c->transport);
        td_mappings_after_fork_in_child(c);
        if (f->child_loss) {
            td_failure_unref(f->loss);
            f->loss = f->child_loss;
            f->last_lost_handle = c->last_handle;
        }
        td_session_adopt(c, f->child_fd, f->child_fd >= 0 ? f->child_session : 0);
        f->child_fd = -1;
        f->child_loss = NULL;
        pthread_mutex_unlock(&c->lock);
    }
    pthread_mutex_unlock(&clients_lock);
}

static void watch_forks(void) {
    forks_are_watched = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0;
}

bool td_forks_add(td_client *c) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    if (!forks_are_watched)
        return false;
    pthread_mutex_lock(&clients_lock);
    LIST_INSERT_HEAD(&clients, c, forks.link);
    pthread_mutex_unlock(&clients_lock);
    return true;
}

void td_forks_remove(td_client *c) {
    pthread_mutex_lock(&clients_lock);
    LIST_REMOVE(c, forks.link);
    pthread_mutex_unlock(&clients_lock);
}
