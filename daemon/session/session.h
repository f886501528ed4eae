/* One connection's handles and requests, and the order that those take effect in (docs/protocol.md). One request is
 * active at a time; those that have stepped aside are parked, and take their turn again when they are woken. */
#ifndef DAEMON_SESSION_SESSION_H
#define DAEMON_SESSION_SESSION_H

#include "daemon/device/host/host.h"
#include "daemon/session/service.h"
#include "proto/frame.h"
#include "proto/tensord.pb-c.h"

typedef struct session session;

typedef struct {
    pid_t pid; /* 0 if the daemon cannot see it. A forked child has its parent's until it first writes. */
    uid_t uid;
    bool read_only;
} session_peer;

/* What a session needs from its connection. */
typedef struct {
    /* Asks for a turn, later. */
    void (*schedule)(session *s);
    /* Takes the descriptor, unless it is -1. */
    void (*send)(session *s, const Tensord__Reply *reply, int descriptor);
    /* Whether the client must read its replies before any request of its goes on. */
    bool (*is_backlogged)(session *s);
    td_code (*check_room_for_descriptor)(session *s, td_status *st);
    /* Makes a connection for the same peer, and gives the client's end of it. */
    td_code (*open_child)(session **out, int *descriptor, session *parent, td_status *st);
} transport_methods;

struct session {
    const transport_methods *transport;
    service *service;
    list service_link;
    session_peer peer;
    uint64_t id;
    saved_client saved_as;
    uint64_t origin; /* The id of the connection that it was forked from, or its own. */
    char title[88];  /* For messages: "process 12 (label)". */
    char label[128]; /* As the client gave it, as far as it fits. */
    uint64_t n_requests;
    uint64_t now_ns; /* When its turn began or a request last ended. Reading the clock takes 5% of a small op. */
    bool greeted, closing;
    bool may_hold_sums; /* It has had an aggregating array, and may still. */
    bool yields;        /* It has just let a queue's other consumers go, who should come before its next get. */
    lessee *lessee;     /* NULL without shared memory. */
    table handles, unacknowledged;

    struct call *active;
    bool active_can_go;
    list parked; /* In order of arrival. */
    list woken;
    struct call *sole_waiter; /* The only one that is parked, while it dozes in a line. */
    table parked_by_id;
    size_t parked_bytes, n_holding_up;
};

void session_init(session *s, service *owner, const transport_methods *transport, session_peer peer);
void session_set_label(session *s, text label);
void session_set_read_only(session *s, bool read_only);
/* Sets what a later daemon will know it by. */
void session_save_as(session *s, uint64_t id, uint64_t origin);
/* Takes the reference. */
void session_set_handle(session *s, handle *h, object *o);
/* The connection has ended. A request whose work has started still runs to its end, in later turns. */
void session_close(session *s);
/* Once it is closed and no longer busy. */
void session_deinit(session *s);

static inline bool session_is_busy(const session *s) { return s->active != NULL; }
td_code session_check_shared_memory(const session *s, td_status *st);
bool session_uses_id(const session *s, uint64_t request_id);
/* Whether the active call has time to wait, and its connection has nothing else to do. So the call cannot be held up
 * once it is woken, and no other request can tell that it was woken late. */
bool may_be_sole_waiter(const struct call *c);

/* Takes the active request further, if it can go. */
void session_continue(session *s);
bool session_can_take(const session *s, const td_stream *frames);
/* Takes up a request that has been woken, or else the stream's next frame. A failure must end the connection. */
td_code session_take(session *s, td_stream *frames, td_status *st);
/* For a client that can no longer be answered: honours the acknowledgements that it has sent, or its giving up of an
 * earlier session's handles, and nothing else. */
void session_take_acknowledgements(session *s, td_stream *frames);

#endif
