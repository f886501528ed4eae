/* What clients share, and the one way to change it: a record, passed to registry_commit. */
#ifndef DAEMON_REGISTRY_REGISTRY_H
#define DAEMON_REGISTRY_REGISTRY_H

#include "daemon/objects/array.h"
#include "daemon/objects/queue.h"
#include "daemon/registry/names.h"

enum { REGISTRY_N_TOPICS = 1024 };

typedef struct {
    names names;
    /* A ticket is "STEM-ID". That name holds its object until it is imported or expires. The stem is the object's weak
     * name, which answers from then on. The id of a ticket that ends with a tree of processes starts with the tree. */
    names tickets;
    /* Waiters, by a hash of what they wait for. A collision costs one look, and no list ever has to be freed. */
    list topics[REGISTRY_N_TOPICS];
} registry;

/* A record borrows all that it points to. */
typedef struct {
    enum {
        CHANGE_NONE,
        CHANGE_PUBLISH,       /* name, value, ttl_ms */
        CHANGE_DELETE,        /* name */
        CHANGE_DELETE_PREFIX, /* name */
        CHANGE_EXPORT,        /* the ticket as name, value, ttl_ms */
        CHANGE_END_TICKET,    /* the ticket as name, consumer */
        CHANGE_END_TICKETS,   /* the start of their ids as name */
        CHANGE_WRITE,         /* target, slots */
        CHANGE_READ,          /* target, slots, consumer */
        CHANGE_GRADIENT,      /* target, the source as name, the gradient as value */
        CHANGE_PUT,           /* target, value */
        CHANGE_TAKE,          /* target, item, consumer */
        CHANGE_KEEP,          /* as in the provisional record */
        CHANGE_UNDO,          /* the same */
        CHANGE_CLOSE,         /* target */
    } kind;
    text name;
    object *target; /* An array or a queue. */
    object *value;
    uint64_t ttl_ms;
    uint64_t consumer; /* The connection, if what it consumes is provisional. Otherwise 0. */
    array_change slots;
    queue_item *item;
} change;

void registry_init(registry *r, uv_loop_t *loop);
/* No waiter is left. */
void registry_deinit(registry *r);

/* Applies and journals the whole record, and wakes whoever waits for it, or else changes nothing. Those that write,
 * read or take cannot fail, so an op may add in place before its commit. *number gets a version or a count, if there is
 * one. */
td_code registry_commit(registry *r, const change *what, uint64_t *number, td_status *st);

text registry_ticket_stem(text ticket);
text registry_ticket_id(text ticket);

/* Where to wait for a name to be published, and for a slot to be written or to become unwritable. */
list *registry_name_waiters(registry *r, text name);
list *registry_slot_waiters(registry *r, array *a, int64_t index);

#endif
