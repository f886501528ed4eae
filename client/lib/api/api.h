/* What the functions of tensord.h and bindings.h share. Only this layer takes a client's lock, or chooses to wait. */
#ifndef TD_API_H
#define TD_API_H

#include "client/lib/base/deadline.h"
#include "client/lib/operations/operation.h"

/* ---- client.c ---- */

static inline td_client *td_client_lock(td_client *c) {
    pthread_mutex_lock(&c->lock);
    return c;
}

/* First sends what is urgent. Afterwards frees the client, if no reference is left. */
void td_client_unlock(td_client *const *client);
/* Holds the client's lock until the end of the scope. */
#define TD_LOCK(client)                                                                                                \
    __attribute__((cleanup(td_client_unlock), unused)) td_client *const locked = td_client_lock(client)

enum { TD_INTERRUPT_CHECK_MS = 50 };
extern bool (*td_interrupt_check)(void);
/* td_pump_wait, which the interrupt check can end with TD_CANCELLED. TD_OK does not mean that the condition holds. */
td_code td_wait(td_client *c, td_condition *is_done, const void *subject, int64_t deadline, td_status *st);
/* Waits for the handle's request, with the lock held. On success the handle has a description. */
td_code td_handle_wait(td_handle *h, td_status *st);

/* ---- fork.c. These two need no client's lock held ---- */

/* Has every fork take the client along. Fails if memory ran out. */
bool td_forks_add(td_client *c);
void td_forks_remove(td_client *c);

/* ---- operations.c. These take the lock themselves, accept NULL, and free their operation or request ---- */

/* `outputs` and `number` are written only on success, and may be NULL. */
td_code td_operation_run(td_operation *op, td_handle **outputs, uint64_t *number, td_status *st);
/* Runs a verb that has no outputs, and then shows each frame of its reply to `read`, without the lock. */
td_code td_request_read(td_request *r, td_code (*read)(void *context, const Tensord__Reply *reply, td_status *st),
                        void *context, td_status *st);

#endif
