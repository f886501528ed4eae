/* Handing objects to another process: with a ticket, or to a forked child with all of a connection's handles. */
#include "daemon/ops/call/call.h"

#include <inttypes.h>
#include <stdio.h>

enum { TICKET_BYTES = 64 };

td_code op_export(call *c, td_status *st) {
    TD_TRY(call_place_literals(c, c->service->devices.preferred, st));
    object *value = call_input(c, "value")->object;
    TD_TRY(call_prepare_naming(c, value, st));
    char *ticket = call_alloc(c, TICKET_BYTES, char);
    if (!ticket)
        return td_fail_memory(st, "a ticket");
    /* Random, so that no other daemon makes the same ticket, and nobody can spend one that they were not given. */
    uint64_t random[3];
    const int error = uv_random(NULL, NULL, random, sizeof random, 0, NULL);
    if (error)
        return td_fail(st, TD_INTERNAL, "cannot get a random number: %s", uv_strerror(error));
    const name_entry *stem = names_find_weak(&c->service->registry.tickets, value);
    if (stem)
        snprintf(ticket, TICKET_BYTES, "%.*s-%016" PRIx64, (int)stem->name.length, stem->name.bytes, random[2]);
    else
        snprintf(ticket, TICKET_BYTES, "%016" PRIx64 "%016" PRIx64 "-%016" PRIx64, random[0], random[1], random[2]);
    c->reply.ticket = (ProtobufCBinaryData){strlen(ticket), (uint8_t *)ticket};
    c->record = (record){RECORD_EXPORT, .name = text_of(ticket), .value = value,
                         .ttl_ms = c->service->config->transit_seconds * 1000};
    return TD_OK;
}

td_code op_import(call *c, td_status *st) {
    const text ticket = call_text(c, "ticket");
    const names *tickets = &c->service->registry.tickets;
    const name_entry *stem = names_find(tickets, registry_ticket_stem(ticket));
    if (!stem || stem->object->withdrawn)
        return td_fail(
            st, TD_NOT_FOUND,
            "what the ticket '%s' stood for has gone: a ticket keeps it only until it is first loaded, for at "
            "most %zu s (--transit-seconds), and across a restart only in a descriptor store",
            ESCAPED(ticket), c->service->config->transit_seconds);
    if (stem->object->kind == OBJECT_FAILURE)
        return td_fail(st, TD_DATA_LOSS, "ticket '%s': %s", ESCAPED(ticket), failure_message(stem->object));
    c->outputs[0] = stem->object;
    if (names_find(tickets, ticket))
        c->record = (record){RECORD_END_TICKET, .name = ticket, .consumer = call_consumer(c)};
    return TD_OK;
}

static td_code copy_handle(session *child, const handle *h, td_status *st) {
    if (h->object && (h->object->kind == OBJECT_DRAFT || h->object->kind == OBJECT_VIEW))
        return TD_OK;
    static const td_status unfinished = {.code = TD_CANCELLED,
                                         .message = "the request was still waiting when the process forked"};
    handle *copy;
    TD_TRY(handle_new(&copy, &child->handles, h->number, st));
    session_set_handle(child, copy, h->object ? object_ref(h->object) : failure_new(&unfinished));
    handle_unref(copy);
    return TD_OK;
}

/* After a failure the descriptor is closed, which ends the child's connection. */
td_code op_fork(call *c, td_status *st) {
    session *parent = c->session, *child;
    TD_TRY(handles_check_room(0, table_count(&parent->handles), st));
    TD_TRY(parent->link->check_room_for_descriptor(parent, st));
    TD_TRY(parent->link->open_child(&child, &c->descriptor, parent, st));
    child->family = parent->family;
    session_set_lasting(child, child->id, parent->lasting.family);
    c->reply.number = child->id;
    table_for_each(entry, &parent->handles) {
        TD_TRY(copy_handle(child, container_of(entry, handle, entry), st));
    }
    return TD_OK;
}
