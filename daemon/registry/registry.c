#include "daemon/registry/registry.h"

#include "daemon/registry/saved.h"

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
    for (size_t i = 0; i < REGISTRY_N_TOPICS; i++)
        list_init(&r->topics[i]);
}

void registry_deinit(registry *r) {
    names_deinit(&r->names);
    names_deinit(&r->tickets);
}

text registry_ticket_stem(text ticket) {
    const char *dash = memrchr(ticket.bytes, '-', ticket.length);
    return (text){ticket.bytes, dash ? (size_t)(dash - ticket.bytes) : 0};
}

text registry_ticket_id(text ticket) {
    const char *dash = memrchr(ticket.bytes, '-', ticket.length);
    return dash ? (text){dash + 1, ticket.length - (size_t)(dash + 1 - ticket.bytes)} : ticket;
}

static td_code export(registry *r, const change *what, td_status *st) {
    if (!names_find_weak(&r->tickets, what->value))
        TD_TRY(names_set(&r->tickets, registry_ticket_stem(what->name), what->value, true, 0, st));
    if (what->value->ephemeral)
        return TD_OK;
    return names_set(&r->tickets, what->name, what->value, false, what->ttl_ms, st);
}

list *registry_name_waiters(registry *r, text name) {
    return &r->topics[table_hash(name.bytes, name.length) % REGISTRY_N_TOPICS];
}

list *registry_slot_waiters(registry *r, array *a, int64_t index) {
    a->awaited = true;
    const uint64_t key[] = {(uintptr_t)a, (uint64_t)index};
    return &r->topics[table_hash(key, sizeof key) % REGISTRY_N_TOPICS];
}

static void wake_readers(registry *r, const array *a) {
    for (size_t i = 0; i < REGISTRY_N_TOPICS && a->awaited; i++)
        waiters_wake(&r->topics[i]);
}

/* A slot that has been read or dropped will get no more writes, so its readers are woken too, to fail. */
static void change_slots(registry *r, const change *what) {
    array *a = array_of(what->target);
    const int64_t first = a->first;
    if (what->kind == CHANGE_WRITE)
        array_write(a, &what->slots);
    else
        array_read(a, &what->slots, what->consumer != 0);
    for (size_t i = 0; i < what->slots.n && a->awaited; i++)
        waiters_wake(registry_slot_waiters(r, a, what->slots.indices[i]));
    for (int64_t index = first; index < a->first && a->awaited; index++)
        waiters_wake(registry_slot_waiters(r, a, index));
}

static void settle(registry *r, const change *what) {
    const bool keep = what->kind == CHANGE_KEEP;
    if (what->target && what->target->kind == OBJECT_QUEUE)
        queue_settle(queue_of(what->target), what->item, keep);
    else if (what->target)
        array_settle(array_of(what->target), &what->slots, keep);
    else if (keep)
        names_delete(&r->tickets, what->name);
}

static void close_target(registry *r, object *target) {
    if (target->kind == OBJECT_QUEUE) {
        queue_close(queue_of(target));
    } else {
        array_close(array_of(target));
        wake_readers(r, array_of(target));
    }
}

static td_code apply(registry *r, const change *what, uint64_t *number, td_status *st) {
    switch (what->kind) {
    case CHANGE_NONE:
        break;
    case CHANGE_PUBLISH:
        TD_TRY(names_set(&r->names, what->name, what->value, what->value->ephemeral, what->ttl_ms, st));
        *number = r->names.last_version;
        waiters_wake(registry_name_waiters(r, what->name));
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
        change_slots(r, what);
        break;
    case CHANGE_GRADIENT:
        TD_TRY(array_add_gradient(array_of(what->target), what->name, array_of(what->value), st));
        wake_readers(r, array_of(what->target)); /* The array has stopped growing. */
        break;
    case CHANGE_PUT:
        return queue_put(queue_of(what->target), what->value, number, st);
    case CHANGE_TAKE:
        queue_take(queue_of(what->target), what->consumer);
        break;
    case CHANGE_KEEP:
    case CHANGE_UNDO:
        settle(r, what);
        break;
    case CHANGE_CLOSE:
        close_target(r, what->target);
        break;
    }
    return TD_OK;
}

td_code registry_commit(registry *r, const change *what, uint64_t *number, td_status *st) {
    journal_begin();
    const td_code code = apply(r, what, number, st);
    if (code == TD_OK && what->target && what->target->saved)
        save_change(what);
    journal_end();
    return code;
}
