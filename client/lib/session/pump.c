#include "client/lib/session/pump.h"

#include "client/lib/base/deadline.h"

#include <inttypes.h>
#include <unistd.h>

enum { MAX_UNPACKED_REPLY_BYTES = 128 << 20 }; /* A frame full of tiny outputs unpacks to many times its size. */

static bool is_connected(const td_client *c) { return td_transport_is_connected(&c->transport); }

static void lose(td_client *c, td_code code, const char *cause) {
    td_status st;
    td_status_set(&st, code, "%s", cause);
    td_session_lose(c, &st);
}

/* ---- Receiving ---- */

static td_code dispatch(td_client *c, const Tensord__Reply *reply, int *fd, td_status *st) {
    if (reply->id == 0 && reply->code == TD_OK && reply->n_descriptors) {
        td_transport_join_ring(&c->transport, *fd);
        return TD_OK;
    }
    if (reply->id == 0) {
        c->session.farewell = reply->code == TD_OK ? TD_UNKNOWN : (td_code)reply->code;
        return td_fail(st, c->session.farewell, "%s", reply->message);
    }
    td_client_outbox(c)->is_urgent |= !TAILQ_EMPTY(&c->requests.held);
    if (reply->id == TD_GREETING_ID && c->session.n_awaited > 0)
        return td_session_take_reply(c, reply, st);
    td_request *r = td_requests_find(&c->requests, reply->id);
    if (!r || r->is_held)
        return td_fail(st, TD_INTERNAL, "got a reply to request %" PRIu64 ", which awaits none", reply->id);
    return td_request_take_reply(r, reply, fd, st);
}

static td_code dispatch_replies(td_client *c, td_status *st) {
    td_code code = TD_OK;
    while (code == TD_OK && td_transport_has_reply(&c->transport)) {
        alignas(max_align_t) char storage[2048];
        td_arena arena;
        td_arena_init(&arena, storage, sizeof storage, MAX_UNPACKED_REPLY_BYTES);
        Tensord__Reply *reply;
        int fd;
        code = td_transport_take_reply(&reply, &fd, &c->transport, &arena, st);
        if (code == TD_OK)
            code = dispatch(c, reply, &fd, st);
        if (fd >= 0)
            close(fd);
        td_arena_deinit(&arena);
    }
    return code;
}

/* Returns whether there may be more to read. */
static bool receive_once(td_client *c) {
    td_status st;
    bool got_bytes;
    if (td_transport_receive(&got_bytes, &c->transport, &st) != TD_OK || dispatch_replies(c, &st) != TD_OK) {
        td_session_lose(c, &st);
        return false;
    }
    if (got_bytes)
        td_client_notify(c);
    return got_bytes;
}

void td_pump_receive(td_client *c) {
    while (receive_once(c)) {
    }
}

/* ---- Sending ---- */

static bool is_drained(const void *client) {
    return td_stream_length(&((const td_client *)client)->transport.outbox.frames) == 0;
}

/* Returns whether nothing is left to send on this connection. */
static bool send_once(td_client *c) {
    td_outbox_flush_releases(td_client_outbox(c));
    if (td_client_outbox(c)->is_starved) {
        lose(c, TD_RESOURCE_EXHAUSTED, "out of memory for a message");
        return true;
    }
    const int error = td_transport_send(&c->transport);
    if (!error)
        return is_drained(c);
    const uint64_t n_connections = c->session.n_connections;
    /* The daemon's last replies may say why the connection is broken. */
    td_pump_receive(c);
    if (c->session.n_connections == n_connections)
        lose(c, TD_UNAVAILABLE, strerror(error));
    return true;
}

/* Those that watch the transport must now watch for room too, or a thread may be waiting for these bytes to go. */
static void notify_of_sending(td_client *c) {
    if (c->waiters.spinner)
        td_transport_interrupt_spin(&c->transport);
    if (c->waiters.poller)
        td_transport_interrupt_poll(&c->transport);
    td_client_notify(c);
}

void td_pump_send(td_client *c) {
    td_status st;
    if (td_transport_wake(&c->transport, &st) != TD_OK) {
        c->session.farewell = st.code;
        td_session_lose(c, &st);
    }
    td_outbox *outbox = td_client_outbox(c);
    const bool was_refused = outbox->refused_bytes > 0;
    const uint64_t sent_before = outbox->sent_bytes;
    for (bool more = true; more && is_connected(c);) {
        const uint64_t n_connections = c->session.n_connections;
        if (!TAILQ_EMPTY(&c->requests.held))
            td_resend_advance(c);
        /* The daemon stops reading from a client that does not read. */
        more = (!send_once(c) && receive_once(c)) || c->session.n_connections != n_connections;
    }
    outbox->refused_bytes = td_stream_length(&outbox->frames);
    outbox->is_urgent = false;
    if (was_refused ? outbox->sent_bytes != sent_before : outbox->refused_bytes > 0)
        notify_of_sending(c);
}

