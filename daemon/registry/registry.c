#include "daemon/registry/registry.h"

#include "daemon/registry/saved.h"

static void expire_name(names *n, text name) {
    registry_commit(container_of(n, registry, names), &(record){RECORD_DELETE, .name = name}, &(uint64_t){0}, NULL);
}

static void expire_ticket(names *n, text ticket) {
    registry_commit(container_of(n, registry, tickets), &(record){RECORD_END_TICKET, .name = ticket}, NULL, NULL);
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

static td_code export(registry *r, const record *change, td_status *st) {
    if (!names_find_weak(&r->tickets, change->value))
        TD_TRY(names_set(&r->tickets, registry_ticket_stem(change->name), change->value, true, 0, st));
    if (change->value->ephemeral)
        return TD_OK;
    return names_set(&r->tickets, change->name, change->value, false, change->ttl_ms, st);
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
static void change_slots(registry *r, const record *change) {
    array *a = array_of(change->target);
    const int64_t first = a->first;
    if (change->kind == RECORD_WRITE)
        array_write(a, &change->slots);
    else
        array_read(a, &change->slots, change->consumer != 0);
    for (size_t i = 0; i < change->slots.n && a->awaited; i++)
        waiters_wake(registry_slot_waiters(r, a, change->slots.indices[i]));
    for (int64_t index = first; index < a->first && a->awaited; index++)
        waiters_wake(registry_slot_waiters(r, a, index));
}

static void settle(registry *r, const record *change) {
    const bool keep = change->kind == RECORD_KEEP;
    if (change->target && change->target->kind == OBJECT_QUEUE)
        queue_settle(queue_of(change->target), change->item, keep);
    else if (change->target)
        array_settle(array_of(change->target), &change->slots, keep);
    else if (keep)
        names_delete(&r->tickets, change->name);
}

static void close_target(registry *r, object *target) {
    if (target->kind == OBJECT_QUEUE) {
        queue_close(queue_of(target));
    } else {
        array_close(array_of(target));
        wake_readers(r, array_of(target));
    }
}

static td_code apply(registry *r, const record *change, uint64_t *number, td_status *st) {
    switch (change->kind) {
    case RECORD_NONE:
        break;
    case RECORD_PUBLISH:
        TD_TRY(names_set(&r->names, change->name, change->value, change->value->ephemeral, change->ttl_ms, st));
        *number = r->names.last_version;
        waiters_wake(registry_name_waiters(r, change->name));
        break;
    case RECORD_DELETE:
        *number = names_delete(&r->names, change->name);
        break;
    case RECORD_DELETE_PREFIX:
        *number = names_delete_prefix(&r->names, change->name);
        break;
    case RECORD_EXPORT:
        return export(r, change, st);
    case RECORD_END_TICKET:
        if (!change->consumer)
            names_delete(&r->tickets, change->name);
        break;
    case RECORD_END_TICKETS:
        *number = names_delete_prefix(&r->tickets, change->name);
        break;
    case RECORD_WRITE:
    case RECORD_READ:
        change_slots(r, change);
        break;
    case RECORD_GRADIENT:
        TD_TRY(array_add_gradient(array_of(change->target), change->name, array_of(change->value), st));
        wake_readers(r, array_of(change->target)); /* The array has stopped growing. */
        break;
    case RECORD_PUT:
        return queue_put(queue_of(change->target), change->value, number, st);
    case RECORD_TAKE:
        queue_take(queue_of(change->target), change->consumer);
        break;
    case RECORD_KEEP:
    case RECORD_UNDO:
        settle(r, change);
        break;
    case RECORD_CLOSE:
        close_target(r, change->target);
        break;
    }
    return TD_OK;
}

td_code registry_commit(registry *r, const record *change, uint64_t *number, td_status *st) {
    journal_begin();
    const td_code code = apply(r, change, number, st);
    if (code == TD_OK && change->target && change->target->saved)
        save_change(change);
    journal_end();
    return code;
}
