#include "daemon/base/config.h"

#include "daemon/base/keyfile.h"
#include "daemon/base/machine.h"
#include "daemon/base/setting.h"
#include "daemon/base/text.h"
#include "proto/protocol.h"
#include "proto/resources.h"

#include <limits.h>

#define MAX_SIZE ((size_t)1 << 46) /* Segments for more would not fit in the address space. */

typedef struct {
    const char *name, *placeholder, *help;
    enum { LIVE, AT_START, FLAG_ONLY } scope; /* A reload changes the LIVE settings. */
    size_t offset, size;
    setting_type type;
} setting;

#define AT(field, kind, least, most)                                                                                   \
    offsetof(config, field), sizeof((config *)NULL)->field, { SETTING_##kind, least, most }
static const setting settings[] = {
    {"config", "FILE", "Read settings from a file, which may be missing if - is before its name", FLAG_ONLY,
     AT(file, FILE, 0, 0)},
    {"check-config", "[FILE]", "Print the settings as understood, or what is wrong with them, and exit", FLAG_ONLY,
     AT(check, SWITCH, 0, 0)},
    {"socket", "PATH", "Where to listen (default: $TENSORD_SOCKET, else the user's or the system's socket)", AT_START,
     AT(socket, SOCKET, 0, 0)},
    {"socket-mode", "MODE", "The socket's permissions, in octal (default: 0600)", LIVE, AT(socket_mode, MODE, 0, 0777)},
    {"socket-group", "GROUP", "The socket's group", LIVE, AT(socket_group, GROUPS, 0, 1)},
    {"read-only-users", "LIST", "Users who can change nothing that others see", LIVE,
     AT(read_only_users, USERS, 0, CONFIG_MAX_IDS)},
    {"read-only-groups", "LIST", "The same for the members of groups", LIVE,
     AT(read_only_groups, GROUPS, 0, CONFIG_MAX_IDS)},
    {"memory", "SIZE", "Budget for tensors on the host, such as 8G or 25% (default: 50%)", LIVE,
     AT(memory_bytes, SIZE_OR_SHARE, 1 << 20, MAX_SIZE)},
    {"threads", "N", "Workers for large ops (default: one for each core, up to the CPU quota)", AT_START,
     AT(n_threads, NUMBER, 1, 1024)},
    {"device", "NAME", "Where new tensors go: cpu, gpu:N or opencl:N (default: cpu)", AT_START,
     AT(device, DEVICE, 0, 0)},
    {"gpu-memory", "SIZE", "Budget for tensors on each GPU (default: set by the device's size)", AT_START,
     AT(gpu_memory_bytes, SIZE, 1 << 20, MAX_SIZE)},
    {"max-bookkeeping", "SIZE", "Limit on the records of names, handles, slots and the like (default: 25%)", LIVE,
     AT(max_bookkeeping_bytes, SIZE_OR_SHARE, 1 << 20, MAX_SIZE)},
    {"max-connections", "N", "Limit on connections (default: 4096)", LIVE, AT(max_connections, NUMBER, 1, INT_MAX)},
    {"max-handles", "N", "Limit on each connection's handles (default: 4194304)", LIVE,
     AT(max_handles, NUMBER, 1, INT_MAX)},
    {"max-waiters", "N", "Limit on each connection's waiting requests (default: 8192)", LIVE,
     AT(max_waiters, NUMBER, 1, INT_MAX)},
    {"transit-seconds", "N", "The longest that a reference in transit keeps its tensor (default: 3600)", LIVE,
     AT(transit_seconds, NUMBER, 1, INT_MAX)},
    {"inline-bytes", "SIZE", "Larger tensors travel through shared memory (default: 32K)", AT_START,
     AT(inline_bytes, SIZE, 0, TD_MAX_PIECE_BYTES)},
    {"chunk-bytes", "SIZE", "Ops of over two chunks of this size go to the workers (default: 512K)", AT_START,
     AT(chunk_bytes, SIZE, 1, 1 << 30)},
    {"ring-after", "N", "Requests before a client gets a request ring; 0 is never (default: 64)", LIVE,
     AT(ring_after, NUMBER, 0, INT_MAX)},
    {"log-level", "LEVEL", "error, warning, info or debug (default: info)", LIVE, AT(log_level, LEVEL, 0, 0)},
    {"owner", "PID", "Exit when this process does", FLAG_ONLY, AT(owner_pid, NUMBER, 1, INT_MAX)},
    {"ready-fd", "FD", "Write \"ready\", or why the daemon cannot start, to this descriptor and close it", FLAG_ONLY,
     AT(ready_fd, NUMBER, 3, INT_MAX)},
    {"version", "", "Print the version and the devices, and exit", FLAG_ONLY, AT(version, SWITCH, 0, 0)},
    {"help", "", "Print this help and exit", FLAG_ONLY, AT(help, SWITCH, 0, 0)},
};
enum { N_SETTINGS = sizeof settings / sizeof *settings };
_Static_assert(N_SETTINGS <= 32, "config.given has a bit for each");

static uint32_t bit_of(const setting *s) { return UINT32_C(1) << (s - settings); }
static void *field_of(config *c, const setting *s) { return (char *)c + s->offset; }
static const void *value_of(const config *c, const setting *s) { return (const char *)c + s->offset; }

static bool differ(const config *a, const config *b, const setting *s) {
    return memcmp(value_of(a, s), value_of(b, s), s->size) != 0;
}

/* Whole names only: an abbreviation that works today could become ambiguous in a later release. */
static const setting *find_setting(text name) {
    for (const setting *s = settings; s < settings + N_SETTINGS; s++)
        if (text_equal(name, text_of(s->name)))
            return s;
    return NULL;
}

bool config_is_given(const config *c, const char *key) {
    const setting *s = find_setting(text_of(key));
    return s && c->given & bit_of(s);
}

/* ---- Flags ---- */

/* *argv is left at the last word taken. */
static td_code take_flag(config *c, char *const **argv, char *const *end, td_status *st) {
    const char *flag = strcmp(**argv, "-h") == 0 ? "--help" : **argv;
    const size_t length = strcspn(flag, "=");
    const setting *s = strncmp(flag, "--", 2) == 0 ? find_setting((text){flag + 2, length - 2}) : NULL;
    if (!s)
        return td_fail(st, TD_INVALID_ARGUMENT, "unknown flag '%s'; see tensord --help", TD_ESCAPED(flag, length));
    const char *value = flag[length] ? flag + length + 1 : NULL, *next = *argv + 1 < end ? (*argv)[1] : NULL;
    const bool is_switch = s->type.kind == SETTING_SWITCH, may_name_file = field_of(c, s) == &c->check;
    if (!value && next && (!is_switch || (may_name_file && next[0] != '-')))
        value = *++*argv;
    if (may_name_file && value) {
        c->file = value;
        value = NULL;
    }
    if (!value && !is_switch)
        return td_fail(st, TD_INVALID_ARGUMENT, "--%s: expected a %s after it", s->name, s->placeholder);
    if (setting_parse(field_of(c, s), s->type, value, st) != TD_OK)
        return td_fail(st, TD_INVALID_ARGUMENT, "--%s: %s", s->name, st->message);
    c->given |= bit_of(s);
    return TD_OK;
}

/* ---- The file ---- */

typedef struct {
    config values, scratch;
    size_t lines[N_SETTINGS]; /* The line that set each setting, or 0. */
} reading;

static td_code take_entry(void *context, const keyfile_entry *entry, td_status *st) {
    reading *r = context;
    const setting *s = find_setting(text_of(entry->key));
    if (!s)
        return td_fail(st, TD_INVALID_ARGUMENT, "unknown key '%s'; the keys are the flags in tensord --help",
                       TD_QUOTED(entry->key));
    if (s->scope == FLAG_ONLY)
        return td_fail(st, TD_INVALID_ARGUMENT, "%s can only be a flag", s->name);
    /* Nothing expands ~ or $HOME here, and a service has no folder of its own to start from. */
    if (s->type.kind == SETTING_SOCKET && entry->value[0] != '/')
        return td_fail(st, TD_INVALID_ARGUMENT, "%s: expected a path that starts with /, got '%s'", s->name,
                       TD_QUOTED(entry->value));
    if (setting_parse(field_of(&r->scratch, s), s->type, entry->value, st) != TD_OK)
        return td_fail(st, TD_INVALID_ARGUMENT, "%s: %s", s->name, st->message);
    /* A second list of users may be meant to add to the first or to replace it, and a wrong guess grants access. */
    size_t *line = &r->lines[s - settings];
    if (*line && differ(&r->scratch, &r->values, s))
        return td_fail(st, TD_INVALID_ARGUMENT, "%s has another value on line %zu; keep one line", s->name, *line);
    memcpy(field_of(&r->values, s), value_of(&r->scratch, s), s->size);
    *line = entry->line;
    return TD_OK;
}

static td_code read_file(config *c, td_status *st) {
    const bool is_optional = c->file[0] == '-';
    c->file += is_optional;
    reading r = {0};
    const td_code code = keyfile_read(c->file, take_entry, &r, st);
    c->file_is_missing = code == TD_NOT_FOUND && is_optional;
    if (code != TD_OK)
        return c->file_is_missing ? TD_OK : code;
    for (const setting *s = settings; s < settings + N_SETTINGS; s++) {
        if (r.lines[s - settings] && !(c->given & bit_of(s))) {
            memcpy(field_of(c, s), value_of(&r.values, s), s->size);
            c->given |= bit_of(s);
        }
    }
    return TD_OK;
}

td_code config_parse(config *out, int argc, char *const *argv, td_status *st) {
    const size_t machine_bytes = machine_memory_bytes();
    *out = (config){.device = "cpu",
                    .memory_bytes = machine_bytes / 2,
                    .max_bookkeeping_bytes = machine_bytes / 4,
                    .inline_bytes = 32 << 10,
                    .chunk_bytes = 512 << 10,
                    .n_threads = td_cores_count(),
                    .max_connections = 4096,
                    .max_handles = 1 << 22,
                    .max_waiters = 8192,
                    .transit_seconds = 3600,
                    .ring_after = 64,
                    .socket_mode = 0600,
                    .log_level = LOG_LEVEL_INFO};
    for (char *const *word = argv + 1; word < argv + argc; word++)
        TD_TRY(take_flag(out, &word, argv + argc, st));
    if (out->help || out->version)
        return TD_OK;
    if (out->check && !out->file)
        return td_fail(st, TD_INVALID_ARGUMENT, "--check-config: expected a FILE after it, or --config");
    return out->file ? read_file(out, st) : TD_OK;
}

/* ---- Reloading ---- */

static void add_key(char keys[CONFIG_KEYS_BYTES], const setting *s) {
    const size_t length = strlen(keys);
    snprintf(keys + length, CONFIG_KEYS_BYTES - length, "%s%s", length ? ", " : "", s->name);
}

config_changes config_prepare_reload(config *next, const config *running) {
    config_changes changes = {0};
    for (const setting *s = settings; s < settings + N_SETTINGS; s++) {
        if (!differ(next, running, s))
            continue;
        add_key(s->scope == LIVE ? changes.applied : changes.deferred, s);
        if (s->scope != LIVE)
            memcpy(field_of(next, s), value_of(running, s), s->size);
    }
    return changes;
}

/* ---- Printing ---- */

void config_print(FILE *to, const config *c) {
    for (const setting *s = settings; s < settings + N_SETTINGS; s++) {
        if (s->scope != FLAG_ONLY && c->given & bit_of(s)) {
            fprintf(to, "%s = ", s->name);
            setting_print(to, s->type, value_of(c, s));
            fputc('\n', to);
        }
    }
}

void config_print_help(FILE *to) {
    fputs("Usage: tensord [FLAG]...\n\nHolds tensors for the processes of this host, and runs ops on them.\n\n", to);
    for (const setting *s = settings; s < settings + N_SETTINGS; s++)
        fprintf(to, "  --%s %-*s%s\n", s->name, 22 - (int)strlen(s->name), s->placeholder, s->help);
    fputs("\nK, M, G and T are powers of 1024. A share is of RAM, or of the cgroup's limit if that is lower.\n"
          "A file has lines such as \"memory = 8G\", whose keys are the flags' names. Flags win. SIGHUP reloads it.\n",
          to);
}
