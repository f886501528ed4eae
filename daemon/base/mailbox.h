/* How other threads hand results to the loop thread. */
#ifndef DAEMON_BASE_MAILBOX_H
#define DAEMON_BASE_MAILBOX_H

#include "daemon/base/list.h"
#include "proto/status.h"

#include <pthread.h>
#include <uv.h>

typedef struct mail {
    list link;
    void (*deliver)(struct mail *m); /* Called on the loop thread. */
} mail;

typedef struct {
    uv_async_t async;
    pthread_mutex_t lock;
    list posted;
} mailbox;

td_code mailbox_init(mailbox *box, uv_loop_t *loop, td_status *st);
/* Any thread may post. Mail is delivered in the order it was posted, and never from inside this call. */
void mailbox_post(mailbox *box, mail *m);
/* Delivers what is left, once no thread can post any more. The loop must run again before the storage goes. */
void mailbox_close(mailbox *box);

#endif
