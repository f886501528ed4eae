/* One connection's numbered references. A request holds the handles it uses, so they outlast their release. */
#ifndef DAEMON_REGISTRY_HANDLE_H
#define DAEMON_REGISTRY_HANDLE_H

#include "daemon/base/bookkeeping.h"
#include "daemon/base/table.h"
#include "daemon/objects/object.h"

/* A client, as a later daemon knows it. */
typedef struct {
    uint64_t session; /* The id of the client's connection, or of the one that it has resumed. */
    uint64_t origin;  /* The id of the client's first connection, or of the one that it was forked from. */
    pid_t pid;
    uid_t uid;
} saved_client;

typedef struct handle {
    table_entry entry;
    uint64_t number;
    size_t refs;
    bool listed; /* The handle is in its table, which holds one reference. */
    journal_key saved;
    const saved_client *owner; /* Set while the handle is among its object's. */
    LIST_ENTRY(handle) link;
    object *object;        /* NULL until the request that makes it has ended. */
    struct call *producer; /* That request, until then. */
    struct call *mover;    /* The request that the handle is moved into, until that has ended. */
} handle;

/* Checks that the bookkeeping has room for n more handles, for a connection that has n_held. */
static inline td_code handles_check_room(size_t n_held, size_t n, td_status *st) {
    return bookkeeping_check_reserve(n * (sizeof(handle) + BOOKKEEPING_BLOCK_BYTES), n_held * sizeof(handle), st);
}

/* The caller gets a reference besides the table's. */
td_code handle_new(handle **out, table *handles, uint64_t number, td_status *st);
static inline handle *handle_find(const table *handles, uint64_t number) { return table_find_number(handles, number); }
/* Takes the reference. */
void handle_set(handle *h, object *o, const saved_client *owner);
/* Does nothing unless the handle's object is saved. The record is: session, origin, pid, uid, number, value. */
void handle_save(handle *h);
/* Ends the number, if that has not happened yet. */
void handle_unlist(table *handles, handle *h);
void handle_unref(handle *h);

/* Whether no request but the caller's uses the handle, and the caller only once. */
static inline bool handle_is_unshared(const handle *h) { return h->refs == (h->listed ? 2U : 1U); }

#endif
