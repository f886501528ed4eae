#include "daemon/registry/names.h"

#include "daemon/base/bookkeeping.h"
#include "daemon/objects/saved.h"
#include "proto/protocol.h"

#include <time.h>

void names_init(names *n, uv_loop_t *loop, void (*on_expiry)(names *n, text name)) {
    /* No daemon publishes a million times a second, so a later one starts above every version of an earlier one. */
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *n = (names){.last_version = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000,
                 .loop = loop,
                 .on_expiry = on_expiry};
    list_init(&n->walks);
}

const name_entry *names_find_weak(const names *n, const object *o) {
    const name_entry *e = LIST_FIRST(&o->weak_names);
    while (e && e->owner != n)
        e = LIST_NEXT(e, weak_link);
    return e;
}

text ticket_stem(text ticket) {
    const char *dash = memrchr(ticket.bytes, '-', ticket.length);
    return (text){ticket.bytes, dash ? (size_t)(dash - ticket.bytes) : 0};
}

text ticket_id(text ticket) {
    const char *dash = memrchr(ticket.bytes, '-', ticket.length);
    return dash ? (text){dash + 1, ticket.length - (size_t)(dash + 1 - ticket.bytes)} : ticket;
}

text name_as_listed(const name_entry *e) { return e->owner->is_hidden ? ticket_id(e->name) : e->name; }

bool name_is_listed(const name_entry *e, text prefix) {
    return !(e->owner->is_hidden && e->weak) && text_starts_with(name_as_listed(e), prefix);
}

/* ---- Walks. A walk takes turns, but visits or deletes just the names that there were when it began ---- */

typedef struct {
    list link;
    text prefix;
    uint64_t version;      /* The last when the walk began. */
    uint64_t position;     /* Of the last entry that the walk has passed. */
    name_visitor *visitor; /* NULL if the walk deletes. */
    void *context;
    size_t n_deleted;
} walk;

static bool is_ahead(const walk *w, const name_entry *e) {
    return e->position > w->position && e->object && e->version <= w->version && name_is_listed(e, w->prefix);
}

/* Whether a deletion has yet to reach the entry, of those that began before the walk, or with NULL of all. */
static bool is_deleted(const name_entry *e, const walk *before) {
    list_for_each(node, &e->owner->walks) {
        const walk *w = container_of(node, walk, link);
        if (w == before)
            break;
        if (!w->visitor && is_ahead(w, e))
            return true;
    }
    return false;
}

/* The transaction keeps the visitor from pausing. */
static void show(const walk *w, const name_entry *e) {
    journal_begin();
    w->visitor(e, w->context);
    journal_end();
}

/* The entry is about to change or go. */
static void tell_walks(const name_entry *e) {
    list_for_each(node, &e->owner->walks) {
        walk *w = container_of(node, walk, link);
        if (!is_ahead(w, e))
            continue;
        if (!w->visitor) {
            w->n_deleted++;
            break;
        }
        if (e->object->refs) /* A weak name's object may be going, and the visitor could not keep it. */
            show(w, e);
    }
}

/* ---- Changes ---- */

name_entry *names_find(const names *n, text name) {
    name_entry *e = table_find(&n->entries, name.bytes, name.length);
    return e && !is_deleted(e, NULL) ? e : NULL;
}

/* Returns the reference that the entry held, if it did. */
static object *detach(name_entry *e) {
    if (!e->weak) {
        e->owner->n_strong--;
        return e->object;
    }
    LIST_REMOVE(e, weak_link);
    return NULL;
}

static void attach(name_entry *e, object *value, bool weak) {
    e->object = weak ? value : object_ref(value);
    e->weak = weak;
    e->owner->n_strong += !weak;
    if (weak)
        LIST_INSERT_HEAD(&value->weak_names, e, weak_link);
}

static void expire(void *entry) {
    const name_entry *e = entry;
    e->owner->on_expiry(e->owner, e->name);
}

static void delete_entry(names *n, name_entry *e) {
    tell_walks(e);
    object *held = e->object ? detach(e) : NULL;
    journal_drop(&e->saved);
    countdown_free(e->expiry);
    table_remove(&n->entries, &e->entry);
    bookkeeping_free(e);
    object_unref(held);
}

