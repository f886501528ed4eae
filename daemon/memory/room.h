/* Waiting for room on a full device. */
#ifndef DAEMON_MEMORY_ROOM_H
#define DAEMON_MEMORY_ROOM_H

#include "daemon/device/device.h"

typedef struct call call;

typedef struct {
    list waiters;
    uv_prepare_t watch; /* Both run only while there are waiters. */
    uv_timer_t tick;
    size_t last_in_use_bytes, last_promised_bytes;
} room;

void room_init(room *r, uv_loop_t *loop);
void room_close(room *r);

/* If the call has a timeout_ms, waits until this much fits with spare_bytes left over. A waiter holds no memory and no
 * gate, and nothing queues behind it. What can never fit does not wait, so that its allocation fails. */
td_code room_await(call *c, device *d, size_t size_bytes, size_t spare_bytes, td_status *st);
/* Waits, as call_wait does, for any change in the use of memory. */
td_code room_wait(call *c, const td_status *st);

#endif
