/* The daemon's settings, from its flags and its configuration file. A config owns nothing, so it can be copied. */
#ifndef DAEMON_BASE_CONFIG_H
#define DAEMON_BASE_CONFIG_H

#include "daemon/base/log.h"
#include "proto/status.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

enum { CONFIG_MAX_IDS = 256, CONFIG_TEXT_BYTES = 108, CONFIG_KEYS_BYTES = 256 };

/* Names of users and groups are looked up when the settings are read. */
typedef struct {
    size_t n;
    id_t ids[CONFIG_MAX_IDS];
} id_list;

typedef struct {
    char socket[CONFIG_TEXT_BYTES]; /* Empty for the default. */
    char device[CONFIG_TEXT_BYTES];
    size_t memory_bytes, gpu_memory_bytes, max_bookkeeping_bytes, inline_bytes, chunk_bytes;
    size_t n_threads, max_connections, max_handles, max_waiters, transit_seconds, ring_after;
    size_t socket_mode;
    id_list socket_group, read_only_users, read_only_groups;
    size_t owner_pid, ready_fd; /* 0 for none. */
    log_level log_level;
    const char *file; /* Points into argv. NULL for none. */
    bool file_is_missing, check, help, version;
    uint32_t given; /* The settings that are not left to their defaults. */
} config;

/* Starts from the defaults, and applies the flags and the file that they name. Flags before a bad one stay applied. */
td_code config_parse(config *out, int argc, char *const *argv, td_status *st);
bool config_is_given(const config *c, const char *key);
/* Prints the settings that were given, as a configuration file. */
void config_print(FILE *to, const config *c);
void config_print_help(FILE *to);

/* The keys that a reload has changed, with commas between. */
typedef struct {
    char applied[CONFIG_KEYS_BYTES], deferred[CONFIG_KEYS_BYTES];
} config_changes;

/* Puts the running values back into the settings of `next` that only a restart can change. */
config_changes config_prepare_reload(config *next, const config *running);

#endif
