#include "client/lib/transport/outbox.h"

#include "proto/fields.h"

/* A pipeline is sent unasked, so that the daemon works while it is being built: after this many frames, each time that
 * their number has doubled, and whenever there are this many bytes. */
enum { FIRST_BATCH = 8, BATCH_BYTES = 16 << 10 };

/* The numbers of a Request's fields in tensord.proto. */
enum {
    ID = 1,
    FIRST_OUTPUT = 4,
    N_OUTPUTS,
    FETCH_BYTES,
    WILL_ACKNOWLEDGE,
    ACKNOWLEDGE,
    CANCEL,
    RELEASE,
    INDEPENDENT,
    VIEW,
    RETRACT,
    EXPIRY_MS
};
enum { MAX_ENVELOPE_BYTES = 128 }; /* With the frame's header, but without the releases. */

/* Gives the place for a frame's first field, or NULL if memory ran out. */
static uint8_t *begin_frame(td_outbox *o, size_t body_bytes) {
    const size_t most_bytes = MAX_ENVELOPE_BYTES + body_bytes + o->n_releases * TD_MAX_VARINT_BYTES;
    return td_stream_reserve(&o->frames, most_bytes) ? o->frames.data + o->frames.end + TD_FRAME_HEADER_BYTES : NULL;
}

static inline uint8_t *put_releases(uint8_t *at, const td_outbox *o) {
    return o->n_releases ? td_put_packed(at, RELEASE, o->releases, o->n_releases, false) : at;
}

static inline td_code end_frame(td_outbox *o, const uint8_t *end, td_status *st) {
    uint8_t *start = o->frames.data + o->frames.end;
    const uint32_t length = (uint32_t)(end - start - TD_FRAME_HEADER_BYTES);
    if (length > TD_MAX_FRAME_BYTES)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a message of at most %d bytes, got %u", TD_MAX_FRAME_BYTES,
                       length);
    memcpy(start, &length, sizeof length);
    o->frames.end += sizeof length + length;
    o->n_releases = 0;
    const size_t n = ++o->n_frames_in_a_row;
    o->is_urgent |=
        (n >= FIRST_BATCH && (n & (n - 1)) == 0) || td_stream_length(&o->frames) - o->refused_bytes >= BATCH_BYTES;
    return TD_OK;
}

/* The fields go in the order of their numbers, which is the one that the daemon reads fastest. */
td_code td_outbox_add_request(td_outbox *o, const td_envelope *e, const uint8_t *body, size_t length, td_status *st) {
    uint8_t *at = begin_frame(o, length);
    if (!at)
        return td_fail_memory(st, "a message");
    at = td_put_number(at, ID, e->id);
    at = (uint8_t *)memcpy(at, body, length) + length;
    at = td_put_unless_zero(at, FIRST_OUTPUT, e->first_output);
    at = td_put_unless_zero(at, N_OUTPUTS, e->n_outputs);
    at = td_put_unless_zero(at, FETCH_BYTES, e->fetch_bytes);
    at = td_put_number(at, WILL_ACKNOWLEDGE, true);
    at = put_releases(at, o);
    at = td_put_unless_zero(at, INDEPENDENT, e->is_independent);
    at = td_put_unless_zero(at, VIEW, e->view);
    return end_frame(o, td_put_unless_zero(at, EXPIRY_MS, e->expiry_ms), st);
}

td_code td_outbox_add(td_outbox *o, const Tensord__Request *request, td_status *st) {
    return td_frame_append(&o->frames, &request->base, st);
}

/* `field` is ACKNOWLEDGE or CANCEL, or 0 for releases alone. A notice's sender cannot fail, so if the notice is lost,
 * the next send ends the connection. */
static void add_notice(td_outbox *o, int field, uint64_t request, bool retracts) {
    o->is_urgent = true;
    if (!o->is_open)
        return;
    uint8_t *at = begin_frame(o, 0);
    if (!at) {
        o->n_releases = 0;
        o->is_starved = true;
        return;
    }
    at = put_releases(field ? td_put_packed(at, field, &request, 1, false) : at, o);
    (void)end_frame(o, td_put_unless_zero(at, RETRACT, retracts), NULL);
}

void td_outbox_flush_releases(td_outbox *o) {
    if (o->n_releases)
        add_notice(o, 0, 0, false);
}

void td_outbox_release(td_outbox *o, uint64_t handle, bool is_urgent) {
    o->is_urgent |= is_urgent;
    if (!o->is_open)
        return;
    o->releases[o->n_releases++] = handle;
    if (o->n_releases == TD_MAX_RIDING_RELEASES)
        td_outbox_flush_releases(o);
}

void td_outbox_acknowledge(td_outbox *o, uint64_t request) { add_notice(o, ACKNOWLEDGE, request, false); }
void td_outbox_cancel(td_outbox *o, uint64_t request, bool retracts) { add_notice(o, CANCEL, request, retracts); }

void td_outbox_close(td_outbox *o) {
    td_stream_deinit(&o->frames);
    o->n_releases = o->refused_bytes = 0;
    o->is_open = o->is_starved = false;
}
