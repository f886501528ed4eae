#include "daemon/registry/names.h"

#include "daemon/base/bookkeeping.h"
#include "daemon/objects/saved.h"

#include <stdlib.h>
#include <time.h>

void names_init(names *n, uv_loop_t *loop, void (*on_expiry)(names *n, text name)) {
    /* No daemon publishes a million times a second, so a later one starts above every version of an earlier one. */
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *n = (names){.last_version = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000,
                 .loop = loop,
                 .on_expiry = on_expiry};
}

name_entry *names_find(const names *n, text name) { return table_find(&n->entries, name.bytes, name.length); }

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

static bool is_listed(const name_entry *e, text prefix) {
    return !(e->owner->is_hidden && e->weak) && text_starts_with(name_as_listed(e), prefix);
}

static int compare(const void *left, const void *right) {
    const text a = name_as_listed(*(name_entry *const *)left), b = name_as_listed(*(name_entry *const *)right);
    const int order = memcmp(a.bytes, b.bytes, a.length < b.length ? a.length : b.length);
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

td_code names_list(const name_entry ***out, size_t *n_out, const names *n, text prefix, const object *value,
                   td_arena *arena, td_status *st) {
    const name_entry **found = td_arena_alloc(arena, table_count(&n->entries), sizeof *found);
    if (!found)
        return td_fail_memory(st, "a list of names");
    size_t n_found = 0;
    table_for_each(name_entry, e, &n->entries) {
        if (is_listed(e, prefix) && (!value || e->object == value))
            found[n_found++] = e;
    }
    qsort(found, n_found, sizeof *found, compare);
    *out = found;
    *n_out = n_found;
    return TD_OK;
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
    name_entry *e = names_find(n, name);
    if (!e) {
        TD_TRY(bookkeeping_check(name.length, st));
        if (!(e = table_add_new(&n->entries, sizeof *e, name.bytes, name.length)))
            return td_fail_memory(st, "a name");
        *e = (name_entry){e->entry, .owner = n, .name = {(char *)(e + 1), name.length}};
    }
    countdown *expiry = NULL;
    const td_code code = ttl_ms ? countdown_new(&expiry, n->loop, ttl_ms, expire, e, st) : TD_OK;
    if (code != TD_OK) {
        if (!e->object)
            delete_entry(n, e);
        return code;
    }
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

static name_entry *first_listed(name_entry *e, text prefix) {
    while (e && !is_listed(e, prefix))
        e = table_next(&e->entry);
    return e;
}

/* Deleting a ticket can delete stems, so the next entry to delete is found first. That entry is never a stem. */
size_t names_delete_prefix(names *n, text prefix) {
    size_t n_deleted = 0;
    for (name_entry *e = first_listed((void *)n->entries.first, prefix), *next; e; e = next, n_deleted++) {
        next = first_listed(table_next(&e->entry), prefix);
        delete_entry(n, e);
    }
    return n_deleted;
}
