/* The frames that wait to go to the daemon. An outbox does no I/O, so every transport can drain the same one. */
#ifndef TD_OUTBOX_H
#define TD_OUTBOX_H

#include "proto/frame.h"
#include "proto/tensord.pb-c.h"

enum { TD_MAX_RIDING_RELEASES = 256 };

/* All zeros is a closed outbox. */
typedef struct {
    td_stream frames;
    bool is_open;    /* A connection has been greeted. Without one, notices are dropped. */
    bool is_urgent;  /* The frames are to be sent before the client's lock is let go. */
    bool is_starved; /* A frame that cannot be left out found no memory, so the connection must end. */

    uint64_t sent_bytes;      /* Over all connections. */
    size_t refused_bytes;     /* What the transport left in `frames` at the last try. */
    size_t n_frames_in_a_row; /* Queued since anything was received. */
    size_t n_releases;
    uint64_t releases[TD_MAX_RIDING_RELEASES]; /* Handles whose release rides along with the next frame. */
} td_outbox;

/* The fields of a Request that lie around its op and its arguments. */
typedef struct {
    uint64_t id, first_output, n_outputs, fetch_bytes, view, expiry_ms;
    bool is_independent;
} td_envelope;

/* `body` is the op and the arguments, already encoded. */
td_code td_outbox_add_request(td_outbox *o, const td_envelope *e, const uint8_t *body, size_t length, td_status *st);
/* For a greeting, which no release rides along with. */
td_code td_outbox_add(td_outbox *o, const Tensord__Request *request, td_status *st);
/* The value that sent_bytes will have once all that is queued now has been sent. */
static inline uint64_t td_outbox_position(const td_outbox *o) { return o->sent_bytes + td_stream_length(&o->frames); }

/* Notices, which get no reply. All but a release are always urgent. */
void td_outbox_release(td_outbox *o, uint64_t handle, bool is_urgent);
void td_outbox_acknowledge(td_outbox *o, uint64_t request);
/* With `retracts`, the daemon also refuses the request if it has yet to start it. */
void td_outbox_cancel(td_outbox *o, uint64_t request, bool retracts);
/* Gives the releases that have found no ride a frame of their own. */
void td_outbox_flush_releases(td_outbox *o);

/* Drops all that has not been sent. */
void td_outbox_close(td_outbox *o);

#endif
