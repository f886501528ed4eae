#include "daemon/session/holders.h"

#include "daemon/memory/usage.h"
#include "daemon/session/call.h"

#include <stdio.h>

#define ANY_KIND (~0U)

static size_t count_handles(const usage *c, const table *handles, unsigned kinds) {
    size_t bytes = 0;
    table_for_each(entry, handles) {
        object *o = container_of(entry, handle, entry)->object;
        bytes += o && object_is(o, kinds) ? usage_count(c, o) : 0;
    }
    return bytes;
}

static size_t count_names(const usage *c, const service *s) {
    size_t bytes = 0;
    table_for_each(entry, &s->registry.names.entries) {
        bytes += usage_count(c, container_of(entry, name_entry, entry)->object);
    }
    return bytes;
}

static size_t count_tickets(const usage *c, const service *s) {
    size_t bytes = 0;
    table_for_each(entry, &s->registry.tickets.entries) {
        const name_entry *e = container_of(entry, name_entry, entry);
        bytes += e->weak ? 0 : usage_count(c, e->object);
    }
    return bytes;
}

static size_t count_detached(const usage *c, const service *s) {
    size_t bytes = 0;
    table_for_each(entry, &s->detached.by_session) {
        bytes += count_handles(c, &container_of(entry, detached_session, entry)->handles, ANY_KIND);
    }
    return bytes;
}

/* ---- ListHolders. A buffer counts once for each holder that reaches it ---- */

/* The holders that follow the clients. The leases come last, and no census finds those. */
static const struct {
    const char *kind;
    size_t (*count)(const usage *c, const service *s);
} others[] = {{"names", count_names}, {"tickets", count_tickets}, {"absent", count_detached}};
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
    const usage all = usage_start(NULL);
    h->view_bytes = count_handles(&all, &s->handles, KIND(VIEW));
    h->draft_bytes = count_handles(&all, &s->handles, KIND(DRAFT));
    h->size_bytes = h->view_bytes + h->draft_bytes + count_handles(&all, &s->handles, ANY_KIND);
    if (uses_gpus) {
        const usage host = usage_start(s->service->devices.host);
        h->gpu_bytes = h->size_bytes - count_handles(&host, &s->handles, ANY_KIND);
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
    const usage named = usage_start(NULL);
    (void)count_names(&named, daemon);
    list_for_each(node, &daemon->sessions) {
        const usage rest = usage_without(&named);
        h++->unnamed_bytes = count_handles(&rest, &container_of(node, session, service_link)->handles, ANY_KIND);
    }
    for (size_t i = 1; i < N_OTHERS; i++) {
        const usage rest = usage_without(&named);
        h[i].unnamed_bytes = others[i].count(&rest, daemon);
    }
}

td_code op_list_holders(call *c, td_status *st) {
    service *daemon = c->service;
    prefetch_revoke(&daemon->prefetched);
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
        const usage all = usage_start(NULL), host = usage_start(daemon->devices.host);
        h->size_bytes = others[i].count(&all, daemon);
        h->gpu_bytes = uses_gpus ? h->size_bytes - others[i].count(&host, daemon) : 0;
    }
    Tensord__Holder *leases = add_holder(c, storage, "leases");
    leases->size_bytes = leases->view_bytes = leases->unnamed_bytes =
        host_get_statistics(daemon->devices.host).leased_bytes;
    find_unnamed(storage, daemon);
    return TD_OK;
}

/* ---- The largest, for the error of a full device. A buffer counts only for the first to reach it ---- */

enum { N_HOLDERS = 3, HOLDER_BYTES = 88 };

typedef struct {
    size_t bytes;
    char who[HOLDER_BYTES];
} holder;

/* Where to say who it is, if it is among the largest so far. */
static char *rank(holder largest[N_HOLDERS], size_t bytes) {
    if (bytes <= largest[N_HOLDERS - 1].bytes)
        return NULL;
    size_t place = N_HOLDERS - 1;
    for (; place > 0 && largest[place - 1].bytes < bytes; place--)
        largest[place] = largest[place - 1];
    largest[place].bytes = bytes;
    return largest[place].who;
}

static void find_largest(holder largest[N_HOLDERS], const service *s, const device *d) {
    const usage count = usage_start(d);
    char *who;
    table_for_each(entry, &s->registry.names.entries) {
        const name_entry *e = container_of(entry, name_entry, entry);
        if ((who = rank(largest, usage_count(&count, e->object))))
            snprintf(who, HOLDER_BYTES, "'%s'", td_text_escape((char[80]){0}, 80, e->name.bytes, e->name.length));
    }
    list_for_each(node, &s->sessions) {
        const session *client = container_of(node, session, service_link);
        if ((who = rank(largest, count_handles(&count, &client->handles, ANY_KIND))))
            snprintf(who, HOLDER_BYTES, "%s", client->title);
    }
    if ((who = rank(largest, count_tickets(&count, s))))
        snprintf(who, HOLDER_BYTES, "references in transit (tensorctl ls --transit)");
    if ((who = rank(largest, count_detached(&count, s))))
        snprintf(who, HOLDER_BYTES, "clients that have not reconnected since the restart");
    if (d == s->devices.host && (who = rank(largest, host_get_statistics(s->devices.host).leased_bytes)))
        snprintf(who, HOLDER_BYTES, "views in closed clients and forked children");
}

static void find_holders(holders_note *note, const service *s, const device *d) {
    /* A census walks the whole store. Clients that retry on a large one must not keep the loop at it. */
    enum { SLOW_NS = 1000000, REST_FACTOR = 20 };
    const uint64_t start = uv_hrtime();
    if (note->counted == d && start < note->fresh_until_ns)
        return;
    holder largest[N_HOLDERS] = {0};
    find_largest(largest, s, d);
    size_t length = 0;
    note->text[0] = '\0';
    for (size_t i = 0; i < N_HOLDERS && largest[i].bytes && length < sizeof note->text; i++)
        length += (size_t)snprintf(note->text + length, sizeof note->text - length, "%s%s (%s)",
                                   i ? ", " : "; largest holders: ", largest[i].who, TD_SIZE_TEXT(largest[i].bytes));
    const uint64_t took = uv_hrtime() - start;
    note->counted = d;
    note->fresh_until_ns = took > SLOW_NS ? start + REST_FACTOR * took : 0;
}

void holders_name_largest(service *s, const device *d, td_status *st) {
    find_holders(&s->largest_holders, s, d);
    td_status_set(st, st->code, "%s%s", st->message, s->largest_holders.text);
}
