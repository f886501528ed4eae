#include "client/cli/cli.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

const flag_row flag_rows[N_FLAGS] = {
#define FLAG_ROW(id, name, letter, kind, placeholder, help) {name, letter, VALUE_##kind, placeholder, help},
#include "client/cli/flags.def"
#undef FLAG_ROW
};

const char *const *flag_choices(flag f) {
    static const char *const choices[N_FLAGS][5] = {
        [FLAG_FORMAT] = {"npy", "npz", "safetensors", "json"}, [FLAG_SORT] = {"name", "size", "age"}};
    return choices[f];
}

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

bool take_integer(int64_t *out, const char **at) {
    char *end;
    errno = 0;
    *out = strtoll(*at, &end, 10);
    const bool taken = end != *at && errno == 0;
    *at = end;
    return taken;
}

td_code parse_integer(int64_t *out, const char *text, td_status *st) {
    const char *at = text;
    if (!take_integer(out, &at) || *at)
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

static td_code parse_choice(int64_t *out, const char *const *choices, const char *text, td_status *st) {
    for (*out = 0; choices[*out]; ++*out)
        if (strcmp(text, choices[*out]) == 0)
            return TD_OK;
    td_status_set(st, TD_INVALID_ARGUMENT, "expected %s", choices[0]);
    for (const char *const *choice = choices + 1; *choice; choice++)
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
        return parse_choice(out, flag_choices(f), value, st);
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
