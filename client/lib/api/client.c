/* Making, closing and freeing clients, and taking them all through a fork. */
#include "client/lib/state/client.h"

#include "client/lib/api/fork.h"
#include "client/lib/base/deadline.h"
#include "client/lib/session/pump.h"
#include "client/lib/session/session.h"

#include <stdlib.h>

/* Every client that has not been freed, since a closed one may still have views. This lock comes before theirs. */
static pthread_mutex_t clients_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, td_client) clients = LIST_HEAD_INITIALIZER(clients);
static bool forks_are_watched;

const char *td_version(void) { return TD_VERSION; }
const char *td_client_address(const td_client *client) { return client->address; }
size_t td_client_inline_bytes(const td_client *client) { return client->inline_bytes; }

void td_forks_suspend(void) { pthread_mutex_lock(&clients_lock); }
void td_forks_resume(void) { pthread_mutex_unlock(&clients_lock); }

static void init_condition(td_client *c) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&c->changed, &attributes);
    pthread_condattr_destroy(&attributes);
}

static void before_fork(void) {
    td_client *c;
    td_forks_suspend();
    const int64_t deadline = td_deadline(TD_FORK_WAIT_MS, 0);
    LIST_FOREACH(c, &clients, link) {
        td_client_lock(c);
        td_fork_prepare(c, deadline);
    }
}

static void after_fork_in_parent(void) {
    td_client *c;
    LIST_FOREACH(c, &clients, link) {
        td_fork_finish_in_parent(c);
        pthread_mutex_unlock(&c->lock);
    }
    td_forks_resume();
}

static void after_fork_in_child(void) {
    td_client *c;
    LIST_FOREACH(c, &clients, link) {
        /* The threads that were waiting do not exist here. */
        init_condition(c);
        td_fork_finish_in_child(c);
        pthread_mutex_unlock(&c->lock);
    }
    td_forks_resume();
}

static void watch_forks(void) {
    forks_are_watched = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0;
}

td_code td_client_new(td_client **out, td_status *st) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    td_client *c = forks_are_watched ? malloc(sizeof *c) : NULL;
    if (!c)
        return td_fail_memory(st, "a client");
    *c = (td_client){.lock = PTHREAD_MUTEX_INITIALIZER, .refs = 1, .fd = -1, .wake_fd = -1, .child_fd = -1};
    init_condition(c);
    td_watch_init(&c->watch);
    TAILQ_INIT(&c->issued);
    TAILQ_INIT(&c->resend_queue);
    TAILQ_INIT(&c->mappings);

    td_forks_suspend();
    LIST_INSERT_HEAD(&clients, c, link);
    td_forks_resume();
    *out = c;
    return TD_OK;
}

void td_client_unlock(td_client *c) {
    if (c->urgent)
        td_connection_send(c);
    if (c->watch.fd >= 0)
        td_connection_update_watch(c);
    const bool unused = c->refs == 0;
    pthread_mutex_unlock(&c->lock);
    if (!unused)
        return;

    td_forks_suspend();
    LIST_REMOVE(c, link);
    td_forks_resume();
    td_failure_unref(c->ended);
    td_failure_unref(c->loss);
    td_failure_unref(c->session.outage);
    td_pending_deinit(&c->pending);
    td_spares_deinit(&c->spare_requests);
    td_spares_deinit(&c->spare_arguments);
    td_spares_deinit(&c->spare_handles);
    td_spares_deinit(&c->spare_descriptions);
    free(c->label);
    pthread_cond_destroy(&c->changed);
    pthread_mutex_destroy(&c->lock);
    free(c);
}

static bool has_nothing_entrusted(const void *client) { return ((const td_client *)client)->n_flushed_on_close == 0; }

/* The daemon drops the requests of a client that has gone, and nobody would learn that these were among them. */
static void await_entrusted(td_client *c) {
    enum { PATIENCE_MS = 5000 };
    for (size_t n_before = SIZE_MAX; c->n_flushed_on_close && c->pending.n_requests < n_before;) {
        n_before = c->pending.n_requests;
        td_connection_wait(c, has_nothing_entrusted, c, td_deadline(PATIENCE_MS, 0));
    }
}

static void disconnect(td_client *c, bool closes) {
    if (!c)
        return;
    td_client_lock(c);
    if (closes)
        await_entrusted(c);
    td_session_end(c);
    while (c->polling)
        pthread_cond_wait(&c->changed, &c->lock);
    td_connection_close(c);
    const td_child daemon = c->daemon;
    c->daemon = (td_child){0};
    c->refs -= closes;
    td_client_unlock(c);
    td_child_stop(&daemon);
}

void td_disconnect(td_client *client) { disconnect(client, false); }
void td_close(td_client *client) { disconnect(client, true); }
