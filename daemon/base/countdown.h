/* A one-shot timer that its owner can free at any moment, which a uv_timer_t cannot be. */
#ifndef DAEMON_BASE_COUNTDOWN_H
#define DAEMON_BASE_COUNTDOWN_H

#include "proto/status.h"

#include <uv.h>

typedef struct countdown countdown;

/* Calls `ended` after at least this long. That function may free the countdown. */
td_code countdown_new(countdown **out, uv_loop_t *loop, uint64_t ms, void (*ended)(void *context), void *context,
                      td_status *st);
/* Accepts and returns NULL. */
countdown *countdown_free(countdown *c);

#endif
