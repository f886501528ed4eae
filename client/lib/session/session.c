#include "client/lib/session/session.h"

#include "client/lib/session/prefetch.h"
#include "proto/shortage.h"
#include "proto/text.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_RESUMED_HANDLES = 1 << 16, /* In one request. */
    /* A daemon that is dying can still be connected to, but something that hangs up every time is not restarting. */
    MAX_ATTEMPTS = 8,
};

/* ---- Greeting ---- */

static ProtobufCBinaryData bytes_of(const char *text) { return (ProtobufCBinaryData){strlen(text), (uint8_t *)text}; }

static Tensord__Argument argument(const char *name, Tensord__Argument__ValueCase kind, int64_t integer) {
    Tensord__Argument a = TENSORD__ARGUMENT__INIT;
    a.name = bytes_of(name);
    a.value_case = kind;
    a.integer = integer;
    return a;
}

static void queue_greeting(td_client *c, const char *op, Tensord__Argument arguments[3], size_t n_arguments) {
    Tensord__Request request = TENSORD__REQUEST__INIT;
    request.id = TD_GREETING_ID;
    request.op = bytes_of(op);
    request.arguments = (Tensord__Argument *[]){&arguments[0], &arguments[1], &arguments[2]};
    request.n_arguments = n_arguments;
    request.takes_ring = c->session.n_awaited == 0;
    td_client_outbox(c)->is_starved |= td_outbox_add(td_client_outbox(c), &request, NULL) != TD_OK;
    c->session.n_awaited++;
}

static void say_hello(td_client *c) {
    Tensord__Argument arguments[] = {argument("protocol", TENSORD__ARGUMENT__VALUE_INTEGER, TD_PROTOCOL_VERSION),
                                     argument("shared_memory", TENSORD__ARGUMENT__VALUE_INTEGER, true),
                                     argument("label", TENSORD__ARGUMENT__VALUE_TEXT, 0)};
    arguments[2].text = bytes_of(c->label ? c->label : "");
    td_client_outbox(c)->is_open = true;
    c->session.n_awaited = 0;
    c->session.is_welcomed = c->session.is_restarting = false;
    queue_greeting(c, "Hello", arguments, c->label ? 3 : 2);
}

static void queue_resume(td_client *c, Tensord__Integers *numbers) {
    Tensord__Argument arguments[] = {argument("session", TENSORD__ARGUMENT__VALUE_INTEGER, (int64_t)c->session.number),
                                     argument("handles", TENSORD__ARGUMENT__VALUE_INTEGERS, 0),
                                     argument("more", TENSORD__ARGUMENT__VALUE_INTEGER, numbers->n_values > 0)};
    arguments[1].integers = numbers;
    queue_greeting(c, "Resume", arguments, 3);
}

static void list_handles(td_client *c) {
    Tensord__Integers numbers = TENSORD__INTEGERS__INIT;
    numbers.values = td_malloc_retrying(MAX_RESUMED_HANDLES * sizeof *numbers.values);
    if (!numbers.values) {
        td_client_outbox(c)->is_starved = true;
        return;
    }
    for (const td_handle *h = LIST_FIRST(&c->handles); h;) {
        for (numbers.n_values = 0; h && numbers.n_values < MAX_RESUMED_HANDLES; h = LIST_NEXT(h, link))
            if (td_handle_is_in_daemon(h))
                numbers.values[numbers.n_values++] = (int64_t)h->number;
        if (numbers.n_values)
            queue_resume(c, &numbers);
    }
    free(numbers.values);
}

/* The last Resume lists nothing, so the daemon ends what is left even if it has refused a list. */
void td_session_greet(td_client *c) {
    say_hello(c);
    if (c->session.number && !c->ended)
        list_handles(c);
    if (c->session.number)
        queue_resume(c, &(Tensord__Integers)TENSORD__INTEGERS__INIT);
    td_client_outbox(c)->is_urgent = true;
}

