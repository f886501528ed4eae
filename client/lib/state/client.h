/* A client's state.
 *
 * One lock guards the client and all that belongs to it: requests, handles, mappings and their views. Only api/ takes
 * the lock, and the layers below expect it held unless they say otherwise. Only a fork holds it while blocking. */
#ifndef TD_CLIENT_H
#define TD_CLIENT_H

#include "client/lib/base/child.h"
#include "client/lib/base/failure.h"
#include "client/lib/bindings.h"
#include "client/lib/state/waiters.h"
#include "proto/free_list.h"

#include <sys/queue.h>

TAILQ_HEAD(td_request_list, td_request);

/* What outlasts a connection. session/session.c keeps it. */
typedef struct {
    uint64_t number;        /* From the first Welcome, for every Resume. 0 until then. */
    uint64_t n_connections; /* How many have ended. */
    size_t n_awaited;       /* Replies to Hello and Resume that have yet to come. */
    bool is_welcomed;       /* The first of those replies has come. */
    bool prefers_host;      /* The last Welcome said that new tensors go to the host. */
    bool is_restarting;     /* The last connection ended as in a restart, and nothing has needed another yet. */
    unsigned n_attempts;    /* Connections in a row that ended before they were ready. */
    td_code farewell;       /* The code with which the daemon is ending this connection, if it is. */
    td_failure *outage;     /* Why the last connection ended, until another is ready. */
} td_session;

/* The requests that have been submitted and have no final outcome. state/request.c keeps them. */
typedef struct {
    uint64_t last_id;
    td_request **buckets; /* The pending ones by id. Ids are consecutive, so their low bits make a perfect hash. */
    size_t n_buckets, n_pending;
    size_t n_abandoned, n_flushed_on_close; /* The pending ones that have these flags. */
    struct td_request_list issued;          /* Queued on this connection, in the order of sending. */
    struct td_request_list held;            /* The resend queue: see session/resend.h. */
    int64_t held_deadline;                  /* No held request expires sooner. */
    size_t n_completions;                   /* Past TD_MAX_COMPLETIONS, the rest are not listed. */
    uintptr_t completions[TD_MAX_COMPLETIONS];
} td_requests;

/* What forks have done to this client. api/fork.c keeps it. */
typedef struct {
    uint64_t n;
    uint64_t last_inherited_handle; /* Handles up to this one were made before this process was forked. */
    uint64_t last_lost_handle;      /* Handles up to this one did not survive a fork, */
    td_failure *loss;               /* for this reason. */
    td_failure *child_loss;         /* During a fork: why the child has no connection, */
    int child_fd;                   /* or else that connection, */
    uint64_t child_session;         /* and its number. */
    LIST_ENTRY(td_client) link;
} td_forks;

/* A batch often has several large tensors. */
enum { TD_MAX_PREFETCHES = 4 };

/* A size of draft that was sent lately. session/prefetch.c keeps these. */
typedef struct {
    size_t size_bytes;
    td_request *request; /* For the next draft of that size, or NULL. */
    unsigned n_to_skip;  /* Drafts to send before asking again, after a refusal. */
} td_prefetch;

enum { TD_N_MAPPING_BUCKETS = 256 };

/* A tensor that the user has read. */
typedef struct {
    const char *op; /* The one that made the tensor, or NULL. */
    size_t size_bytes;
} td_read;

struct td_client {
    pthread_mutex_t lock;
    td_waiters waiters;
    size_t refs;       /* The user's, and one for each request, handle, draft and operation. */
    td_failure *ended; /* NULL until the user disconnects. */

    bool is_established; /* A daemon has welcomed this client once, and the next four are constant. */
    char *label;
    size_t inline_bytes;
    int64_t answer_ms;
    char address[TD_ADDRESS_BYTES];
    td_child daemon;

    td_session session;
    td_forks forks;
    uint64_t last_handle; /* Numbers are never reused. */
    LIST_HEAD(, td_handle) handles;
    TAILQ_HEAD(td_mappings, td_mapping) mappings;                  /* The most recently used comes first. */
    LIST_HEAD(, td_mapping) mapping_buckets[TD_N_MAPPING_BUCKETS]; /* By segment. */
    td_prefetch prefetches[TD_MAX_PREFETCHES];
    size_t n_prefetch_sizes; /* How many sizes have taken turns in `prefetches`. */
    td_read last_read;       /* state/request.c keeps this. */
    td_free_list free_requests, free_arguments, free_handles, free_descriptions, free_operations;
    td_transport transport;
    td_requests requests;
};

static inline td_outbox *td_client_outbox(td_client *c) { return &c->transport.outbox; }

/* Wakes the threads whose wait is over. This comes after the change that may have ended it. */
static inline void td_client_notify(td_client *c) { td_waiters_wake(&c->waiters, &c->transport, false); }
/* Makes every waiting thread look again, since the connection has changed. */
static inline void td_client_notify_all(td_client *c) { td_waiters_wake(&c->waiters, &c->transport, true); }

#endif