void name_save(name_entry *e) {
    enum { VERSIONS_AT_A_TIME = 1 << 16 };
    if (!journal_is_on())
        return;
    names *n = e->owner;
    if (!n->is_hidden && e->version >= n->version_limit) {
        n->version_limit = e->version + VERSIONS_AT_A_TIME;
        JOURNAL_PUT(&n->saved_limit, JOURNAL_VERSIONS, n->version_limit);
    }
    const journal_key value = object_save(e->object);
    journal_start(JOURNAL_NAME);
    journal_add(saved_flag(e->weak, SAVED_WEAK) | saved_flag(n->is_hidden, SAVED_HIDDEN));
    journal_add_text(e->name);
    journal_add(value);
    journal_add(e->version);
    journal_add(e->published_ms);
    journal_add(e->expires_ms);
    journal_put(&e->saved);
}

td_code names_set(names *n, text name, object *value, bool weak, uint64_t ttl_ms, td_status *st) {
    name_entry *e = table_find(&n->entries, name.bytes, name.length);
    if (!e) {
        TD_TRY(bookkeeping_check(name.length, st));
        if (!(e = table_add_new(&n->entries, sizeof *e, name.bytes, name.length)))
            return td_fail_memory(st, "a name");
        *e = (name_entry){e->entry, .owner = n, .name = {(char *)(e + 1), name.length}, .position = ++n->last_position};
    }
    countdown *expiry = NULL;
    const td_code code = ttl_ms ? countdown_new(&expiry, n->loop, ttl_ms, expire, e, st) : TD_OK;
    if (code != TD_OK) {
        if (!e->object)
            delete_entry(n, e);
        return code;
    }
    tell_walks(e);
    object *replaced = e->object ? detach(e) : NULL;
    attach(e, value, weak);
    countdown_free(e->expiry);
    e->expiry = expiry;
    e->version = ++n->last_version;
    e->published_ms = names_now_ms();
    e->expires_ms = ttl_ms ? e->published_ms + ttl_ms : 0;
    name_save(e);
    object_unref(replaced);
    return TD_OK;
}

td_code names_restore(names *n, const name_entry *saved, td_status *st) {
    const uint64_t now_ms = names_now_ms();
    const uint64_t ttl_ms = saved->expires_ms > now_ms ? saved->expires_ms - now_ms : saved->expires_ms > 0;
    TD_TRY(names_set(n, saved->name, saved->object, saved->weak, ttl_ms, st));
    name_entry *e = names_find(n, saved->name);
    e->version = saved->version;
    n->last_version = e->version > n->last_version ? e->version : n->last_version;
    e->published_ms = saved->published_ms;
    e->expires_ms = saved->expires_ms;
    e->saved = saved->saved;
    return TD_OK;
}

void names_forget(object *o) {
    for (name_entry *e = LIST_FIRST(&o->weak_names), *next; e; e = next) {
        next = LIST_NEXT(e, weak_link);
        delete_entry(e->owner, e);
    }
}

void names_deinit(names *n) {
    names_delete_prefix(n, text_of(""));
    table_for_each(name_entry, stem, &n->entries) {
        delete_entry(n, stem);
    }
}

size_t names_delete(names *n, text name) {
    name_entry *e = names_find(n, name);
    if (!e)
        return 0;
    delete_entry(n, e);
    return 1;
}

static void take_walk(names *n, walk *w) {
    table_cursor cursor;
    table_cursor_open(&cursor, &n->entries);
    list_append(&n->walks, &w->link);
    const uint64_t last_position = n->last_position;
    for (name_entry *e; (e = table_cursor_next(&cursor)) && e->position <= last_position; chore_pause()) {
        const uint64_t position = e->position;
        if (is_ahead(w, e) && !w->visitor)
            delete_entry(n, e);
        else if (is_ahead(w, e) && !is_deleted(e, w))
            show(w, e);
        w->position = position;
    }
    list_remove(&w->link);
    table_cursor_close(&cursor);
}

void names_visit(names *n, text prefix, name_visitor *visitor, void *context) {
    take_walk(n, &(walk){.prefix = prefix, .version = n->last_version, .visitor = visitor, .context = context});
}

size_t names_delete_prefix(names *n, text prefix) {
    walk w = {.prefix = prefix, .version = n->last_version};
    journal_key deletion = 0;
    if (chore_is_running() && prefix.length <= TD_MAX_NAME_BYTES) {
        journal_start(JOURNAL_DELETION);
        journal_add(saved_flag(n->is_hidden, SAVED_HIDDEN));
        journal_add_text(prefix);
        journal_add(w.version);
        journal_put(&deletion);
    }
    take_walk(n, &w);
    journal_drop(&deletion);
    return w.n_deleted;
}
