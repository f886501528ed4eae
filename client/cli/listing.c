#include "client/cli/listing.h"

#include "client/lib/bindings.h"

#include <fnmatch.h>
#include <stdlib.h>

/* Copies bytes into the listing's arena. Returns NULL if memory ran out. */
static void *keep(listing *s, const void *bytes, size_t size) {
    s->arena.max_heap_bytes = SIZE_MAX;
    void *copy = td_arena_alloc(&s->arena, size + 1, 1);
    s->out_of_memory |= !copy;
    return copy && size ? memcpy(copy, bytes, size) : copy;
}

static const char *keep_text(listing *s, const char *text) { return keep(s, text, strlen(text) + 1); }

static void gather(listing *s, const void *item, size_t size) {
    s->out_of_memory |= !td_stream_append(&s->gathered, item, size);
}

/* Makes an array of what has been gathered. `compare` may be NULL. */
static void *collect(size_t *n, listing *s, size_t size, int (*compare)(const void *, const void *)) {
    void *items = keep(s, s->gathered.data, s->gathered.end);
    *n = s->out_of_memory ? 0 : s->gathered.end / size;
    s->gathered.end = 0;
    if (compare && *n)
        qsort(items, *n, size, compare);
    return items;
}

static td_code outcome(const listing *s, td_status *st) {
    return s->out_of_memory ? td_fail_memory(st, "a listing") : TD_OK;
}
static int ascending(uint64_t a, uint64_t b) { return (a > b) - (a < b); }

void listing_deinit(listing *s) {
    td_stream_deinit(&s->gathered);
    td_arena_deinit(&s->arena);
}

/* ---- Names ---- */

static void gather_entry(void *context, const td_entry *entry) {
    listing *s = context;
    if (s->pattern && fnmatch(s->pattern, entry->name, 0) != 0)
        return;
    td_info info = *entry->info;
    info.shape = keep(s, info.shape, info.rank * sizeof *info.shape);
    info.device = keep_text(s, info.device);
    td_entry copy = *entry;
    copy.name = keep_text(s, entry->name);
    copy.info = keep(s, &info, sizeof info);
    gather(s, &copy, sizeof copy);
}

static int by_size(const void *a, const void *b) {
    const td_entry *x = a, *y = b;
    const int order = ascending(y->info->size_bytes, x->info->size_bytes);
    return order ? order : strcmp(x->name, y->name);
}

/* Versions rise with time, and no two are the same. */
static int by_age(const void *a, const void *b) {
    return ascending(((const td_entry *)b)->info->version, ((const td_entry *)a)->info->version);
}

td_code listing_fetch_names(listing *s, td_client *client, const char *prefix, const char *pattern, name_order order,
                            td_status *st) {
    s->pattern = pattern;
    td_request *r = td_request_new(client, "List");
    if (prefix)
        td_request_add_text(r, "prefix", prefix, strlen(prefix));
    if (s->in_transit)
        td_request_add_int(r, "tickets", true);
    TD_TRY(td_request_list(r, gather_entry, s, st));
    s->names = collect(&s->n_names, s, sizeof *s->names, order == BY_SIZE ? by_size : order == BY_AGE ? by_age : NULL);
    return outcome(s, st);
}

/* ---- Statistics ---- */

static void gather_counter(void *s, const td_counter *counter) {
    gather(s, &(td_counter){keep_text(s, counter->name), counter->value}, sizeof *counter);
}

static void gather_device(void *s, const td_device *device) {
    td_counter *counters = keep(s, device->counters, device->n_counters * sizeof *counters);
    for (size_t i = 0; counters && i < device->n_counters; i++)
        counters[i].name = keep_text(s, counters[i].name);
    td_device copy = *device;
    copy.name = keep_text(s, device->name);
    copy.description = keep_text(s, device->description);
    copy.counters = counters;
    gather(s, &copy, sizeof copy);
}

static void gather_op(void *s, const td_op *op) {
    if (op->n_calls == 0)
        return;
    td_op copy = *op;
    copy.name = keep_text(s, op->name);
    copy.summary = "";
    copy.n_parameters = copy.n_outputs = 0;
    copy.latencies = keep(s, op->latencies, op->n_latencies * sizeof *op->latencies);
    gather(s, &copy, sizeof copy);
}

td_code listing_fetch_counters(listing *s, td_client *client, td_status *st) {
    TD_TRY(td_stats(client, gather_counter, s, st));
    s->counters = collect(&s->n_counters, s, sizeof *s->counters, NULL);
    return outcome(s, st);
}

td_code listing_fetch_statistics(listing *s, td_client *client, td_status *st) {
    TD_TRY(listing_fetch_counters(s, client, st));
    TD_TRY(td_devices(client, gather_device, s, st));
    s->devices = collect(&s->n_devices, s, sizeof *s->devices, NULL);
    TD_TRY(td_ops(client, gather_op, s, st));
    s->ops = collect(&s->n_ops, s, sizeof *s->ops, NULL);
    return outcome(s, st);
}

uint64_t counters_value(const td_counter *counters, size_t n, const char *name) {
    for (size_t i = 0; i < n; i++)
        if (strcmp(counters[i].name, name) == 0)
            return counters[i].value;
    return 0;
}

uint64_t latency_quantile_ns(const td_op *op, double share) {
    uint64_t n_within = 0;
    for (size_t i = 0; i + 1 < op->n_latencies && latency_bound_ns(i) < op->max_ns; i++)
        if ((double)(n_within += op->latencies[i]) >= share * (double)op->n_calls)
            return latency_bound_ns(i);
    return op->max_ns;
}

/* ---- Holders ---- */

static bool is_client(const td_holder *h) { return strcmp(h->kind, "client") == 0; }

static void gather_holder(void *context, const td_holder *holder) {
    listing *s = context;
    s->n_clients += is_client(holder);
    td_holder copy = *holder;
    copy.kind = keep_text(s, holder->kind);
    copy.label = keep_text(s, holder->label);
    gather(s, &copy, sizeof copy);
}

static int by_holdings(const void *a, const void *b) {
    const td_holder *x = a, *y = b;
    if (is_client(x) != is_client(y))
        return is_client(x) ? -1 : 1;
    return x->size_bytes != y->size_bytes ? ascending(y->size_bytes, x->size_bytes)
                                          : ascending((uint64_t)x->pid, (uint64_t)y->pid);
}

td_code listing_fetch_holders(listing *s, td_client *client, td_status *st) {
    TD_TRY(td_holders(client, gather_holder, s, st));
    s->holders = collect(&s->n_holders, s, sizeof *s->holders, by_holdings);
    return outcome(s, st);
}
