/* The verbs of names. */
#include "daemon/base/store.h"
#include "daemon/verbs/verbs.h"
#include "proto/protocol.h"

#include <inttypes.h>
#include <stdio.h>

static td_code call_name(text *out, const call *c, td_status *st) {
    const text name = arg_text(&c->op, "name");
    if (name.length == 0 || name.length > TD_MAX_NAME_BYTES)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a name of 1 to %d bytes, got %zu", TD_MAX_NAME_BYTES,
                       name.length);
    if (!td_text_is_valid(name.bytes, name.length))
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a name in UTF-8 without a NUL, got '%s'", ESCAPED(name));
    *out = name;
    return TD_OK;
}

static td_code fail_missing(text name, td_status *st) {
    return td_fail(st, TD_NOT_FOUND, "nothing is named '%s'%s", ESCAPED(name),
                   store_was_lost() ? " (all earlier names were lost when the daemon restarted with a damaged journal)"
                                    : "");
}

static td_code check_not_lost(const name_entry *e, td_status *st) {
    if (e && e->object->kind == OBJECT_FAILURE)
        return td_fail(st, TD_DATA_LOSS, "'%s': %s. Publish it again, or delete it", ESCAPED(e->name),
                       failure_message(e->object));
    return TD_OK;
}

/* Nothing runs between this check and the commit. */
static td_code check_version(const call *c, text name, td_status *st) {
    const name_entry *e = names_find(&c->service->registry.names, name);
    const int64_t version = e ? (int64_t)e->version : 0;
    int64_t expected;
    TD_TRY(arg_int_within(&expected, &c->op, "if_version", 0, INT64_MAX, version, st));
    if (expected == version)
        return TD_OK;
    if (!e)
        return td_fail(st, TD_ABORTED, "expected '%s' at version %" PRId64 ", but nothing has that name", ESCAPED(name),
                       expected);
    if (expected == 0)
        return td_fail(st, TD_ABORTED, "expected nothing to be named '%s', got version %" PRId64, ESCAPED(name),
                       version);
    return td_fail(st, TD_ABORTED, "expected '%s' at version %" PRId64 ", got %" PRId64, ESCAPED(name), expected,
                   version);
}

td_code verb_publish(call *c, td_status *st) {
    text name;
    int64_t ttl_ms;
    TD_TRY(call_name(&name, c, st));
    TD_TRY(arg_int_within(&ttl_ms, &c->op, "ttl_ms", 1, INT64_MAX, 0, st));
    TD_TRY(call_place_literals(c, c->service->devices.preferred, st));
    c->change =
        (change){CHANGE_PUBLISH, .name = name, .value = arg_input(&c->op, "value")->object, .ttl_ms = (uint64_t)ttl_ms};
    TD_TRY(check_version(c, name, st));
    TD_TRY(call_prepare_naming(c, c->change.value, st));
    return chore_is_running() ? check_version(c, name, st) : TD_OK;
}

td_code verb_get(call *c, td_status *st) {
    registry *r = &c->service->registry;
    text name;
    int64_t seen;
    TD_TRY(call_name(&name, c, st));
    TD_TRY(arg_int_within(&seen, &c->op, "newer_than", 0, INT64_MAX, 0, st));
    const name_entry *e = names_find(&r->names, name);
    if (e && e->version > (uint64_t)seen) {
        c->op.outputs[0] = e->object;
        c->reply.version = e->version;
        return check_not_lost(e, st);
    }
    if (e)
        td_status_set(st, TD_FAILED_PRECONDITION, "expected a version of '%s' above %" PRId64 ", got %" PRIu64,
                      ESCAPED(name), seen, e->version);
    else
        (void)fail_missing(name, st);
    return call_wait(c, registry_name_waiters(name), st);
}

/* A ticket is dropped by its id, which is too little to import it by. A whole ticket will do too. */
static td_code drop_ticket(call *c, text id, td_status *st) {
    id = ticket_id(id);
    table_for_each(name_entry, e, &c->service->registry.tickets.entries) {
        if (!e->weak && text_equal(ticket_id(e->name), id) && names_find(e->owner, e->name)) {
            c->change = (change){CHANGE_END_TICKETS, .name = id};
            return TD_OK;
        }
    }
    return td_fail(st, TD_NOT_FOUND, "no reference in transit has the id '%s'", ESCAPED(id));
}

td_code verb_delete(call *c, td_status *st) {
    if (arg_has(&c->op, "name") == arg_has(&c->op, "prefix"))
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a name or a prefix, got %s",
                       arg_has(&c->op, "name") ? "both" : "neither");
    const bool of_tickets = arg_int(&c->op, "tickets", false);
    if (arg_has(&c->op, "prefix")) {
        const registry *r = &c->service->registry;
        TD_TRY(op_expect_items(table_count(of_tickets ? &r->tickets.entries : &r->names.entries)));
        c->change = (change){.kind = of_tickets ? CHANGE_END_TICKETS : CHANGE_DELETE_PREFIX,
                             .takes_turns = chore_is_running(),
                             .name = arg_text(&c->op, "prefix")};
        return TD_OK;
    }
    text name;
    TD_TRY(call_name(&name, c, st));
    if (of_tickets)
        return drop_ticket(c, name, st);
    c->change = (change){.kind = CHANGE_DELETE, .name = name};
    return names_find(&c->service->registry.names, name) ? TD_OK : fail_missing(name, st);
}

/* ---- Creating or opening ---- */

td_code named_find(object **out, const call *c, object_kind kind, td_status *st) {
    text name;
    *out = NULL;
    if (!arg_has(&c->op, "name"))
        return TD_OK;
    TD_TRY(call_name(&name, c, st));
    const name_entry *e = names_find(&c->service->registry.names, name);
    TD_TRY(check_not_lost(e, st));
    if (e && e->object->kind != kind)
        return td_fail(st, TD_FAILED_PRECONDITION, "expected '%s' to be %s, got %s", ESCAPED(name),
                       object_kind_name(kind), object_kind_name(e->object->kind));
    *out = e ? e->object : NULL;
    return TD_OK;
}

td_code named_return_new(call *c, object *o, td_status *st) {
    o->ephemeral = arg_int(&c->op, "ephemeral", false);
    if (arg_has(&c->op, "name"))
        c->change = (change){CHANGE_PUBLISH, .name = arg_text(&c->op, "name"), .value = o};
    return call_return_new(c, o, st);
}

td_code named_check_text(const call *c, const char *option, const char *has, const char *asked, td_status *st) {
    const text name = arg_text(&c->op, "name");
    if (strcmp(has, asked) != 0)
        return td_fail(st, TD_FAILED_PRECONDITION, "expected %s = %s, as '%s' has, got %s", option, has, ESCAPED(name),
                       asked);
    return TD_OK;
}

td_code named_check_number(const call *c, const char *option, int64_t has, int64_t asked, td_status *st) {
    char numbers[2][24];
    snprintf(numbers[0], sizeof *numbers, "%" PRId64, has);
    snprintf(numbers[1], sizeof *numbers, "%" PRId64, asked);
    return named_check_text(c, option, numbers[0], numbers[1], st);
}

td_code named_check_flag(const call *c, const char *option, bool has, bool asked, td_status *st) {
    return named_check_text(c, option, has ? "true" : "false", asked ? "true" : "false", st);
}
