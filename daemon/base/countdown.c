#include "daemon/base/countdown.h"

#include "daemon/base/bookkeeping.h"
#include "daemon/base/list.h"

struct countdown {
    uv_timer_t timer;
    void (*ended)(void *context);
};

static void ring(uv_timer_t *timer) { container_of(timer, countdown, timer)->ended(timer->data); }

td_code countdown_new(countdown **out, uv_loop_t *loop, uint64_t ms, void (*ended)(void *context), void *context,
                      td_status *st) {
    countdown *c = bookkeeping_malloc(sizeof *c);
    if (!c)
        return td_fail_memory(st, "a timer");
    uv_timer_init(loop, &c->timer);
    c->timer.data = context;
    c->ended = ended;
    /* The loop's clock may be stale, and counts whole milliseconds. Neither may cut the time short. */
    uv_update_time(loop);
    uv_timer_start(&c->timer, ring, ms + 1, 0);
    *out = c;
    return TD_OK;
}

static void closed(uv_handle_t *timer) { bookkeeping_free(container_of((uv_timer_t *)timer, countdown, timer)); }

countdown *countdown_free(countdown *c) {
    if (c)
        uv_close((uv_handle_t *)&c->timer, closed);
    return NULL;
}
