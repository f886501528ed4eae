/* What clients share, and the one way to change it: a change, passed to registry_commit. */
#ifndef DAEMON_REGISTRY_REGISTRY_H
#define DAEMON_REGISTRY_REGISTRY_H

#include "daemon/registry/detached.h"
#include "daemon/registry/names.h"

typedef struct registry {
    names names;
    /* A ticket is "STEM-ID". That name holds its object until it is imported or expires. The stem is the object's weak
     * name, which answers from then on. The id of a ticket that ends with a tree of processes starts with the tree. */
    names tickets;
} registry;

void registry_init(registry *r, uv_loop_t *loop);
/* No waiter may be left. */
void registry_deinit(registry *r);

/* Applies and journals the whole change, and wakes whoever waits for it, or else changes nothing. A read, and a write
 * to a TensorArray, cannot fail, so an op may add in place before its commit. *number gets a version or a count, if the
 * change has one. */
td_code registry_commit(registry *r, const change *what, uint64_t *number, td_status *st);
/* Makes a provisional change final, or undoes it. */
void registry_settle(registry *r, const change *taken, bool keep);
/* Where to wait for a name to be published. */
static inline list *registry_name_waiters(text name) { return topic_waiters(name.bytes, name.length); }

/* Hides a tensor that is about to be overwritten from its tickets and from a later daemon. Then either registry_forget
 * ends its weak names and records for good, or registry_reinstate brings them back. None of these can fail. */
void registry_withdraw(object *o);
void registry_forget(object *o);
void registry_reinstate(object *o);

/* Brings back all that the paused journal has, and turns it on. After a failure it stays paused, and unchanged. */
td_code registry_recover(registry *r, uv_loop_t *loop, device *host, detached_sessions *detached, td_status *st);

#endif