/* ---- Waiting ---- */

static void spin(td_client *c, const td_waiter *self, int64_t deadline) {
    c->waiters.spinner = self;
    const bool has_news = td_transport_spin(&c->transport, &c->lock, deadline);
    c->waiters.spinner = NULL;
    if (has_news)
        receive_once(c);
}

static void poll_transport(td_client *c, const td_waiter *self, int64_t deadline) {
    bool is_readable;
    c->waiters.poller = self;
    const int error = td_transport_poll(&is_readable, &c->transport, &c->lock, deadline);
    c->waiters.poller = NULL;
    if (is_readable)
        receive_once(c);
    if (error && is_connected(c))
        lose(c, TD_INTERNAL, strerror(error));
}

/* Among several threads, only one that has just sent something spins. An idle one would take the place from it. */
static void wait_once(td_client *c, td_waiter *self, bool has_sent, int64_t deadline) {
    const td_waiters *w = &c->waiters;
    if (c->transport.has_traffic && !w->spinner && (has_sent || (!w->poller && TAILQ_EMPTY(&w->sleepers))))
        spin(c, self, deadline);
    else if (!w->poller)
        poll_transport(c, self, deadline);
    else
        td_waiters_sleep(&c->waiters, self, &c->lock, deadline);
}

/* What has arrived is read first, since the program may have been away for long. */
static void expire_held_requests(td_client *c) {
    if (td_resend_deadline(c) == TD_NEVER || td_now() < td_resend_deadline(c))
        return;
    td_pump_receive(c);
    td_resend_expire(c);
}

bool td_pump_wait(td_client *c, td_condition *is_done, const void *subject, int64_t deadline) {
    td_waiter self = {.is_done = is_done, .subject = subject};
    while (!is_done(subject)) {
        const uint64_t sent_before = td_client_outbox(c)->sent_bytes;
        td_pump_send(c);
        if (is_done(subject) || !is_connected(c))
            break;
        wait_once(c, &self, td_client_outbox(c)->sent_bytes != sent_before,
                  td_earlier(deadline, td_resend_deadline(c)));
        expire_held_requests(c);
        if (deadline != TD_NEVER && !is_done(subject) && td_now() >= deadline)
            break;
    }
    td_waiters_hand_over(&c->waiters);
    return is_done(subject);
}

static bool is_unwatched(const void *waiters) { return !td_waiters_use_transport(waiters); }

void td_pump_wait_for_others(td_client *c) {
    td_waiter self = {.is_done = is_unwatched, .subject = &c->waiters};
    while (!is_unwatched(&c->waiters))
        td_waiters_sleep(&c->waiters, &self, &c->lock, TD_NEVER);
    td_waiters_hand_over(&c->waiters);
}

bool td_pump_wait_locked(td_client *c, td_condition *is_done, const void *subject, int64_t deadline) {
    for (td_pump_send(c); !is_done(subject) && is_connected(c) && td_now() < deadline; td_pump_send(c)) {
        td_transport_poll_locked(&c->transport, deadline);
        receive_once(c);
    }
    return is_done(subject);
}

void td_pump_send_releases(td_client *c) {
    const td_outbox *outbox = td_client_outbox(c);
    if (!outbox->is_urgent)
        return;
    /* A daemon that is stopped costs one wait, not one for each release. */
    const bool was_refused = outbox->refused_bytes > 0;
    td_pump_send(c);
    /* A new daemon keeps what survived until it hears which handles are left. */
    if (c->session.is_restarting && td_session_reconnect(c, NULL) == TD_OK)
        td_pump_send(c);
    if (was_refused || outbox->refused_bytes == 0 || c->requests.n_pending > c->requests.n_abandoned)
        return;
    c->refs++; /* The caller has just given up its own reference. */
    td_pump_wait(c, is_drained, c, td_deadline(TD_GRACE_MS, 0));
    c->refs--;
}

td_code td_pump_poll(td_client *c, td_status *st) {
    const bool was_down = !is_connected(c);
    td_pump_receive(c);
    expire_held_requests(c);
    td_pump_send(c);
    /* A daemon that has just refused this client is not asked again at once, which would keep a loop spinning. */
    if (was_down || c->session.is_restarting) {
        TD_TRY(td_session_reconnect(c, st));
        td_pump_send(c);
    }
    return is_connected(c) ? TD_OK : td_failure_report(c->session.outage, st);
}
