/* ListHolders: who keeps the memory alive. A buffer counts once for each holder that reaches it. */
#include "daemon/ops/call/call.h"
#include "daemon/registry/census.h"

/* Kinds of object, as bits. */
enum { VIEWS = 1 << OBJECT_VIEW, DRAFTS = 1 << OBJECT_DRAFT, ANY = -1 };

static size_t count_handles(const census *c, const table *handles, int kinds) {
    size_t bytes = 0;
    table_for_each(entry, handles) {
        const object *o = container_of(entry, handle, entry)->object;
        bytes += o && kinds & 1 << o->kind ? census_count(c, o) : 0;
    }
    return bytes;
}

static size_t count_names(const census *c, const service *s) {
    size_t bytes = 0;
    table_for_each(entry, &s->registry.names.entries) {
        bytes += census_count(c, container_of(entry, name_entry, entry)->object);
    }
    return bytes;
}

static size_t count_tickets(const census *c, const service *s) {
    size_t bytes = 0;
    table_for_each(entry, &s->registry.tickets.entries) {
        const name_entry *e = container_of(entry, name_entry, entry);
        bytes += e->weak ? 0 : census_count(c, e->object);
    }
    return bytes;
}

static size_t count_absentees(const census *c, const service *s) {
    size_t bytes = 0;
    table_for_each(entry, &s->absentees.by_session) {
        bytes += count_handles(c, &container_of(entry, absentee, entry)->handles, ANY);
    }
    return bytes;
}

/* The holders that follow the clients. The leases come last, and no census finds those. */
static const struct {
    const char *kind;
    size_t (*count)(const census *c, const service *s);
} others[] = {{"names", count_names}, {"tickets", count_tickets}, {"absent", count_absentees}};
enum { N_OTHERS = sizeof others / sizeof *others };

static Tensord__Holder *add_holder(call *c, Tensord__Holder *storage, const char *kind) {
    Tensord__Holder *h = &storage[c->reply.n_holders];
    tensord__holder__init(h);
    h->kind = (char *)kind;
    return c->reply.holders[c->reply.n_holders++] = h;
}

static void describe_client(Tensord__Holder *h, session *s, bool uses_gpus) {
    h->pid = s->peer.pid;
    h->uid = s->peer.uid;
    h->label = (ProtobufCBinaryData){strlen(s->label), (uint8_t *)s->label};
    h->read_only = s->peer.read_only;
    h->n_handles = table_count(&s->handles);
    h->n_waiters = table_count(&s->parked_by_id);
    h->n_requests = s->n_requests;
    const census all = census_start(NULL);
    h->view_bytes = count_handles(&all, &s->handles, VIEWS);
    h->draft_bytes = count_handles(&all, &s->handles, DRAFTS);
    h->size_bytes = h->view_bytes + h->draft_bytes + count_handles(&all, &s->handles, ANY);
    if (uses_gpus) {
        const census host = census_start(s->service->devices.host);
        h->gpu_bytes = h->size_bytes - count_handles(&host, &s->handles, ANY);
    }
}

static bool gpus_hold_memory(const devices *set) {
    const device *d;
    for (size_t i = 1; (d = devices_at(set, i)); i++)
        if (d->in_use_bytes)
            return true;
    return false;
}

/* This comes last, since any other census would wipe out the marks of the names. */
static void find_unnamed(Tensord__Holder *h, const service *daemon) {
    const census named = census_start(NULL);
    (void)count_names(&named, daemon);
    list_for_each(node, &daemon->sessions) {
        const census rest = census_without(&named);
        h++->unnamed_bytes = count_handles(&rest, &container_of(node, session, service_link)->handles, ANY);
    }
    for (size_t i = 1; i < N_OTHERS; i++) {
        const census rest = census_without(&named);
        h[i].unnamed_bytes = others[i].count(&rest, daemon);
    }
}

td_code op_list_holders(call *c, td_status *st) {
    service *daemon = c->service;
    grants_revoke(&daemon->grants);
    size_t n = N_OTHERS + 1;
    list_for_each(node, &daemon->sessions) {
        n++;
    }
    Tensord__Holder *storage = call_alloc(c, n, Tensord__Holder);
    if (!storage || !(c->reply.holders = call_alloc(c, n, Tensord__Holder *)))
        return td_fail_memory(st, "a reply");

    const bool uses_gpus = gpus_hold_memory(&daemon->devices);
    list_for_each(node, &daemon->sessions) {
        describe_client(add_holder(c, storage, "client"), container_of(node, session, service_link), uses_gpus);
    }
    for (size_t i = 0; i < N_OTHERS; i++) {
        Tensord__Holder *h = add_holder(c, storage, others[i].kind);
        const census all = census_start(NULL), host = census_start(daemon->devices.host);
        h->size_bytes = others[i].count(&all, daemon);
        h->gpu_bytes = uses_gpus ? h->size_bytes - others[i].count(&host, daemon) : 0;
    }
    Tensord__Holder *leases = add_holder(c, storage, "leases");
    leases->size_bytes = leases->view_bytes = leases->unnamed_bytes =
        host_get_statistics(daemon->devices.host).leased_bytes;
    find_unnamed(storage, daemon);
    return TD_OK;
}
