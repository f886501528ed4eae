/* Gives the daemon's freed heap back to the system, once the daemon is idle or holds far less than it did. After that
 * the trimmer sleeps until something happens. */
#ifndef DAEMON_SERVER_TRIMMER_H
#define DAEMON_SERVER_TRIMMER_H

#include <stdbool.h>
#include <uv.h>

typedef struct {
    bool is_busy; /* The server sets this whenever it serves. */
    uv_prepare_t watch;
    uv_timer_t timer;
    size_t last_bytes;        /* The bookkeeping at the last look. */
    size_t period_peak_bytes; /* Its peak in the timer's period. */
    size_t peak_bytes;        /* Its peak since the last trim. */
    uint64_t rest_until_ns;
} trimmer;

void trimmer_start(trimmer *t, uv_loop_t *loop);
/* The loop must run again before the storage goes. */
void trimmer_close(trimmer *t);

#endif
