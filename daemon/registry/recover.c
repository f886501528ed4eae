/* Rebuilding the registry from the journal, kind by kind, so that what a record refers to already exists. */
#include "daemon/objects/saved.h"
#include "daemon/registry/registry.h"

#include <stdlib.h>

static td_code recover_lost(recovery *v, journal_reader *r, td_status *st) {
    TD_TRY(journal_check(r, true, st));
    return recovery_lose(v, r->key, st);
}

static td_code recover_versions(recovery *v, journal_reader *r, td_status *st) {
    names *n = &v->registry->names;
    const uint64_t limit = journal_take(r, INT64_MAX / 2);
    n->last_version = limit > n->last_version ? limit : n->last_version;
    n->saved_limit = r->key;
    v->made[r->key] = v;
    return journal_check(r, true, st);
}

static td_code recover_name(recovery *v, journal_reader *r, td_status *st) {
    const uint64_t flags = journal_take(r, SAVED_WEAK | SAVED_HIDDEN);
    names *n = flags & SAVED_HIDDEN ? &v->registry->tickets : &v->registry->names;
    name_entry e = {.name = journal_take_text(r), .weak = flags & SAVED_WEAK, .saved = r->key};
    e.object = recovery_take_object(v, r, VALUE_KINDS | CONTAINER_KINDS);
    e.version = journal_take(r, INT64_MAX);
    e.published_ms = journal_take(r, UINT64_MAX);
    e.expires_ms = journal_take(r, UINT64_MAX);
    TD_TRY(journal_check(r, !names_find(n, e.name), st));
    if (e.expires_ms && e.expires_ms <= names_now_ms())
        return TD_OK;
    v->made[r->key] = v;
    return names_restore(n, &e, st);
}

static td_code finish_deletion(recovery *v, journal_reader *r, td_status *st) {
    names *n = journal_take(r, SAVED_HIDDEN) ? &v->registry->tickets : &v->registry->names;
    const text prefix = journal_take_text(r);
    const uint64_t version = journal_take(r, INT64_MAX);
    TD_TRY(journal_check(r, true, st));
    table_for_each(name_entry, e, &n->entries) {
        if (e->version <= version && name_is_listed(e, prefix)) {
            v->made[e->saved] = NULL;
            names_delete(n, e->name);
        }
    }
    return TD_OK;
}

static td_code recover_handle(recovery *v, journal_reader *r, td_status *st) {
    saved_client client = {.session = journal_take(r, UINT64_MAX)};
    client.origin = journal_take(r, UINT64_MAX);
    client.pid = (pid_t)journal_take(r, INT32_MAX);
    client.uid = (uid_t)journal_take(r, UINT32_MAX);
    const uint64_t number = journal_take(r, UINT64_MAX);
    object *value = recovery_take_object(v, r, VALUE_KINDS | CONTAINER_KINDS);
    TD_TRY(journal_check(r, true, st));
    table *handles;
    TD_TRY(detached_handles_of(&handles, v->detached, &client, st));
    handle *h = handle_find(handles, number);
    /* Two connections have claimed one session. Neither may get the other's object. */
    if (h) {
        h->object = object_unref(h->object);
        v->made[h->saved] = NULL;
        h->saved = 0;
        return TD_OK;
    }
    TD_TRY(handle_new(&h, handles, number, st));
    h->object = object_ref(value);
    h->saved = r->key;
    handle_unref(h);
    v->made[r->key] = v;
    return TD_OK;
}

static td_code recover_all(recovery *v, td_status *st) {
#define KIND_METHODS(NAME, prefix, ...) &prefix##_methods,
    static const object_methods *const kinds[] = {OBJECT_KINDS(KIND_METHODS)};
    TD_TRY(journal_check_kinds(st));
    TD_TRY(host_recover(v->host, v->made, st));
    TD_TRY(recovery_each(v, JOURNAL_LOST, recover_lost, st));
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (kinds[i]->recover)
            TD_TRY(kinds[i]->recover(v, st));
    TD_TRY(recovery_each(v, JOURNAL_VERSIONS, recover_versions, st));
    TD_TRY(recovery_each(v, JOURNAL_NAME, recover_name, st));
    TD_TRY(recovery_each(v, JOURNAL_DELETION, finish_deletion, st));
    return recovery_each(v, JOURNAL_HANDLE, recover_handle, st);
}

/* With the journal on, letting go makes it say what has been recovered and no more. */
static void let_go(recovery *v, size_t key_limit) {
    journal_begin();
    for (journal_key key = 1; key < key_limit; key++) {
        const journal_kind kind = journal_kind_of(key);
        if (kind != JOURNAL_NOTHING && !v->made[key])
            journal_drop_key(key);
        else if (kind != JOURNAL_LOST && recovery_is_lost(v->objects[key]))
            journal_put_numbers(&key, JOURNAL_LOST, NULL, 0);
        if (kind == JOURNAL_BUFFER)
            buffer_unref(v->made[key]);
        object_unref(v->objects[key]);
    }
    journal_end();
}

td_code registry_recover(registry *r, uv_loop_t *loop, device *host, detached_sessions *detached, td_status *st) {
    const size_t key_limit = journal_key_limit();
    recovery *v =
        &(recovery){loop, host, r, detached, calloc(key_limit, sizeof(object *)), calloc(key_limit, sizeof(void *))};
    if (!v->objects || !v->made) {
        free(v->objects);
        free(v->made);
        return td_fail_memory(st, "the restart journal's records");
    }
    td_code code = recover_all(v, st);
    if (code != TD_OK && code != TD_DATA_LOSS)
        td_status_set(st, code, "cannot recover what the restart journal lists: %s", st->message);
    if (code == TD_OK) /* With room to lose and drop every record, let_go cannot overflow the journal. */
        code = journal_reserve(2 * JOURNAL_LEAST_RECORD_BYTES * key_limit, st);
    journal_pause(code != TD_OK);
    let_go(v, key_limit);
    free(v->objects);
    free(v->made);
    if (code == TD_OK)
        host_finish_recovery(host);
    return code;
}
