/* Anything that a handle or a name can refer to. The whole registry is for the loop thread. */
#ifndef DAEMON_OBJECTS_OBJECT_H
#define DAEMON_OBJECTS_OBJECT_H

#include "daemon/base/journal.h"
#include "daemon/base/list.h"
#include "proto/status.h"

#include <stdint.h>
#include <sys/queue.h>

typedef enum {
    OBJECT_TENSOR,
    OBJECT_BUNDLE,
    OBJECT_ARRAY,
    OBJECT_QUEUE,
    OBJECT_DRAFT,
    OBJECT_VIEW,
    OBJECT_FAILURE
} object_kind;

/* For a set of kinds. */
#define KIND(name) (1U << OBJECT_##name)

typedef struct object {
    object_kind kind;
    bool ephemeral;    /* Its names are weak, so it goes with its last handle. */
    bool withdrawn;    /* A job may be overwriting it. */
    journal_key saved; /* From when it is first shared until it goes, or is about to be overwritten. */
    size_t refs;
    void (*destroy)(struct object *o);
    struct name_entry *weak_names;
    LIST_HEAD(, handle) handles; /* Those that a connection lists. They are saved when it is. */
    uint64_t maker;              /* Of an array or a queue: the family of connections that made it. */
} object;

#define OBJECT(its_kind, its_destroy)                                                                                  \
    { .kind = (its_kind), .refs = 1, .destroy = (its_destroy) }

void object_destroy(object *o);
/* Hides a tensor that is about to be overwritten from its tickets and from a later daemon. Then either object_forget
 * makes that final, or save_reinstated undoes it. None of these can fail. */
void object_withdraw(object *o);
/* Ends its weak names and its records. */
void object_forget(object *o);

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

/* For messages: "a tensor". */
const char *object_kind_name(object_kind kind);

/* What the outputs of a failed request refer to, and what stands for a value that a restart has lost. Making one cannot
 * fail: without memory, it is a shared one that says so. */
object *failure_new(const td_status *cause);
const char *failure_message(const object *o);
td_code failure_report(const object *o, td_status *st);

#endif
