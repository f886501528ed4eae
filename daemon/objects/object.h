/* Anything that a handle or a name can refer to. Each kind is a row of kinds.h and a table of methods, and the rest
 * of the daemon needs to know no more. Objects are for the loop thread. */
#ifndef DAEMON_OBJECTS_OBJECT_H
#define DAEMON_OBJECTS_OBJECT_H

#include "daemon/base/chore.h"
#include "daemon/base/journal.h"
#include "daemon/base/waiter.h"
#include "daemon/device/device.h"
#include "daemon/objects/kinds.h"

#include <assert.h>
#include <sys/queue.h>

typedef struct object {
    object_kind kind;
    bool ephemeral;    /* The object's names are weak, so it goes with its last handle. */
    bool withdrawn;    /* A job may be overwriting the object. */
    journal_key saved; /* Set from when the object is first shared until it goes, or is about to be overwritten. */
    size_t refs;
    const struct object_methods *methods;
    LIST_HEAD(, name_entry) weak_names;
    LIST_HEAD(, handle) handles; /* Those that a connection lists. They are saved when the object is. */
    uint64_t maker;              /* The origin of the connection that made the object. */
    uint64_t usage_stamp;        /* Of the last count of memory that walked the object. */
} object;

#define OBJECT(its_kind, its_methods)                                                                                  \
    { .kind = (its_kind), .refs = 1, .methods = (its_methods) }

/* One change to what clients share. A change borrows all that it points to. */
typedef struct {
    enum {
        CHANGE_NONE,
        CHANGE_PUBLISH,       /* name, value, ttl_ms */
        CHANGE_DELETE,        /* name */
        CHANGE_DELETE_PREFIX, /* name */
        CHANGE_EXPORT,        /* the ticket as name, value, ttl_ms */
        CHANGE_END_TICKET,    /* the ticket as name, consumer */
        CHANGE_END_TICKETS,   /* the start of their ids as name */
        /* The rest have a target, whose header says which other members they use. */
        CHANGE_WRITE,
        CHANGE_READ,
        CHANGE_ATTACH,
        CHANGE_CLOSE,
    } kind;
    object *target; /* A container. */
    object *value;
    uint64_t ttl_ms;
    const void *details;
    bool takes_turns; /* The change may pause, so it is no transaction, and sees to the journal itself. */
    /* If a read or an import is provisional, these members say what it took, and are kept until it is settled. */
    uint64_t consumer; /* The connection, or 0 for a change that is final. */
    text name;
    const int64_t *indices;
    size_t n_indices;
    void *item;
} change;

/* What replies and listings say of an object. */
typedef struct {
    struct tensor *tensor; /* The tensor that the object is or maps. If there is one, the other members are unused. */
    td_dtype dtype;
    device *device;
    size_t size_bytes;
    int64_t length, first_index;
    const char *why_no_length; /* Set if Length must fail. */
} object_description;

typedef void object_visitor(object *held, void *context);
typedef struct recovery recovery;

typedef struct object_methods {
    /* This may call chore_pause for each object that it lets go of. */
    void (*destroy)(object *o);
    object_description (*describe)(const object *o);
    /* Calls the visitor for each object that this one holds. NULL if it holds none. An array's may pause. */
    void (*visit)(const object *o, object_visitor *visitor, void *context);

    /* Writes the records of an object that is not in the journal yet, and of all that it holds. NULL for a mapping. */
    void (*save)(object *o);
    /* About how much `save` would write. NULL if the room that the journal keeps for any request is enough. */
    size_t (*journal_bytes)(const object *o);
    /* Rebuilds every object of the kind from the journal. NULL for a mapping. */
    td_code (*recover)(recovery *v, td_status *st);

    /* The rest are for containers. `apply` makes the whole change and wakes whoever waits for it, or else changes
     * nothing. It may set *number to a count for the reply. */
    td_code (*apply)(object *o, const change *what, uint64_t *number, td_status *st);
    /* Makes a provisional read final, or undoes it. */
    void (*settle)(object *o, const change *read, bool keep);
    /* Brings a saved container's records up to date after either of those. What has gone has dropped its own record. */
    void (*save_change)(object *o, const change *what);
    /* The lock that an op holds from its plan to its commit. NULL if no job ever writes to what the container holds. */
    fair_lock *(*lock)(object *o);
    bool can_peek;          /* A read can leave the container as it was, so a read-only connection may make one. */
    bool reads_pass_writes; /* A write may be waiting for a read, so it does not hold up its connection's reads. */
} object_methods;

#define DECLARE_METHODS(NAME, prefix, ...) extern const object_methods prefix##_methods;
OBJECT_KINDS(DECLARE_METHODS)

/* The registry sets these, so that an object's handles and weak names follow it into the journal and out of it. */
extern void (*object_on_saved)(object *o), (*object_on_destroy)(object *o);

static inline bool object_is(const object *o, unsigned kinds) { return kinds & 1U << o->kind; }
/* A checked cast to the struct of one of these kinds, which starts with its object. */
static inline void *object_as(const object *o, unsigned kinds) {
    assert(object_is(o, kinds));
    return (object *)o;
}

/* A large bundle or container goes in a chore. */
void object_destroy(object *o);
/* How many slots, items or keys the object has. */
size_t object_count_held(const object *o);

static inline object *object_ref(object *o) {
    o->refs++;
    return o;
}

/* Accepts and returns NULL. */
static inline object *object_unref(object *o) {
    if (o && --o->refs == 0)
        object_destroy(o);
    return NULL;
}

/* For the last step of making an object. Returns the code. */
static inline td_code object_unref_on_failure(object *o, td_code code) {
    if (code != TD_OK)
        object_unref(o);
    return code;
}

/* For messages: "a tensor". */
const char *object_kind_name(object_kind kind);

/* Saves the object unless it is saved already, and returns its key. */
journal_key object_save(object *o);
/* Ends the record that the object has started in the journal. */
void object_put_record(object *o);
/* Records only that the object existed, for one that cannot survive a restart. */
void object_save_as_lost(object *o);

/* A failure is what the outputs of a failed request refer to, and what stands for a value that a restart has lost.
 * Making one cannot fail: without memory, the result is a shared failure that says so. */
object *failure_new(const td_status *cause);
const char *failure_message(const object *o);
td_code failure_report(const object *o, td_status *st);

#endif
