#include "client/cli/cli.h"
#include "client/cli/suggestion.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define SWITCH(name, letter, help)                                                                                     \
    { name, letter, VALUE_NONE, NULL, help, NULL }
#define VALUE(name, kind, placeholder, help)                                                                           \
    { name, NULL, VALUE_##kind, placeholder, help, NULL }

const flag_row flag_rows[N_FLAGS] = {
    [FLAG_KEY] = VALUE("--key", TEXT, "KEY", "Take this tensor out of a bundle"),
    [FLAG_OUTPUT] = {"--output", "-o", VALUE_PATH, "FILE", "Save to a file; - is standard output", NULL},
    [FLAG_FORMAT] = {"--format", NULL, VALUE_CHOICE, "FORMAT", "npy, npz, safetensors or json (default: by extension)",
                     CHOICES("npy", "npz", "safetensors", "json")},
    [FLAG_FULL] = SWITCH("--full", NULL, "Print all of a large tensor, or of long metadata"),
    [FLAG_AS] = VALUE("--as", NAME, "NAME", "Publish the result instead of printing it"),
    [FLAG_DTYPE] = VALUE("--dtype", DTYPE, "DTYPE", "The type of the elements, such as float32"),
    [FLAG_DEVICE] = VALUE("--device", DEVICE, "DEVICE", "cpu, gpu:N or opencl:N (default: the daemon's)"),
    [FLAG_TTL] = VALUE("--ttl", PERIOD, "TIME", "Let the name expire after this long, such as 90 or 2h"),
    [FLAG_IF_VERSION] = VALUE("--if-version", NATURAL, "N", "Only if the name has this version; 0 if it must be new"),
    [FLAG_NEWER_THAN] = VALUE("--newer-than", NATURAL, "N", "Wait for a version above this one"),
    [FLAG_SORT] = {"--sort", NULL, VALUE_CHOICE, "ORDER", "name, size (largest first) or age (newest first)",
                   CHOICES("name", "size", "age")},
    [FLAG_QUIET] = SWITCH("--quiet", "-q", "Print only the names"),
    [FLAG_PREFIX] = VALUE("--prefix", NAME, "PREFIX", "Delete every name that starts with this"),
    [FLAG_FORCE] = SWITCH("--force", "-f", "Ignore names that do not exist"),
    [FLAG_TRANSIT] = SWITCH("--transit", NULL, "The references in transit, by their ids, in place of names"),
    [FLAG_SIZE] = VALUE("--size", NATURAL, "N", "The number of slots (default: it grows)"),
    [FLAG_AGGREGATE] = SWITCH("--aggregate", NULL, "A write to a written slot adds to it"),
    [FLAG_WRITERS] = VALUE("--writers", POSITIVE, "N", "A slot is the sum of one write from each of N ranks"),
    [FLAG_CLEAR_AFTER_READS] = VALUE("--clear-after-reads", POSITIVE, "N", "Free a slot once it has been read N times"),
    [FLAG_KEEP_LAST] = VALUE("--keep-last", POSITIVE, "N", "Drop all but the last N slots as it grows"),
    [FLAG_RANK] = VALUE("--rank", NATURAL, "N", "Which of the array's --writers this is, from 0"),
    [FLAG_WRITES] = VALUE("--writes", POSITIVE, "N", "Wait until the slot has had N writes"),
    [FLAG_CAPACITY] = VALUE("--capacity", POSITIVE, "N", "How many items it holds (default: 16)"),
    [FLAG_DROP_OLDEST] = SWITCH("--drop-oldest", NULL, "Make room by dropping the oldest item, and never wait"),
    [FLAG_PROMETHEUS] = SWITCH("--prometheus", NULL, "Print Prometheus's text format"),
    [FLAG_INTERVAL] = VALUE("--interval", PERIOD, "TIME", "The time between updates (default: 1 second)"),
    [FLAG_COUNT] = {"--count", "-n", VALUE_POSITIVE, "N", "Stop after N updates", NULL},
    [FLAG_TIMEOUT] = VALUE("--timeout", TIMEOUT, "TIME", "How long to wait, such as 5, 200ms, 2m or inf"),
    [FLAG_SOCKET] = VALUE("--socket", PATH, "PATH", "The daemon's (default: $TENSORD_SOCKET, or the service's)"),
    [FLAG_JSON] = SWITCH("--json", NULL, "Print JSON, for a program to read"),
    [FLAG_HELP] = SWITCH("--help", "-h", "Print help"),
    [FLAG_VERSION] = SWITCH("--version", NULL, "Print the version"),
};

bool flag_is_meant(const char *word) {
    return word[0] == '-' && (word[1] == '-' || (isalpha((unsigned char)word[1]) && strncasecmp(word, "-inf", 4) != 0));
}

static bool is_named(const char *word, const char *name) {
    return name && strlen(name) == strcspn(word, "=") && strncmp(word, name, strlen(name)) == 0;
}

static bool has_letter(const char *word, const flag_row *row) {
    return is_named(word, row->letter) || (row->letter && row->placeholder && strncmp(word, row->letter, 2) == 0);
}

flag flag_find(const char *word) {
    flag f = 0;
    while (f < N_FLAGS && !is_named(word, flag_rows[f].name) && !has_letter(word, &flag_rows[f]))
        f++;
    return f;
}

const char *flag_attached_value(const char *word) {
    const char *end = word[1] == '-' ? word + strcspn(word, "=") : word + 2;
    return *end ? end + (*end == '=') : NULL;
}

td_code parse_integer(int64_t *out, const char *text, td_status *st) {
    char *end;
    errno = 0;
    *out = strtoll(text, &end, 10);
    if (end == text || *end || errno)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a 64-bit integer, got '%s'", TD_QUOTED(text));
    return TD_OK;
}

void dtypes_visit(void (*visit)(void *context, const char *name), void *context) {
    for (int number = 0; number <= UINT8_MAX; number++)
        if (td_dtype_name((td_dtype)number))
            visit(context, td_dtype_name((td_dtype)number));
}

td_code parse_dtype(int64_t *out, const char *text, td_status *st) {
    if ((*out = td_dtype_from_name(text)))
        return TD_OK;
    suggestion s = {.typed = text};
    dtypes_visit(suggestion_consider, &s);
    td_status_set(st, TD_INVALID_ARGUMENT, "expected a dtype such as float32, got '%s'", TD_QUOTED(text));
    return suggestion_offer(&s, NULL, st);
}

static td_code parse_at_least(int64_t *out, int64_t least, const char *text, td_status *st) {
    if (parse_integer(out, text, NULL) != TD_OK || *out < least)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected an integer of %" PRId64 " or more, got '%s'", least,
                       TD_QUOTED(text));
    return TD_OK;
}

