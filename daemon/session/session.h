/* A session is what the daemon keeps for one connection, whatever its transport: who the client is, its handles, its
 * unacknowledged replies, and its requests, which scheduler.h runs. */
#ifndef DAEMON_SESSION_SESSION_H
#define DAEMON_SESSION_SESSION_H

#include "daemon/device/host/host.h"
#include "daemon/session/service.h"
#include "proto/frame.h"
#include "proto/tensord.pb-c.h"

typedef struct session session;
typedef struct call call;

/* Checks the arguments, plans the work, and sets the outputs, the reply and the change. A verb changes nothing that any
 * client can see, and is called again from the top after it has waited. */
typedef td_code verb_fn(call *c, td_status *st);

/* The groups are kept so that a reload can judge open connections. A forked child shares its parent's. */
typedef struct {
    size_t refs, n;
    gid_t ids[];
} peer_groups;

typedef struct {
    pid_t pid; /* 0 if the daemon cannot see the process. A forked child has its parent's until it first writes. */
    uid_t uid;
    bool read_only;
    peer_groups *groups; /* NULL if they are unknown. */
} session_peer;

/* What a session needs from its connection, which daemon/server provides. */
typedef struct {
    /* Asks for a turn, later. */
    void (*schedule)(session *s);
    /* Takes the descriptor, unless it is -1. */
    void (*send)(session *s, const Tensord__Reply *reply, int descriptor);
    /* Whether the client must read its replies before any of its requests goes on. */
    bool (*is_backlogged)(session *s);
    td_code (*check_room_for_descriptor)(session *s, td_status *st);
    /* Makes a connection for the same peer, and gives the client's end of it. */
    td_code (*open_child)(session **out, int *descriptor, session *parent, td_status *st);
} transport_methods;

struct session {
    const transport_methods *transport;
    verb_fn *const *verbs; /* By row of the op table. */
    service *service;
    list service_link;
    session_peer peer;
    uint64_t id;
    saved_client saved_as; /* What a later daemon will know the session by. */
    char title[88];        /* For messages: "process 12 (label)". */
    char label[128];       /* As the client gave it, as far as it fits. */
    uint64_t n_requests;
    uint64_t now_ns; /* When the turn began or a request last ended. Reading the clock takes 5% of a small op. */
    bool greeted, closing, is_letting_go, has_let_go;
    bool awaits_ring;             /* The client can use a request ring, and has not been offered one. */
    bool may_hold_sums;           /* False if the connection surely holds no aggregating array, which saves a scan. */
    client_memory *client_memory; /* NULL unless Hello asked for shared memory. */
    room_client room;
    table handles, unacknowledged;

    call *active;
    bool active_can_go;
    bool is_replying; /* A reply's frames must be consecutive, so until the last, no other request may end. */
    list parked;      /* In order of arrival. */
    list woken;
    list sole_waiters; /* The parked calls that a wait queue wakes alone, or has just woken so. */
    bool is_regular;   /* A wait queue has served the connection. */
    table parked_by_id;
    size_t parked_bytes, n_holding_up;
    size_t previewed_bytes; /* Of the frames that have yet to be taken. */
    td_stream retracted;    /* The ids that those frames retract, in order. */
};

void session_init(session *s, service *owner, const transport_methods *transport, verb_fn *const *verbs,
                  session_peer peer);
void session_set_label(session *s, text label);
void session_set_read_only(session *s, bool read_only);
void session_save_as(session *s, uint64_t id, uint64_t origin);
bool session_may_take_over(const session *s, const detached_session *earlier);
/* Makes the session the successor of an earlier daemon's, which is NULL if nothing is left of it. */
void session_take_over(session *s, uint64_t id, detached_session *earlier);
/* Takes the reference. */
void session_set_handle(session *s, handle *h, object *o);

/* Checks the limits for n more handles, of which n_stored only change hands. */
td_code session_check_room_for_handles(const session *s, size_t n, size_t n_stored, td_status *st);
bool session_uses_id(const session *s, uint64_t request_id);

/* Remembers what a change consumes. This comes just before the change is committed, which then cannot fail. */
td_code session_add_provisional(session *s, uint64_t request_id, const change *consuming, td_status *st);
/* Makes a provisional reply final, or undoes it. Does nothing if the request has none. */
void session_settle(session *s, uint64_t request_id, bool keep);
void session_undo_provisional(session *s);

#endif
