/* The way to a daemon: frames out, and replies with their descriptors in. A transport knows nothing of requests,
 * handles or restarts. dial.c makes its connection, transport.c uses it, and only wait.c blocks. */
#ifndef TD_TRANSPORT_H
#define TD_TRANSPORT_H

#include "client/lib/transport/outbox.h"
#include "client/lib/transport/watch.h"
#include "proto/protocol.h"
#include "proto/ring.h"
#include "proto/spin.h"

#include <pthread.h>

enum { TD_ADDRESS_BYTES = sizeof((struct sockaddr_un){0}).sun_path };

typedef struct {
    int fd;          /* -1 between connections. */
    int wake_fd;     /* An eventfd that interrupts td_transport_poll. */
    bool is_dormant; /* The socket is not set up yet. A forked child puts that off until it has something to send. */
    td_rings rings;
    int64_t next_bell_ns; /* From then on, a send rings the bell even for a daemon that seems awake. */

    bool has_traffic; /* Bytes have moved since a spin last failed, so another may pay. */
    bool is_spinning, is_polling;
    atomic_bool spin_is_interrupted;
    td_spin spin;                   /* The spinning thread uses this without the lock, */
    td_ring_memory *watched_memory; /* and unmaps this if its connection has ended meanwhile. */
    td_watch watch;
    td_stream inbox;
    td_stream descriptors; /* Received ahead of their frames, as ints. -1 stands for one that the kernel dropped. */
    td_outbox outbox;
} td_transport;

void td_transport_init(td_transport *t);
static inline bool td_transport_is_connected(const td_transport *t) { return t->fd >= 0; }

/* What one try at connecting found. */
typedef struct {
    char address[TD_ADDRESS_BYTES]; /* After a success: where the daemon is. */
    bool is_absent;                 /* After a failure: nothing listens there, */
    bool is_busy;                   /* or too many others are waiting to be accepted. */
} td_dialling;

/* Connects to the address, or with NULL to the first of the usual places that has a daemon. */
td_code td_transport_dial(td_transport *t, td_dialling *found, const char *address, td_status *st);
/* Takes a connected socket, and leaves it dormant. */
void td_transport_adopt(td_transport *t, int fd);
td_code td_transport_wake(td_transport *t, td_status *st);

/* Moves the connection to the request ring that the daemon has offered, if it can be mapped. */
void td_transport_join_ring(td_transport *t, int fd);

/* Sends as much of the outbox as the connection takes. Returns an errno if the connection is broken. */
int td_transport_send(td_transport *t);
/* Reads once. A failure means that the connection is over. */
td_code td_transport_receive(bool *got_bytes, td_transport *t, td_status *st);
static inline bool td_transport_has_reply(const td_transport *t) { return td_frame_is_ready(&t->inbox); }
/* Unpacks that reply. *fd is the reply's descriptor, or -1. */
td_code td_transport_take_reply(Tensord__Reply **out, int *fd, td_transport *t, td_arena *arena, td_status *st);

/* These two let go of the lock until there is something to receive or room to send, or until the deadline or their
 * interrupt. One thread at a time may be in each. A spin is brief, and td_transport_receive must follow if it returns
 * true. A poll returns an errno. */
bool td_transport_spin(td_transport *t, pthread_mutex_t *lock, int64_t deadline);
int td_transport_poll(bool *is_readable, td_transport *t, pthread_mutex_t *lock, int64_t deadline);
void td_transport_interrupt_spin(td_transport *t);
void td_transport_interrupt_poll(const td_transport *t);
/* A poll for a thread that keeps the lock. Others may be in the two above. */
void td_transport_poll_locked(const td_transport *t, int64_t deadline);
/* Another thread may have taken the bell that a polling thread waits for, so this asks for the next. */
void td_transport_renew_poll(const td_transport *t);
/* Keeps the event loop's descriptor true to the connection, and makes it readable from the deadline on. */
void td_transport_update_watch(td_transport *t, int64_t deadline);

/* Ends the connection, and drops all that was on its way in or out. */
void td_transport_hang_up(td_transport *t);
/* Closes every descriptor without a word to the daemon, so a parent process that shares them is not disturbed. */
void td_transport_close(td_transport *t);

#endif
