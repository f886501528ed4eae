/* The verbs that tell a client about the daemon and its objects. protobuf-c's strings are not const, but packing only
 * reads them. */
#include "daemon/base/bookkeeping.h"
#include "daemon/session/holders.h"
#include "daemon/verbs/verbs.h"

#include <stdlib.h>

/* Sets *out to n initialised messages, as the array of pointers that protobuf-c wants. The messages are contiguous. */
static td_code new_messages(void *out, call *c, const ProtobufCMessageDescriptor *type, size_t n, td_status *st) {
    void **pointers = TRY_ALLOC(&c->plan, n, void *, st);
    char *messages = TRY_ALLOC(&c->plan, n * type->sizeof_message, char, st);
    for (size_t i = 0; i < n; i++) {
        pointers[i] = messages + i * type->sizeof_message;
        protobuf_c_message_init(type, pointers[i]);
    }
    memcpy(out, &pointers, sizeof pointers);
    return TD_OK;
}

td_code verb_length(call *c, td_status *st) {
    const object *o = arg_input(&c->op, "value")->object;
    const object_description about = o->methods->describe(o);
    if (about.why_no_length)
        return td_fail(st, TD_INVALID_ARGUMENT, "%s", about.why_no_length);
    if (about.tensor && about.tensor->shape.rank == 0)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a value with a length, got a scalar");
    c->reply.message.number = (uint64_t)(about.tensor ? about.tensor->shape.dims[0] : about.length);
    c->reply.message.first_index = (uint64_t)about.first_index;
    return TD_OK;
}

/* ---- Names ---- */

typedef struct {
    call *call;
    const object *value; /* Unless it is NULL, only its names are listed. */
    const object *last_held;
    bool has_container;
} listing;

static void add_name(const name_entry *e, void *context) {
    listing *l = context;
    call *c = l->call;
    const text name = name_as_listed(e);
    if (l->value && e->object != l->value)
        return;
    listed_name *copy = td_arena_alloc(&c->arena, 1, sizeof *copy + name.length);
    c->plan.lacks_memory |= !copy;
    if (!copy)
        return;
    const text own_name = {memcpy(copy + 1, name.bytes, name.length), name.length};
    *copy = (listed_name){own_name, e->object, e->version, e->published_ms, e->expires_ms, 0};
    c->reply.entries[c->reply.n_entries++] = copy;
    if (e->object != l->last_held)
        plan_hold(&c->plan, e->object);
    l->last_held = e->object;
    l->has_container |= object_is(e->object, CONTAINER_KINDS);
}

