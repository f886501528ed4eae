/* A table of names: those that every client sees, or the hidden ones of tickets. They change only through
 * registry_commit, except that a weak name goes with its object. */
#ifndef DAEMON_REGISTRY_NAMES_H
#define DAEMON_REGISTRY_NAMES_H

#include "daemon/base/countdown.h"
#include "daemon/base/table.h"
#include "daemon/base/text.h"
#include "daemon/objects/object.h"

typedef struct names names;

typedef struct name_entry {
    table_entry entry;
    names *owner;
    text name;
    object *object;
    uint64_t version;
    uint64_t position;                 /* Rises along the table. */
    uint64_t published_ms, expires_ms; /* These are by names_now_ms, and 0 is never. */
    countdown *expiry;
    journal_key saved;
    bool weak; /* The entry holds no reference. */
    LIST_ENTRY(name_entry) weak_link;
} name_entry;

struct names {
    table entries;
    size_t n_strong;
    bool is_hidden;
    list walks; /* Those under way, oldest first. */
    uint64_t last_position, last_version;
    uint64_t version_limit; /* The journal says that no version has reached this. */
    journal_key saved_limit;
    uv_loop_t *loop;
    void (*on_expiry)(names *n, text name);
};

/* The monotonic clock, which goes on through a restart. */
static inline uint64_t names_now_ms(void) { return uv_hrtime() / 1000000; }

void names_init(names *n, uv_loop_t *loop, void (*on_expiry)(names *n, text name));
void names_deinit(names *n);
name_entry *names_find(const names *n, text name);
/* One of the object's weak names in this table, or NULL. */
const name_entry *names_find_weak(const names *n, const object *o);
/* The two parts of a ticket, which is "STEM-ID". */
text ticket_stem(text ticket);
text ticket_id(text ticket);
/* The name, or for a ticket only its id. Prefixes are matched against this. */
text name_as_listed(const name_entry *e);
/* Whether the entry starts with the prefix. The stems of tickets are left out. */
bool name_is_listed(const name_entry *e, text prefix);
typedef void name_visitor(const name_entry *e, void *context);
/* Shows the visitor every entry that is listed under the prefix now. In a chore this takes turns, and whoever is about
 * to change an entry meanwhile shows it first. So the visitor must not change a name. */
void names_visit(names *n, text prefix, name_visitor *visitor, void *context);

/* ttl_ms is 0 for ever. On success the version is n->last_version. */
td_code names_set(names *n, text name, object *value, bool weak, uint64_t ttl_ms, td_status *st);
/* A name's record is: flags, name, value, version, published_ms, expires_ms. One more record holds a number above every
 * version so far. */
enum { SAVED_WEAK = 1 << 0, SAVED_HIDDEN = 1 << 1 };
void name_save(name_entry *e);
/* As names_set, for an entry that the paused journal has. The entry's expiry is still to come. */
td_code names_restore(names *n, const name_entry *saved, td_status *st);
/* These return how many names went. */
size_t names_delete(names *n, text name);
/* In a chore, this takes turns. The names are gone at once all the same, for others and in the journal, which until the
 * end has a record of the deletion: flags, prefix, and the last version that it covers. */
size_t names_delete_prefix(names *n, text prefix);
/* Deletes an object's weak names. */
void names_forget(object *o);

#endif
