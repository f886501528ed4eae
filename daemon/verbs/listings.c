/* The verbs that tell a client about the daemon and its objects. protobuf-c's strings are not const, but packing only
 * reads them. */
#include "daemon/base/ledger.h"
#include "daemon/ops/tally.h"
#include "daemon/session/call.h"
#include "proto/protocol.h"

#include <inttypes.h>

static td_code fail_memory(td_status *st) { return td_fail_memory(st, "a reply"); }

/* n initialised messages, as the array of pointers that protobuf-c wants; or NULL. */
static void *new_messages(call *c, const ProtobufCMessageDescriptor *type, size_t n) {
    void **pointers = call_alloc(c, n, void *);
    char *messages = td_arena_alloc(&c->arena, n, type->sizeof_message);
    if (!pointers || !messages)
        return NULL;
    for (size_t i = 0; i < n; i++) {
        pointers[i] = messages + i * type->sizeof_message;
        protobuf_c_message_init(type, pointers[i]);
    }
    return pointers;
}

td_code op_hello(call *c, td_status *st) {
    session *s = c->session;
    const service *daemon = c->service;
    if (call_int(c, "protocol", 0) < 1)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected protocol to be 1 or more, got %" PRId64,
                       call_int(c, "protocol", 0));
    Tensord__Welcome **welcome = new_messages(c, &tensord__welcome__descriptor, 1);
    if (!welcome)
        return fail_memory(st);
    if (call_int(c, "shared_memory", false))
        TD_TRY(lessee_new(&s->lessee, daemon->devices.host, st));
    session_set_read_only(s, s->peer.read_only);
    session_save_as(s, s->id, s->saved_as.origin); /* A forked child has had its parent's pid until now. */
    session_set_label(s, call_text(c, "label"));
    s->greeted = true;
    log_debug("%s has connected", s->title);

    Tensord__Welcome *w = c->reply.welcome = *welcome;
    w->protocol = TD_PROTOCOL_VERSION;
    w->epoch = daemon->epoch;
    w->version = TD_VERSION;
    w->inline_bytes = (uint32_t)daemon->config->inline_bytes;
    w->memory_bytes = daemon->devices.host->limit_bytes;
    w->device = daemon->devices.preferred->name;
    w->read_only = s->peer.read_only;
    w->session = s->id;
    return TD_OK;
}

td_code op_length(call *c, td_status *st) {
    const object *o = call_input(c, "value")->object;
    const object_description about = o->methods->describe(o);
    if (about.why_no_length)
        return td_fail(st, TD_INVALID_ARGUMENT, "%s", about.why_no_length);
    if (about.tensor && about.tensor->shape.rank == 0)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a value with a length, got a scalar");
    c->reply.number = (uint64_t)(about.tensor ? about.tensor->shape.dims[0] : about.length);
    c->reply.first_index = (uint64_t)about.first_index;
    return TD_OK;
}

/* ---- Counters ---- */

typedef struct {
    const char *name;
    uint64_t value;
} counter;

static td_code list_counters(Tensord__Counter ***out, size_t *n_out, call *c, const counter *counters, size_t n,
                             td_status *st) {
    Tensord__Counter **listed = new_messages(c, &tensord__counter__descriptor, n);
    if (!listed)
        return fail_memory(st);
    for (size_t i = 0; i < n; i++) {
        listed[i]->name = (char *)counters[i].name;
        listed[i]->value = counters[i].value;
    }
    *out = listed;
    *n_out = n;
    return TD_OK;
}

td_code op_stats(call *c, td_status *st) {
    service *daemon = c->service;
    device *host = daemon->devices.host;
    prefetch_revoke(&daemon->prefetched);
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
        {"bookkeeping_bytes", ledger.used_bytes},
        {"journal_bytes", journal_size_bytes()},
        {"in_transit", daemon->registry.tickets.n_strong},
        {"waiters", n_waiters},
        {"requests", daemon->n_requests},
        {"buffers_allocated", buffers_allocated},
        {"buffers_forwarded", daemon->buffers_forwarded},
        {"jobs_run", jobs_run},
        {"jobs_threaded", memory.jobs_threaded},
    };
    return list_counters(&c->reply.counters, &c->reply.n_counters, c, counters, sizeof counters / sizeof *counters, st);
}

/* ---- Devices ---- */

static td_code add_device(call *c, device *d, td_status *st) {
    Tensord__Device *listed = c->reply.devices[c->reply.n_devices++];
    listed->name = d->name;
    listed->description = d->description;
    listed->available = true;
    if (d->methods->check) {
        td_status *failure = call_alloc(c, 1, td_status);
        if (!failure)
            return fail_memory(st);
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

td_code op_list_devices(call *c, td_status *st) {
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
    if (!(c->reply.devices = new_messages(c, &tensord__device__descriptor, most)))
        return fail_memory(st);
    prefetch_revoke(&c->service->prefetched);
    TD_TRY(add_device(c, set->host, st));
    for (device_kind *kind = set->kinds; kind < set->kinds + DEVICES_N_KINDS; kind++) {
        for (size_t i = 0; i < kind->n_found; i++)
            TD_TRY(add_device(c, kind->found[i], st));
        if (kind->n_found == 0) {
            Tensord__Device *missing = c->reply.devices[c->reply.n_devices++];
            missing->name = (char *)kind->prefix;
            missing->description = kind->why_none.message;
        }
    }
    return TD_OK;
}

/* ---- Ops ---- */

static Tensord__Parameter **list_parameters(call *c, const op_parameter *parameters, size_t n) {
    Tensord__Parameter **listed = new_messages(c, &tensord__parameter__descriptor, n);
    for (size_t i = 0; listed && i < n; i++) {
        listed[i]->name = (char *)parameters[i].name.bytes;
        listed[i]->type = parameters[i].type;
        listed[i]->optional = parameters[i].optional;
        if (parameters[i].count)
            listed[i]->count = (char *)parameters[i].count;
    }
    return listed;
}

static void list_tally(Tensord__Op *listed, tally *t) {
    listed->n_calls = t->n_calls;
    listed->n_failures = t->n_failures;
    listed->total_ns = t->total_ns;
    listed->max_ns = t->max_ns;
    listed->latencies = t->buckets;
    listed->n_latencies = t->n_calls ? TALLY_BUCKETS : 0;
}

td_code op_list_ops(call *c, td_status *st) {
    if (!(c->reply.ops = new_messages(c, &tensord__op__descriptor, op_table_size)))
        return fail_memory(st);
    for (const op *o = op_table; o < op_table + op_table_size; o++) {
        Tensord__Op *listed = c->reply.ops[c->reply.n_ops++];
        listed->name = (char *)o->name.bytes;
        listed->summary = (char *)o->summary;
        listed->parameters = list_parameters(c, o->parameters, listed->n_parameters = o->n_parameters);
        listed->outputs = list_parameters(c, o->outputs, listed->n_outputs = o->n_outputs);
        listed->mutates = (o->flags & OP_MUTATES) != 0;
        listed->waits = (o->flags & (OP_WAITS | OP_WAITS_FOR_ROOM)) != 0;
        listed->raw = (o->flags & OP_TENSORFLOW) != 0;
        list_tally(listed, tally_of(o));
        if (!listed->parameters || !listed->outputs)
            return fail_memory(st);
    }
    return TD_OK;
}
