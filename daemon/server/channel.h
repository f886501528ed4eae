/* A channel moves one connection's frames and descriptors. It starts on a Unix socket, and may move its frames to a
 * request ring. It knows nothing of the loop or of what the frames say, and never blocks. */
#ifndef DAEMON_SERVER_CHANNEL_H
#define DAEMON_SERVER_CHANNEL_H

#include "proto/ring.h"
#include "proto/tensord.pb-c.h"

#include <sys/types.h>

typedef struct {
    int fd;            /* -1 once the channel is closed. */
    const char *title; /* Names the client in the log. */
    pid_t *pid_wanted; /* If set, it gets the pid of whoever sends the next bytes. */
    bool is_readable;  /* The owner sets this when the socket is. */
    bool has_hung_up;  /* The socket will bring no more. */
    bool is_broken;    /* The client can no longer be answered. */
    td_rings rings;
    td_stream in, out;

    /* No request starts while a descriptor is unsent, so there is at most one. */
    int descriptor;
    size_t bytes_before_descriptor;
    size_t n_maybe_unread;
} channel;

/* Takes the descriptor, unless it is -1. */
void channel_queue(channel *c, const Tensord__Reply *reply, int descriptor);
td_code channel_check_room_for_descriptor(channel *c, td_status *st);
/* Sends what there is room for. */
void channel_flush(channel *c);
/* The same for a connection that is about to end, and so cannot wait for room in its ring. */
void channel_flush_last(channel *c);
/* Whether the client must read its replies before any of its requests goes on. */
bool channel_is_backlogged(const channel *c);
/* Sends the client a request ring, if one can be made. Nothing may be unsent. */
void channel_offer_ring(channel *c);

/* Reads ahead as far as retractions are looked for. A failure must end the connection. */
td_code channel_receive(channel *c, td_status *st);
/* Whether `in` has all that the client will ever send. */
bool channel_is_at_end(const channel *c);
/* The events of libuv to poll the socket for, and what to watch the rings for. */
int channel_events(const channel *c);
td_ring_wants channel_wants(const channel *c);

/* Makes the client's later sends fail. channel_receive_rest then reads on, and returns whether anything came. */
void channel_stop_receiving(channel *c);
bool channel_receive_rest(channel *c);
void channel_close(channel *c);

#endif