static td_code take_welcome(td_client *c, const Tensord__Reply *reply, td_status *st) {
    if (reply->code != TD_OK)
        return td_fail(st, (td_code)reply->code, "%s", reply->message);
    if (!reply->welcome || reply->welcome->protocol != TD_PROTOCOL_VERSION)
        return td_fail(st, TD_FAILED_PRECONDITION, "expected protocol %d from the daemon, got %u", TD_PROTOCOL_VERSION,
                       reply->welcome ? reply->welcome->protocol : 0);
    /* Any daemon takes literals of any size, so the first one's advice can stand. */
    if (!c->is_established)
        c->inline_bytes = reply->welcome->inline_bytes;
    c->is_established = true;
    if (!c->session.number)
        c->session.number = reply->welcome->session;
    c->session.prefers_host = strcmp(reply->welcome->device, "cpu") == 0;
    c->session.is_welcomed = true;
    return TD_OK;
}

static void set_outage(td_client *c, td_failure *outage) {
    td_failure_unref(c->session.outage);
    c->session.outage = outage;
}

static bool was_refused(const td_client *c) { return td_failure_report(c->session.outage, NULL) == TD_DATA_LOSS; }

/* A daemon with a lower --max-handles refuses a list, for one. The refusal is the outage until the last Resume has been
 * answered, since a connection that ends before then may leave the handles for another try. */
static td_code take_refusal(td_client *c, const char *cause, td_status *st) {
    td_status why;
    td_status_set(&why, TD_DATA_LOSS, "this handle did not survive a restart of the daemon: %s", cause);
    set_outage(c, td_failure_from(&why));
    return was_refused(c) ? TD_OK : td_fail_memory(st, "an error message");
}

/* The daemon may have taken the other lists, so all the handles are released. */
static void disown_handles(td_client *c) {
    td_handle *h;
    LIST_FOREACH(h, &c->handles, link) {
        if (td_handle_is_in_daemon(h))
            td_outbox_release(td_client_outbox(c), h->number, true);
        if (!h->is_gone && !h->failure)
            h->failure = td_failure_ref(c->session.outage);
        h->is_revoked |= !h->is_gone;
        h->is_gone = true;
    }
}

td_code td_session_take_reply(td_client *c, const Tensord__Reply *reply, td_status *st) {
    if (!c->session.is_welcomed) {
        c->session.farewell = take_welcome(c, reply, st);
        TD_TRY(c->session.farewell);
    } else if (reply->code != TD_OK && c->session.n_awaited > 1) { /* The last Resume has no handle to refuse. */
        TD_TRY(take_refusal(c, reply->message, st));
    }
    if (--c->session.n_awaited == 0) {
        if (was_refused(c))
            disown_handles(c);
        c->session.n_attempts = 0;
        set_outage(c, NULL);
    }
    return TD_OK;
}

/* ---- Losing and reconnecting ---- */

static void drop_connection(td_client *c) {
    td_prefetch_drop(c);
    /* Narrowing the leases first lets the daemon free everything else as soon as it sees the end. */
    td_mappings_end(c);
    td_transport_hang_up(&c->transport);
    c->session.n_connections++;
    c->session.farewell = TD_OK;
    td_client_notify_all(c);
}

/* Flags the handles that no other daemon can have. */
static void recover_handles(td_client *c) {
    td_handle *h;
    LIST_FOREACH(h, &c->handles, link) {
        h->is_revoked |= h->failure != NULL; /* A failed handle keeps its own error. */
        h->is_stale |= td_description_is_mapped(h->description);
        h->is_gone |= h->is_revoked || h->is_stale;
    }
}

static td_code dial(td_client *c, td_status *st) {
    td_status problem, loss;
    c->session.is_restarting = false;
    if (td_transport_dial(&c->transport, &(td_dialling){0}, c->address, &problem) == TD_OK)
        return TD_OK;
    if (td_failure_report(c->session.outage, &loss) == TD_OK)
        return td_fail(st, problem.code, "%s", problem.message);
    return td_fail(st, problem.code, "%s; %s", loss.message, problem.message);
}

/* Only a refusal that the user can do something about keeps its code, and a shortage that stops the greeting. */
static void describe_loss(td_status *out, const td_client *c, const td_status *cause) {
    const bool is_refusal = c->session.farewell == TD_RESOURCE_EXHAUSTED ||
                            c->session.farewell == TD_PERMISSION_DENIED ||
                            c->session.farewell == TD_FAILED_PRECONDITION;
    const bool is_shortage = cause->code == TD_RESOURCE_EXHAUSTED && !td_client_is_ready(c);
    td_status_set(out,
                  is_refusal    ? c->session.farewell
                  : is_shortage ? cause->code
                                : TD_UNAVAILABLE,
                  "%s tensord at %s: %s", c->session.is_welcomed ? "lost the connection to" : "cannot connect to",
                  TD_QUOTED(c->address), cause->message);
}

