#include "client/lib/transport/outbox.h"

/* A pipeline is sent unasked, so that the daemon works while it is being built: after this many frames, each time that
 * their number has doubled, and whenever there are this many bytes. */
enum { FIRST_BATCH = 16, BATCH_BYTES = 16 << 10 };

td_code td_outbox_add(td_outbox *o, Tensord__Request *request, td_status *st) {
    request->n_release = o->n_releases;
    request->release = o->releases;
    TD_TRY(td_frame_append(&o->frames, &request->base, st));
    o->n_releases = 0;
    const size_t n = ++o->n_frames_in_a_row;
    o->is_urgent |=
        (n >= FIRST_BATCH && (n & (n - 1)) == 0) || td_stream_length(&o->frames) - o->refused_bytes >= BATCH_BYTES;
    return TD_OK;
}

/* A notice's sender cannot fail, so if the notice is lost, the next send ends the connection. */
static void add_notice(td_outbox *o, Tensord__Request *notice) {
    o->is_urgent = true;
    if (!o->is_open || td_outbox_add(o, notice, NULL) == TD_OK)
        return;
    o->n_releases = 0;
    o->is_starved = true;
}

void td_outbox_flush_releases(td_outbox *o) {
    if (o->n_releases)
        add_notice(o, &(Tensord__Request)TENSORD__REQUEST__INIT);
}

void td_outbox_release(td_outbox *o, uint64_t handle, bool is_urgent) {
    o->is_urgent |= is_urgent;
    if (!o->is_open)
        return;
    o->releases[o->n_releases++] = handle;
    if (o->n_releases == TD_MAX_RIDING_RELEASES)
        td_outbox_flush_releases(o);
}

void td_outbox_acknowledge(td_outbox *o, uint64_t request) {
    Tensord__Request notice = TENSORD__REQUEST__INIT;
    notice.n_acknowledge = 1;
    notice.acknowledge = &request;
    add_notice(o, &notice);
}

void td_outbox_cancel(td_outbox *o, uint64_t request, bool retracts) {
    Tensord__Request notice = TENSORD__REQUEST__INIT;
    notice.n_cancel = 1;
    notice.cancel = &request;
    notice.retract = retracts;
    add_notice(o, &notice);
}

void td_outbox_close(td_outbox *o) {
    td_stream_deinit(&o->frames);
    o->n_releases = o->refused_bytes = 0;
    o->is_open = o->is_starved = false;
}