static td_code parse_choice(int64_t *out, const flag_row *row, const char *text, td_status *st) {
    for (*out = 0; row->choices[*out]; ++*out)
        if (strcmp(text, row->choices[*out]) == 0)
            return TD_OK;
    td_status_set(st, TD_INVALID_ARGUMENT, "expected %s", row->choices[0]);
    for (const char *const *choice = row->choices + 1; *choice; choice++)
        td_status_set(st, st->code, "%s%s%s", st->message, choice[1] ? ", " : " or ", *choice);
    return td_fail(st, TD_INVALID_ARGUMENT, "%s, got '%s'", st->message, TD_QUOTED(text));
}

static td_code parse_time(int64_t *out_ms, bool is_timeout, const char *text, td_status *st) {
    static const struct {
        const char *suffix;
        double ms;
    } units[] = {{"", 1e3}, {"ms", 1}, {"s", 1e3}, {"m", 60e3}, {"h", 3600e3}, {"d", 86400e3}};
    const double endless_ms = 1e12;
    char *end;
    const double number = strtod(text, &end);
    double ms = NAN;
    for (size_t i = 0; end != text && i < sizeof units / sizeof *units; i++)
        if (strcmp(end, units[i].suffix) == 0)
            ms = number * units[i].ms;
    if (is_timeout ? !(ms >= 0) : !(ms > 0 && ms <= endless_ms))
        return td_fail(st, TD_INVALID_ARGUMENT, "expected %s, or a time such as 200ms, 5m, 2h or 1d; got '%s'",
                       is_timeout ? "0 or more seconds, inf" : "seconds above 0", TD_QUOTED(text));
    *out_ms = ms > endless_ms ? TD_FOREVER : (int64_t)ceil(ms);
    return TD_OK;
}

td_code flag_convert(int64_t *out, flag f, const char *value, td_status *st) {
    const flag_row *row = &flag_rows[f];
    switch (row->kind) {
    case VALUE_CHOICE:
        return parse_choice(out, row, value, st);
    case VALUE_DTYPE:
        return parse_dtype(out, value, st);
    case VALUE_NATURAL:
    case VALUE_POSITIVE:
        return parse_at_least(out, row->kind == VALUE_POSITIVE, value, st);
    case VALUE_PERIOD:
    case VALUE_TIMEOUT:
        return parse_time(out, row->kind == VALUE_TIMEOUT, value, st);
    default:
        return TD_OK;
    }
}
