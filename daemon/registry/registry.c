#include "daemon/registry/registry.h"

static void drop_records(object *o) {
    journal_begin();
    for (name_entry *e = LIST_FIRST(&o->weak_names); e; e = LIST_NEXT(e, weak_link))
        journal_drop(&e->saved);
    for (handle *h = LIST_FIRST(&o->handles); h; h = LIST_NEXT(h, link))
        journal_drop(&h->saved);
    journal_drop(&o->saved);
    journal_end();
}

void registry_withdraw(object *o) {
    o->withdrawn = true;
    drop_records(o);
}

void registry_forget(object *o) {
    o->withdrawn = false;
    journal_begin();
    drop_records(o);
    names_forget(o);
    journal_end();
}

void registry_reinstate(object *o) {
    o->withdrawn = false;
    if (!journal_is_on())
        return;
    journal_begin();
    object_save(o);
    for (name_entry *e = LIST_FIRST(&o->weak_names); e; e = LIST_NEXT(e, weak_link))
        name_save(e);
    journal_end();
}

/* A handle that is being moved is saved only if its request fails. */
static void save_handles(object *o) {
    for (handle *h = LIST_FIRST(&o->handles); h; h = LIST_NEXT(h, link))
        if (!h->mover)
            handle_save(h);
}

static void expire_name(names *n, text name) {
    registry_commit(container_of(n, registry, names), &(change){CHANGE_DELETE, .name = name}, &(uint64_t){0}, NULL);
}

static void expire_ticket(names *n, text ticket) {
    registry_commit(container_of(n, registry, tickets), &(change){CHANGE_END_TICKET, .name = ticket}, NULL, NULL);
}

void registry_init(registry *r, uv_loop_t *loop) {
    names_init(&r->names, loop, expire_name);
    names_init(&r->tickets, loop, expire_ticket);
    r->tickets.is_hidden = true;
    object_on_saved = save_handles;
    object_on_destroy = registry_forget;
}

void registry_deinit(registry *r) {
    names_deinit(&r->names);
    names_deinit(&r->tickets);
}

static td_code export(registry *r, const change *what, td_status *st) {
    if (!names_find_weak(&r->tickets, what->value))
        TD_TRY(names_set(&r->tickets, ticket_stem(what->name), what->value, true, 0, st));
    if (what->value->ephemeral)
        return TD_OK;
    return names_set(&r->tickets, what->name, what->value, false, what->ttl_ms, st);
}

static td_code apply(registry *r, const change *what, uint64_t *number, td_status *st) {
    switch (what->kind) {
    case CHANGE_NONE:
        break;
    case CHANGE_PUBLISH:
        TD_TRY(names_set(&r->names, what->name, what->value, what->value->ephemeral, what->ttl_ms, st));
        *number = r->names.last_version;
        waiters_wake(registry_name_waiters(what->name));
        break;
    case CHANGE_DELETE:
        *number = names_delete(&r->names, what->name);
        break;
    case CHANGE_DELETE_PREFIX:
        *number = names_delete_prefix(&r->names, what->name);
        break;
    case CHANGE_EXPORT:
        return export(r, what, st);
    case CHANGE_END_TICKET:
        if (!what->consumer)
            names_delete(&r->tickets, what->name);
        break;
    case CHANGE_END_TICKETS:
        *number = names_delete_prefix(&r->tickets, what->name);
        break;
    case CHANGE_WRITE:
    case CHANGE_READ:
    case CHANGE_ATTACH:
    case CHANGE_CLOSE:
        return what->target->methods->apply(what->target, what, number, st);
    }
    return TD_OK;
}

static void save_change(const change *what) {
    if (what->target && what->target->saved && journal_is_on())
        what->target->methods->save_change(what->target, what);
}

td_code registry_commit(registry *r, const change *what, uint64_t *number, td_status *st) {
    if (what->takes_turns)
        return apply(r, what, number, st);
    journal_begin();
    const td_code code = apply(r, what, number, st);
    if (code == TD_OK)
        save_change(what);
    journal_end();
    return code;
}

void registry_settle(registry *r, const change *taken, bool keep) {
    journal_begin();
    if (taken->target)
        taken->target->methods->settle(taken->target, taken, keep);
    else if (keep)
        names_delete(&r->tickets, taken->name);
    save_change(taken);
    journal_end();
}
