/* A client's state and lifetime.
 *
 * One lock guards the client and all that belongs to it: requests, handles, mappings and their views. Only a fork holds
 * it while blocking. The library's internal functions expect it held, unless they say otherwise. */
#ifndef TD_CLIENT_H
#define TD_CLIENT_H

#include "client/lib/base/failure.h"
#include "client/lib/session/prefetch.h"
#include "client/lib/state/completions.h"
#include "client/lib/state/pending.h"
#include "client/lib/tensord.h"
#include "client/lib/transport/watch.h"
#include "proto/frame.h"
#include "proto/protocol.h"
#include "proto/spares.h"
#include "proto/spin.h"

#include <pthread.h>
#include <sys/queue.h>

enum { TD_MAX_RIDING_RELEASES = 256, TD_ADDRESS_BYTES = sizeof((struct sockaddr_un){0}).sun_path };

/* A daemon that this process started. All zeros is none. */
typedef struct {
    pid_t pid;
    char folder[TD_ADDRESS_BYTES];
} td_child;

/* What outlasts a connection. session.c keeps it. */
typedef struct {
    uint64_t number;     /* From the first Welcome, for every Resume. 0 until then. */
    size_t n_awaited;    /* Replies to Hello and Resume that have yet to come. */
    bool prefers_host;   /* The last Welcome said that new tensors go there. */
    bool welcomed;       /* The first of those has come. */
    bool restarting;     /* The last connection ended as in a restart, and nothing has needed another yet. */
    unsigned n_attempts; /* Connections in a row that ended before they were ready. */
    td_failure *outage;  /* Why the last connection ended, until another is ready. */
} td_session;

TAILQ_HEAD(td_requests, td_request);

struct td_client {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t refs; /* The user's, and one for each request, handle and draft. */
    LIST_ENTRY(td_client) link;

    bool established; /* It has been welcomed once, and the next four are constant. */
    char *label;
    size_t inline_bytes;
    int64_t answer_ms;
    char address[TD_ADDRESS_BYTES];
    td_child daemon;

    td_session session;
    td_failure *ended; /* NULL until the user disconnects. */

    td_failure *child_loss; /* During a fork: why the child has no connection, */
    int child_fd;           /* or else that connection, */
    uint64_t child_session; /* and its number. */

    td_watch watch;
    uint64_t n_connections; /* That have ended. */
    td_code farewell;       /* The code with which the daemon is ending this one, if it is. */
    int fd;                 /* -1 between connections, when no request is pending. */
    int wake_fd;            /* An eventfd that interrupts the polling thread. */
    bool dormant; /* It has yet to set up its socket, as a forked child does only when it has something to send. */
    bool polling; /* A thread is in poll(2). Other waiting threads sleep on `changed`. */
    bool urgent;  /* Send before unlocking. */
    bool starved; /* A message that cannot be left out found no memory. */
    td_spin spin; /* The polling thread's, without the lock. */
    td_stream in, out;
    td_stream descriptors;    /* Received ahead of their frames, as ints. -1 stands for one that the kernel dropped. */
    uint64_t sent_bytes;      /* Over all connections. */
    size_t refused_bytes;     /* What the socket left in `out` at the last try. */
    size_t n_frames_in_a_row; /* Queued since anything was received. */
    uint64_t releases[TD_MAX_RIDING_RELEASES];
    size_t n_releases;

    uint64_t last_request, last_handle; /* Numbers are never reused. */
    uint64_t last_lost_handle;          /* Those up to this one did not survive a fork, */
    td_failure *loss;                   /* for this reason. */
    uint64_t n_forks;
    uint64_t last_inherited_handle; /* Those up to this one were made before this process was forked. */
    LIST_HEAD(, td_handle) handles;
    td_spares spare_requests, spare_arguments, spare_handles, spare_descriptions;
    td_pending pending;
    struct td_requests issued; /* Queued on this connection, and pending or provisional. In the order of sending. */
    struct td_requests resend_queue;        /* The other pending requests: see backlog.h. */
    int64_t resend_deadline;                /* None of those expires sooner. */
    size_t n_abandoned, n_flushed_on_close; /* Pending requests that have these flags. */
    td_prefetch prefetches[TD_MAX_PREFETCHES];
    size_t n_prefetch_sizes;                      /* That have taken turns there. */
    TAILQ_HEAD(td_mappings, td_mapping) mappings; /* The most recently used comes first. */
    td_completions completions;
};

/* A client with no socket yet, and one reference. Needs no lock. */
td_code td_client_new(td_client **out, td_status *st);
static inline void td_client_lock(td_client *c) { pthread_mutex_lock(&c->lock); }
/* First sends what is urgent. Afterwards frees the client, if no reference is left. */
void td_client_unlock(td_client *c);

/* Makes fork wait, so that no child inherits a descriptor that is only passing through. Needs no client's lock held. */
void td_forks_suspend(void);
void td_forks_resume(void);

/* Gives a dormant client its descriptors. */
td_code td_client_wake(td_client *c, td_status *st);
/* Gives a client that has no socket one that is connected to its address. Never waits. */
td_code td_client_dial(td_client *c, td_status *st);

/* Ends the daemon, waits for it and removes its folder. Needs no lock. */
void td_child_stop(const td_child *daemon);

#endif