static int compare_names(const void *left, const void *right) {
    chore_pause();
    const text a = (*(listed_name *const *)left)->name, b = (*(listed_name *const *)right)->name;
    const int order = memcmp(a.bytes, b.bytes, a.length < b.length ? a.length : b.length);
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

static td_code count_contents(call *c) {
    if (usage_is_long() && !chore_is_running())
        return OP_IS_LONG;
    usage_begin();
    for (size_t i = 0; i < c->reply.n_entries; i++, chore_pause()) {
        listed_name *e = c->reply.entries[i];
        const usage contents = usage_start(NULL);
        e->contents_bytes = object_is(e->object, CONTAINER_KINDS) ? usage_count(&contents, e->object) : 0;
    }
    usage_end();
    return TD_OK;
}

td_code verb_list(call *c, td_status *st) {
    registry *r = &c->service->registry;
    names *listed = arg_int(&c->op, "tickets", false) ? &r->tickets : &r->names;
    TD_TRY(op_expect_items(table_count(&listed->entries)));
    listing l = {c, .value = arg_has(&c->op, "value") ? arg_input(&c->op, "value")->object : NULL};
    c->reply.entries = TRY_ALLOC(&c->plan, table_count(&listed->entries), listed_name *, st);
    c->reply.n_entries = 0;
    names_visit(listed, arg_text(&c->op, "prefix"), add_name, &l);
    if (c->plan.lacks_memory)
        return td_fail_memory(st, "a list of names");
    if (l.has_container)
        TD_TRY(count_contents(c));
    qsort(c->reply.entries, c->reply.n_entries, sizeof *c->reply.entries, compare_names);
    return TD_OK;
}

/* ---- Counters ---- */

typedef struct {
    const char *name;
    uint64_t value;
} counter;

static td_code list_counters(Tensord__Counter ***out, size_t *n_out, call *c, const counter *counters, size_t n,
                             td_status *st) {
    TD_TRY(new_messages(out, c, &tensord__counter__descriptor, n, st));
    *n_out = n;
    for (size_t i = 0; i < n; i++) {
        (*out)[i]->name = (char *)counters[i].name;
        (*out)[i]->value = counters[i].value;
    }
    return TD_OK;
}

td_code verb_stats(call *c, td_status *st) {
    service *daemon = c->service;
    device *host = daemon->devices.host;
    room_revoke_prefetched(&daemon->room);
    const host_statistics memory = host_get_statistics(host);
    size_t n_connections = 0, n_handles = 0, n_waiters = 0;
    list_for_each(node, &daemon->sessions) {
        const session *s = container_of(node, session, service_link);
        n_connections++;
        n_handles += table_count(&s->handles);
        n_waiters += table_count(&s->parked_by_id);
    }
    uint64_t buffers_allocated = 0, jobs_run = 0;
    const device *d;
    for (size_t i = 0; (d = devices_at(&daemon->devices, i)); i++) {
        buffers_allocated += d->buffers_allocated;
        jobs_run += d->jobs_run;
    }
    const counter counters[] = {
        {"bytes_in_use", host->in_use_bytes},
        {"bytes_limit", host->limit_bytes},
        {"bytes_resident", memory.resident_bytes},
        {"bytes_leased", memory.leased_bytes},
        {"segments", memory.n_segments},
        {"connections", n_connections},
        {"handles", n_handles},
        {"names", table_count(&daemon->registry.names.entries)},
        {"names_recovered", daemon->n_names_recovered},
        {"bookkeeping_bytes", bookkeeping.used_bytes},
        {"journal_bytes", journal_size_bytes()},
        {"in_transit", daemon->registry.tickets.n_strong},
        {"waiters", n_waiters},
        {"requests", daemon->n_requests},
        {"buffers_allocated", buffers_allocated},
        {"buffers_forwarded", daemon->buffers_forwarded},
        {"jobs_run", jobs_run},
        {"jobs_threaded", memory.jobs_threaded},
    };
    return list_counters(&c->reply.message.counters, &c->reply.message.n_counters, c, counters,
                         sizeof counters / sizeof *counters, st);
}

/* ---- Devices ---- */

static td_code add_device(call *c, device *d, td_status *st) {
    Tensord__Device *listed = c->reply.message.devices[c->reply.message.n_devices++];
    listed->name = d->name;
    listed->description = d->description;
    listed->available = true;
    if (d->methods->check) {
        td_status *failure = TRY_ALLOC(&c->plan, 1, td_status, st);
        listed->available = d->methods->check(d, failure) == TD_OK;
        listed->description = listed->available ? d->description : failure->message;
    }
    const counter counters[] = {
        {"bytes_in_use", d->in_use_bytes},           {"bytes_limit", d->limit_bytes},
        {"buffers_allocated", d->buffers_allocated}, {"jobs_run", d->jobs_run},
        {"bytes_uploaded", d->bytes_uploaded},       {"bytes_downloaded", d->bytes_downloaded},
    };
    return list_counters(&listed->counters, &listed->n_counters, c, counters, sizeof counters / sizeof *counters, st);
}

td_code verb_list_devices(call *c, td_status *st) {
    devices *set = &c->service->devices;
    list *searching = NULL;
    size_t most = 1;
    for (device_kind *kind = set->kinds; kind < set->kinds + DEVICES_N_KINDS; kind++) {
        list *waiters = devices_search(kind, c->start_ns);
        searching = waiters ? waiters : searching;
        most += waiters ? 0 : kind->n_found + 1;
    }
    if (searching)
        return call_block(c, searching);
    TD_TRY(new_messages(&c->reply.message.devices, c, &tensord__device__descriptor, most, st));
    room_revoke_prefetched(&c->service->room);
    TD_TRY(add_device(c, set->host, st));
    for (device_kind *kind = set->kinds; kind < set->kinds + DEVICES_N_KINDS; kind++) {
        for (size_t i = 0; i < kind->n_found; i++)
            TD_TRY(add_device(c, kind->found[i], st));
        if (kind->n_found == 0) {
            Tensord__Device *missing = c->reply.message.devices[c->reply.message.n_devices++];
            missing->name = (char *)kind->prefix;
            missing->description = kind->why_none.message;
        }
    }
    return TD_OK;
}

/* ---- Ops ---- */

static td_code list_parameters(Tensord__Parameter ***out, call *c, const op_parameter *parameters, size_t n,
                               td_status *st) {
#define WIRE_TYPE(NAME, ...) TENSORD__TYPE__TYPE_##NAME,
    static const Tensord__Type types[] = {PARAMETER_TYPES(WIRE_TYPE)};
    TD_TRY(new_messages(out, c, &tensord__parameter__descriptor, n, st));
    for (size_t i = 0; i < n; i++) {
        Tensord__Parameter *listed = (*out)[i];
        listed->name = (char *)parameters[i].name.bytes;
        listed->type = types[parameters[i].type];
        listed->optional = parameters[i].optional;
        if (parameters[i].count)
            listed->count = (char *)parameters[i].count;
    }
    return TD_OK;
}

td_code verb_list_ops(call *c, td_status *st) {
    TD_TRY(new_messages(&c->reply.message.ops, c, &tensord__op__descriptor, OP_N_ROWS, st));
    for (const op *o = op_table; o < op_table + OP_N_ROWS; o++) {
        Tensord__Op *listed = c->reply.message.ops[c->reply.message.n_ops++];
        listed->name = (char *)o->name.bytes;
        listed->summary = (char *)o->summary;
        TD_TRY(list_parameters(&listed->parameters, c, o->parameters, listed->n_parameters = o->n_parameters, st));
        TD_TRY(list_parameters(&listed->outputs, c, o->outputs, listed->n_outputs = o->n_outputs, st));
        listed->mutates = (o->flags & OP_MUTATES) != 0;
        listed->waits = (o->flags & (OP_WAITS | OP_WAITS_FOR_ROOM)) != 0;
        listed->raw = (o->flags & OP_TENSORFLOW) != 0;
        op_stats *t = &op_table_stats[o - op_table];
        listed->n_calls = t->n_calls;
        listed->n_failures = t->n_failures;
        listed->total_ns = t->total_ns;
        listed->max_ns = t->max_ns;
        listed->latencies = t->buckets;
        listed->n_latencies = t->n_calls ? OP_STATS_BUCKETS : 0;
    }
    return TD_OK;
}

/* ---- ListHolders. A buffer counts once for each holder that reaches it ---- */

/* The holders that follow the clients. The leases come last, and no count of objects finds those. */
static const struct {
    const char *kind;
    size_t (*count)(const usage *c, const service *s);
} others[] = {{"names", holders_count_names}, {"tickets", holders_count_tickets}, {"absent", holders_count_detached}};
enum { N_OTHERS = sizeof others / sizeof *others };

/* The later count may have found more. */
static size_t difference(size_t all, size_t part) { return all > part ? all - part : 0; }

static void describe_client(Tensord__Holder *h, session *s, char *label, bool uses_gpus) {
    h->kind = "client";
    h->pid = s->peer.pid;
    h->uid = s->peer.uid;
    h->label = (ProtobufCBinaryData){strlen(s->label), memcpy(label, s->label, sizeof s->label)};
    h->read_only = s->peer.read_only;
    h->n_handles = table_count(&s->handles);
    h->n_waiters = table_count(&s->parked_by_id);
    h->n_requests = s->n_requests;
    const usage all = usage_start(NULL);
    h->view_bytes = holders_count_handles(&all, &s->handles, KIND(VIEW));
    h->draft_bytes = holders_count_handles(&all, &s->handles, KIND(DRAFT));
    h->size_bytes = h->view_bytes + h->draft_bytes + holders_count_handles(&all, &s->handles, ANY_KIND);
    if (uses_gpus) {
        const usage host = usage_start(s->service->devices.host);
        h->gpu_bytes = difference(h->size_bytes, holders_count_handles(&host, &s->handles, ANY_KIND));
    }
}

static bool gpus_hold_memory(const devices *set) {
    const device *d;
    for (size_t i = 1; (d = devices_at(set, i)); i++)
        if (d->in_use_bytes)
            return true;
    return false;
}

/* This count comes last, since any other count would overwrite the stamps of the names. */
static void find_unnamed(Tensord__Holder *h, const service *daemon, size_t n_clients) {
    const usage named = usage_start(NULL);
    (void)holders_count_names(&named, daemon);
    for (const list *node = daemon->sessions.next; n_clients--; node = node->next, chore_pause()) {
        const usage rest = usage_without(&named);
        h++->unnamed_bytes =
            holders_count_handles(&rest, &container_of(node, session, service_link)->handles, ANY_KIND);
    }
    for (size_t i = 1; i < N_OTHERS; i++) {
        const usage rest = usage_without(&named);
        h[i].unnamed_bytes = others[i].count(&rest, daemon);
    }
}

/* The clients that connect meanwhile are left out. */
static td_code list_holders(call *c, td_status *st) {
    enum { LABEL_BYTES = sizeof c->session->label };
    service *daemon = c->service;
    room_revoke_prefetched(&daemon->room);
    size_t n_clients = 0;
    list_for_each(node, &daemon->sessions) {
        n_clients++;
    }
    c->reply.message.n_holders = n_clients + N_OTHERS + 1;
    TD_TRY(new_messages(&c->reply.message.holders, c, &tensord__holder__descriptor, c->reply.message.n_holders, st));
    char *labels = TRY_ALLOC(&c->plan, n_clients * LABEL_BYTES, char, st);
    Tensord__Holder *h = c->reply.message.holders[0];

    const bool uses_gpus = gpus_hold_memory(&daemon->devices);
    const list *node = daemon->sessions.next;
    for (size_t i = 0; i < n_clients; i++, node = node->next, chore_pause())
        describe_client(h++, container_of(node, session, service_link), labels + i * LABEL_BYTES, uses_gpus);
    for (size_t i = 0; i < N_OTHERS; i++, h++) {
        h->kind = (char *)others[i].kind;
        const usage all = usage_start(NULL), host = usage_start(daemon->devices.host);
        h->size_bytes = others[i].count(&all, daemon);
        h->gpu_bytes = uses_gpus ? difference(h->size_bytes, others[i].count(&host, daemon)) : 0;
    }
    h->kind = "leases";
    h->size_bytes = h->view_bytes = h->unnamed_bytes = host_get_statistics(daemon->devices.host).leased_bytes;
    find_unnamed(c->reply.message.holders[0], daemon, n_clients);
    return TD_OK;
}

td_code verb_list_holders(call *c, td_status *st) {
    if (usage_is_long() && !chore_is_running())
        return OP_IS_LONG;
    usage_begin();
    const td_code code = list_holders(c, st);
    usage_end();
    return code;
}
