/* What the kinds of object share for writing their records in the journal, and for reading them back. Each kind lists
 * the fields of its own records. An object is saved when a name or a saved container first refers to it. */
#ifndef DAEMON_OBJECTS_SAVED_H
#define DAEMON_OBJECTS_SAVED_H

#include "daemon/device/host/host.h"
#include "daemon/objects/object.h"

/* The first two flags of any container's record. */
enum { SAVED_EPHEMERAL = 1 << 0, SAVED_CLOSED = 1 << 1 };

static inline uint64_t saved_flag(bool is_set, uint64_t flag) { return is_set ? flag : 0; }
static inline bool is_on_gpu(const device *d) { return d && !host_is(d); }
/* A shape is stored as its rank + 1, and then each size + 1. */
void save_shape(const td_shape *shape);

/* Both lists are by key. Each object is held until the end, and then those that nothing else has taken up go. */
struct recovery {
    uv_loop_t *loop;
    device *host;
    struct registry *registry; /* These two are for the records that are not objects. */
    struct detached_sessions *detached;
    object **objects;
    /* NULL for a record that is to be dropped. A buffer's entry is a reference to that buffer. */
    void **made;
};

typedef td_code recovery_fn(recovery *v, journal_reader *r, td_status *st);
/* Calls the function for each record of this kind. */
td_code recovery_each(recovery *v, journal_kind kind, recovery_fn *recover, td_status *st);

enum { OR_NONE = 1 << 16, OR_BLANK = 1 << 17 };

/* Reads the key of an object of one of these kinds, or of a lost one. Returns NULL if the reader is bad, or with
 * OR_NONE, for a key of 0. */
object *recovery_take_object(const recovery *v, journal_reader *r, unsigned kinds);
td_shape recovery_take_shape(journal_reader *r);
td_dtype recovery_take_dtype(journal_reader *r);
/* Takes the reference to the object that a record has become. */
void recovery_keep(recovery *v, journal_key key, object *o);
/* Makes the record a lost value, in place of any object that it has become. */
td_code recovery_lose(recovery *v, journal_key key, td_status *st);
static inline bool recovery_is_lost(const object *o) { return o && o->kind == OBJECT_FAILURE; }

#endif
