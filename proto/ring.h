/* The request ring: a ring of bytes each way in shared memory, which takes over a connection's frames from its socket.
 * The socket stays for descriptors, for the one-byte *bells* that wake a sleeper, and for noticing a death.
 * docs/protocol.md has the layout.
 *
 * Neither end trusts the other. Each keeps its own cursors, bounds the other's, and copies bytes out before it looks at
 * them. The flags share a word with a cursor, so one atomic exchange both publishes and learns whether to ring. */
#ifndef TD_RING_H
#define TD_RING_H

#include "proto/frame.h"

#include <stdalign.h>
#include <stdatomic.h>

/* The ring of requests holds more than a socket does, since a retraction must fit behind the writes that it takes back.
 * The daemon has a backlog of its own for replies. */
enum { TD_REQUEST_RING_BYTES = 256 << 10, TD_REPLY_RING_BYTES = 64 << 10 };

/* Processors fetch cache lines in pairs, so the words that different ends write are two lines apart. */
typedef struct {
    alignas(128) _Atomic uint64_t written;
    alignas(128) _Atomic uint64_t read;
    alignas(128) _Atomic uint64_t socket_bytes; /* How many bytes of frames the writer sent before it came here. */
} td_ring_header;

typedef struct {
    td_ring_header requests, replies;
    uint8_t request_bytes[TD_REQUEST_RING_BYTES], reply_bytes[TD_REPLY_RING_BYTES];
} td_ring_memory;

typedef struct {
    td_ring_header *header;
    uint8_t *bytes;
    size_t size; /* A power of two. */
} td_ring;

/* One end's view of the two rings. All zeros is a new connection, which has only its socket. */
typedef struct {
    td_ring_memory *memory;
    td_ring in, out;
    int socket;
    bool reads, writes; /* Whether that direction has moved from the socket to its ring. */
    bool has_returned;  /* The other end has gone back to the socket, for good. */
    bool is_closed;     /* The other end may write no more, and `read_limit` is where it stopped. */
    uint64_t n_read, read_limit, n_written, write_limit;
    uint64_t socket_received_bytes, socket_sent_bytes;
} td_rings;

/* The daemon's end. Returns the descriptor for the client, or -1 with errno set. */
int td_rings_create(td_rings *r, int socket);
/* The client's end, which a forked child does not inherit. After a failure, the connection goes on without. */
bool td_rings_join(td_rings *r, int socket, int fd);
void td_rings_unmap(td_ring_memory *memory);

/* Counts a read from the socket, of 0 bytes too. Returns how many of its first bytes are frames; the rest are bells. */
size_t td_rings_count_received(td_rings *r, size_t n);
/* From now on this end sends its frames through the ring. */
void td_rings_begin_writing(td_rings *r);
/* For a daemon whose last replies do not fit in the ring: from now on it sends its frames through the socket. Returns
 * false if the client cannot be told so. */
bool td_rings_return_to_socket(td_rings *r);
/* Looks for word of that among the bells that a client has just read into the room at the end of the stream. If it is
 * there, the stream gets the rest of the ring and then the bytes after it. Returns an errno, as td_rings_read does. */
int td_rings_follow_return(td_rings *r, td_stream *to, size_t n_bells);

/* These two move all that they can, and return an errno if the connection is broken: EPROTO for a cursor that is out of
 * range, and ENOMEM if the stream cannot grow. */
int td_rings_read(td_rings *r, td_stream *to);
/* Bytes that the other end can never have read stay in the stream. With `always_ring`, its death is sure to show. */
int td_rings_write(td_rings *r, td_stream *from, size_t most_bytes, bool always_ring);
/* Makes the other end's later writes fail. What it has written can still be read. */
void td_rings_close(td_rings *r);

/* What an end waits for. A direction that is still on the socket is ignored. */
typedef struct {
    bool bytes, room;
} td_ring_wants;

bool td_rings_have_news(const td_rings *r, td_ring_wants wants);
/* Asks for a bell when there is news. Returns false if there is some already, for which no bell may come. */
bool td_rings_may_sleep(const td_rings *r, td_ring_wants wants);
/* Takes back the request for a bell when bytes come, which saves the other end a system call. */
void td_rings_stay_awake(const td_rings *r);

#endif
