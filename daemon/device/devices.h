/* The daemon's devices. Loading a GPU driver can take seconds, so each kind is looked for when it is first wanted, off
 * the loop. */
#ifndef DAEMON_DEVICE_DEVICES_H
#define DAEMON_DEVICE_DEVICES_H

#include "daemon/base/config.h"
#include "daemon/device/device.h"

enum { DEVICES_N_KINDS = 2, DEVICES_MAX_PER_KIND = 64 };

typedef struct {
    const char *prefix; /* "gpu", "opencl" */
    enum { KIND_UNKNOWN, KIND_SEARCHING, KIND_KNOWN } state;
    device *found[DEVICES_MAX_PER_KIND]; /* These three hold once the kind is known. */
    size_t n_found;
    td_status why_none;

    device_discover_fn *discover;
    device_options options;
    pthread_t thread;
    mail searched;
    uint64_t searched_ns;
    list waiters;
} device_kind;

typedef struct {
    uv_loop_t *loop;
    mailbox mailbox;
    device *host;
    device *preferred; /* Where new tensors go. */
    device_kind kinds[DEVICES_N_KINDS];
} devices;

/* Blocks while it looks for the configured device. Even if it fails, the loop must run before `set` is freed. */
td_code devices_init(devices *set, uv_loop_t *loop, const config *c, td_status *st);
/* No work, buffer or search may be left. The loop must run again before `set` is freed. */
void devices_close(devices *set);
bool devices_are_searching(const devices *set);

static inline bool devices_include_gpu(const devices *set) {
    for (const device_kind *kind = set->kinds; kind < set->kinds + DEVICES_N_KINDS; kind++)
        if (kind->state == KIND_KNOWN && kind->n_found)
            return true;
    return false;
}

/* The host, and then the devices found so far. NULL past the last. */
device *devices_at(const devices *set, size_t number);

/* NULL if the kind is known. Otherwise starts looking for it, and returns the waiters that are woken when it is. A
 * search that ran out of memory answers only those who had asked before it ended. */
list *devices_search(device_kind *kind, uint64_t asked_ns);
/* The kind that a device's name belongs to, or NULL. */
device_kind *devices_kind_of(devices *set, const char *name, size_t length);
/* If the name belongs to a kind of GPU, devices_search must have finished with that kind. */
td_code devices_find(device **out, devices *set, const char *name, size_t length, td_status *st);

/* For --version: looks for every kind, and prints a line for each device. */
void devices_print(FILE *to);

#endif