void td_session_lose(td_client *c, const td_status *cause) {
    td_session *s = &c->session;
    td_interruption i = {.is_orderly = c->session.farewell == TD_UNAVAILABLE};
    describe_loss(&i.why, c, cause);
    set_outage(c, td_failure_from(&i.why));
    const bool was_ready = td_client_is_ready(c);
    s->is_restarting = cause->code == TD_UNAVAILABLE && ++s->n_attempts < MAX_ATTEMPTS;
    drop_connection(c);

    i.resumes = s->is_restarting &&
                (!was_ready || !TAILQ_EMPTY(&c->requests.issued) || !TAILQ_EMPTY(&c->requests.held)) &&
                dial(c, &i.why) == TD_OK;
    td_recover_requests(c, &i);
    recover_handles(c);
    if (i.resumes)
        td_session_greet(c);
    else
        s->n_attempts = 0;
}

td_code td_session_reconnect(td_client *c, td_status *st) {
    TD_TRY(td_failure_report(c->ended, st));
    if (td_transport_is_connected(&c->transport))
        return TD_OK;
    TD_TRY(dial(c, st));
    td_session_greet(c);
    return TD_OK;
}

td_code td_session_submit(td_request *r, size_t n_outputs, td_status *st) {
    td_status problem;
    if (td_request_is_building(r) && td_session_reconnect(r->client, &problem) != TD_OK)
        td_request_spoil(r, &problem);
    TD_TRY(td_request_start(r, n_outputs, td_resend_issue_or_hold, st));
    if (r->arguments->n_moves && !r->is_held)
        td_prefetch_renew(r);
    return TD_OK;
}

void td_session_adopt(td_client *c, int fd, uint64_t number) {
    drop_connection(c);
    set_outage(c, NULL);
    c->session = (td_session){.number = number, .n_connections = c->session.n_connections};
    /* Even an idle child says hello: the daemon learns its pid from these bytes, and a later daemon watches that. */
    if (fd >= 0) {
        td_transport_adopt(&c->transport, fd);
        say_hello(c);
        (void)td_transport_send(&c->transport);
    }
    td_interruption i = {.is_orderly = true};
    td_status_set(&i.why, TD_UNAVAILABLE, "this request belongs to the process that forked this one");
    td_recover_requests(c, &i);
    td_client_outbox(c)->is_urgent = false;
}

/* ---- Ending ---- */

static bool has_given_up_a_request(const td_client *c) {
    const td_request *r = TAILQ_FIRST(&c->requests.issued);
    while (r && !(r->is_abandoned && r->is_cancelled))
        r = TAILQ_NEXT(r, link);
    return r != NULL;
}

/* Whether a daemon may keep handles for this client although its connection ends: it has not resumed them, or it has
 * left a request unanswered, and so may be killed before it sees the end. */
static bool may_leave_handles(const td_client *c) {
    return c->session.number && c->last_handle > 0 && (c->session.outage || has_given_up_a_request(c));
}

/* A new daemon keeps what survived for as long as this process lives, unless it is told. The few bytes that tell it
 * have a connection to themselves, which waits at the socket for whichever daemon comes. */
static void take_leave(td_client *c) {
    if (td_transport_dial(&c->transport, &(td_dialling){0}, c->address, NULL) != TD_OK)
        return;
    td_session_greet(c);
    (void)td_transport_send(&c->transport);
    drop_connection(c);
}

void td_session_end(td_client *c) {
    if (c->ended)
        return;
    const bool must_take_leave = may_leave_handles(c);
    td_interruption i = {0};
    td_status_set(&i.why, TD_UNAVAILABLE, "the client is closed");
    c->ended = td_failure_from(&i.why);
    drop_connection(c);
    td_recover_requests(c, &i);
    if (must_take_leave)
        take_leave(c);
}
