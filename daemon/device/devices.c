#include "daemon/device/devices.h"

#include "daemon/base/waiter.h"
#include "daemon/device/host/host.h"
#include "proto/text.h"

#include <string.h>

static void init_kinds(device_kind kinds[DEVICES_N_KINDS], device_options options) {
    kinds[0] = (device_kind){.prefix = "gpu", .discover = cuda_discover, .options = options};
    kinds[1] = (device_kind){.prefix = "opencl", .discover = opencl_discover, .options = options};
    for (size_t i = 0; i < DEVICES_N_KINDS; i++)
        list_init(&kinds[i].waiters);
}

static void close_kind(device_kind *kind) {
    for (size_t i = 0; i < kind->n_found; i++)
        kind->found[i]->methods->close(kind->found[i]);
}

static bool ran_out(const device_kind *kind) { return kind->why_none.code == TD_RESOURCE_EXHAUSTED; }

/* Finds all devices or none, since one that is left out would stay out, and may change the numbers of the rest. */
static void discover(device_kind *kind) {
    const device_options options = kind->options;
    kind->why_none.code = TD_OK;
    kind->n_found = kind->discover(kind->found, DEVICES_MAX_PER_KIND, &options, &kind->why_none);
    if (ran_out(kind)) {
        close_kind(kind);
        kind->n_found = 0;
    }
}

static void announce(device_kind *kind) {
    kind->state = KIND_KNOWN;
    kind->searched_ns = uv_hrtime();
    for (size_t i = 0; i < kind->n_found; i++)
        log_info("found %s: %s", kind->found[i]->name, kind->found[i]->description);
    waiters_wake(&kind->waiters);
}

static void *search(void *context) {
    device_kind *kind = context;
    discover(kind);
    mailbox_post(kind->options.mailbox, &kind->searched);
    return NULL;
}

static void search_ended(mail *m) {
    device_kind *kind = container_of(m, device_kind, searched);
    pthread_join(kind->thread, NULL);
    announce(kind);
}

/* The search has a thread of its own, because libuv aborts if it cannot start its pool. */
list *devices_search(device_kind *kind, uint64_t asked_ns) {
    if (kind->state == KIND_UNKNOWN || (kind->state == KIND_KNOWN && ran_out(kind) && asked_ns > kind->searched_ns)) {
        kind->state = KIND_SEARCHING;
        kind->searched.deliver = search_ended;
        const int error = pthread_create(&kind->thread, NULL, search, kind);
        if (error) {
            td_status_set(&kind->why_none, TD_RESOURCE_EXHAUSTED, "cannot start a thread to look: %s", strerror(error));
            announce(kind);
        }
    }
    return kind->state == KIND_KNOWN ? NULL : &kind->waiters;
}

bool devices_are_searching(const devices *set) {
    for (size_t i = 0; i < DEVICES_N_KINDS; i++)
        if (set->kinds[i].state == KIND_SEARCHING)
            return true;
    return false;
}

device *devices_at(const devices *set, size_t number) {
    if (number-- == 0)
        return set->host;
    for (const device_kind *kind = set->kinds; kind < set->kinds + DEVICES_N_KINDS; kind++) {
        const size_t n = kind->state == KIND_KNOWN ? kind->n_found : 0;
        if (number < n)
            return kind->found[number];
        number -= n;
    }
    return NULL;
}

device_kind *devices_kind_of(devices *set, const char *name, size_t length) {
    for (device_kind *kind = set->kinds; kind < set->kinds + DEVICES_N_KINDS; kind++) {
        const size_t n = strlen(kind->prefix);
        if (length > n + 1 && memcmp(name, kind->prefix, n) == 0 && name[n] == ':')
            return kind;
    }
    return NULL;
}

td_code devices_find(device **out, devices *set, const char *name, size_t length, td_status *st) {
    device *d;
    for (size_t i = 0; (d = devices_at(set, i)); i++) {
        if (strlen(d->name) == length && memcmp(d->name, name, length) == 0) {
            *out = d;
            return TD_OK;
        }
    }
    const device_kind *kind = devices_kind_of(set, name, length);
    if (!kind)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a device such as cpu, gpu:0 or opencl:0, got '%s'",
                       TD_ESCAPED(name, length));
    if (ran_out(kind))
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "cannot look for %s: %s", TD_ESCAPED(name, length),
                       kind->why_none.message);
    if (kind->n_found == 0)
        return td_fail(st, TD_NOT_FOUND, "there is no device %s: %s", TD_ESCAPED(name, length), kind->why_none.message);
    return td_fail(st, TD_NOT_FOUND, "there is no device %s: the last of its kind is %s", TD_ESCAPED(name, length),
                   kind->found[kind->n_found - 1]->name);
}

td_code devices_init(devices *set, uv_loop_t *loop, const config *c, td_status *st) {
    *set = (devices){.loop = loop};
    init_kinds(set->kinds, (device_options){&set->mailbox, c->gpu_memory_bytes});
    TD_TRY(mailbox_init(&set->mailbox, loop, st));
    const host_options options = {c->memory_bytes, c->n_threads, c->chunk_bytes};
    if (host_new(&set->host, loop, &set->mailbox, &options, st) != TD_OK) {
        mailbox_close(&set->mailbox);
        return st->code;
    }
    device_kind *kind = devices_kind_of(set, c->device, strlen(c->device));
    if (kind) {
        discover(kind);
        announce(kind);
    }
    if (devices_find(&set->preferred, set, c->device, strlen(c->device), st) != TD_OK) {
        devices_close(set);
        return td_fail(st, st->code, "--device: %s", st->message);
    }
    return TD_OK;
}

void devices_close(devices *set) {
    for (size_t i = 0; i < DEVICES_N_KINDS; i++)
        close_kind(&set->kinds[i]);
    set->host->methods->close(set->host);
    mailbox_close(&set->mailbox);
}

void devices_print(FILE *to) {
    device_kind kinds[DEVICES_N_KINDS];
    init_kinds(kinds, (device_options){0});
    for (device_kind *kind = kinds; kind < kinds + DEVICES_N_KINDS; kind++) {
        discover(kind);
        if (kind->n_found == 0)
            fprintf(to, "%s: none (%s)\n", kind->prefix, kind->why_none.message);
        for (size_t i = 0; i < kind->n_found; i++)
            fprintf(to, "%s: %s\n", kind->found[i]->name, kind->found[i]->description);
        close_kind(kind);
    }
}
