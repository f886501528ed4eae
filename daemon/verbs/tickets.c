/* Tickets, which hand an object to another process. registry.h has their form. */
#include "daemon/verbs/verbs.h"

#include <inttypes.h>
#include <stdio.h>

enum { TICKET_BYTES = 64, STEM_BYTES = 33 };

td_code verb_export(call *c, td_status *st) {
    int64_t tree;
    TD_TRY(arg_int_within(&tree, &c->op, "tree", 1, TREE_MAX, 0, st));
    TD_TRY(call_place_literals(c, c->service->devices.preferred, st));
    object *value = arg_input(&c->op, "value")->object;
    TD_TRY(call_prepare_naming(c, value, st));
    /* The tree may have ended while that paused. */
    if (tree && !trees_use(&c->service->trees, (uint64_t)tree))
        return td_fail(st, TD_FAILED_PRECONDITION, "expected a tree that WatchTree has given a member, got %" PRId64,
                       tree);
    char *ticket = TRY_ALLOC(&c->plan, TICKET_BYTES, char, st);
    /* A ticket is random, so that no other daemon makes the same one, and nobody can spend one by guessing it. */
    uint64_t random[3];
    const int error = uv_random(NULL, NULL, random, sizeof random, 0, NULL);
    if (error)
        return td_fail(st, TD_INTERNAL, "cannot get a random number: %s", uv_strerror(error));
    const name_entry *stem = names_find_weak(&c->service->registry.tickets, value);
    if (stem)
        snprintf(ticket, STEM_BYTES, "%.*s", (int)stem->name.length, stem->name.bytes);
    else
        snprintf(ticket, STEM_BYTES, "%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    char prefix[TREE_DIGITS + 2] = "";
    if (tree)
        tree_ticket_prefix(prefix, (uint64_t)tree);
    snprintf(ticket + strlen(ticket), TICKET_BYTES - STEM_BYTES, "-%s%016" PRIx64, prefix, random[2]);
    c->reply.message.ticket = (ProtobufCBinaryData){strlen(ticket), (uint8_t *)ticket};
    c->change = (change){CHANGE_EXPORT, .name = text_of(ticket), .value = value,
                         .ttl_ms = c->service->config->transit_seconds * 1000};
    return TD_OK;
}

td_code verb_import(call *c, td_status *st) {
    const text ticket = arg_text(&c->op, "ticket");
    const names *tickets = &c->service->registry.tickets;
    const name_entry *stem = names_find(tickets, ticket_stem(ticket));
    if (!stem || stem->object->withdrawn)
        return td_fail(
            st, TD_NOT_FOUND,
            "what the ticket '%s' stood for has gone: a ticket keeps it until it is first loaded, for at most %zu s "
            "(--transit-seconds), while its multiprocessing tree lives, and across a restart only in a descriptor "
            "store",
            ESCAPED(ticket), c->service->config->transit_seconds);
    if (stem->object->kind == OBJECT_FAILURE)
        return td_fail(st, TD_DATA_LOSS, "ticket '%s': %s", ESCAPED(ticket), failure_message(stem->object));
    c->op.outputs[0] = stem->object;
    if (names_find(tickets, ticket))
        c->change = (change){CHANGE_END_TICKET, .name = ticket, .consumer = call_consumer(c)};
    return TD_OK;
}

td_code verb_watch_tree(call *c, td_status *st) {
    trees *all = &c->service->trees;
    int64_t tree, key;
    TD_TRY(arg_int_within(&tree, &c->op, "tree", 1, TREE_MAX, 0, st));
    TD_TRY(arg_int_within(&key, &c->op, "member", 1, INT64_MAX, 0, st));
    trees_use(all, (uint64_t)tree);
    if (trees_has_member(all, (uint64_t)tree, (uint64_t)key))
        return TD_OK;
    TD_TRY(c->session->transport->check_room_for_descriptor(c->session, st));
    return trees_await_member(&c->reply.descriptor, all, (uint64_t)tree, (uint64_t)key,
                              c->service->config->transit_seconds * 1000, st);
}
