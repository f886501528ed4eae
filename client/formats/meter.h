/* Tells the caller how far a load or a save has come, and learns whether to go on. */
#ifndef FORMATS_METER_H
#define FORMATS_METER_H

#include "client/formats/formats.h"
#include "proto/status.h"

/* Between reports: while bytes flow, and while a pipe keeps them waiting. */
enum { METER_STEP_BYTES = 4 << 20, METER_POLL_MS = 100 };

typedef struct {
    formats_progress progress;
    uint64_t done_bytes, total_bytes, reported_bytes;
} meter;

static inline td_code meter_report(meter *m, td_status *st) {
    m->reported_bytes = m->done_bytes;
    /* Headers and padding are counted, but are not part of the total. */
    const uint64_t done_bytes = m->total_bytes && m->done_bytes > m->total_bytes ? m->total_bytes : m->done_bytes;
    if (m->progress.report && !m->progress.report(m->progress.context, done_bytes, m->total_bytes))
        return td_fail(st, TD_CANCELLED, "interrupted");
    return TD_OK;
}

static inline td_code meter_start(meter *m, uint64_t total_bytes, td_status *st) {
    *m = (meter){.progress = m->progress, .total_bytes = total_bytes};
    return meter_report(m, st);
}

static inline td_code meter_advance(meter *m, uint64_t n_bytes, td_status *st) {
    m->done_bytes += n_bytes;
    return m->done_bytes - m->reported_bytes < METER_STEP_BYTES ? TD_OK : meter_report(m, st);
}

static inline td_code meter_finish(meter *m, td_status *st) {
    m->done_bytes = m->total_bytes;
    return meter_report(m, st);
}

#endif
