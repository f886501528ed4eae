#include "daemon/base/setting.h"

#include "daemon/base/machine.h"
#include "proto/protocol.h"
#include "proto/text.h"

#include <ctype.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"

static bool consists_of(const char *string, const char *characters) {
    return string[0] != '\0' && string[strspn(string, characters)] == '\0';
}

/* Returns the bytes in one unit, or 0 if the text is no unit. */
static long double unit_bytes(const char *unit, size_t whole_bytes) {
    static const char prefixes[] = "kmgt";
    if (strcmp(unit, "%") == 0)
        return (long double)whole_bytes / 100;
    if (unit[0] == '\0' || strcasecmp(unit, "b") == 0)
        return 1;
    const char *prefix = strchr(prefixes, tolower((unsigned char)unit[0]));
    if (!prefix || (unit[1] != '\0' && strcasecmp(unit + 1, "b") != 0 && strcasecmp(unit + 1, "ib") != 0 &&
                    strcasecmp(unit + 1, "i") != 0))
        return 0;
    return (long double)(UINT64_C(1024) << 10 * (prefix - prefixes));
}

td_code setting_parse_size(size_t *out, const char *given, size_t whole_bytes, td_status *st) {
    const size_t n_digits = strspn(given, DIGITS);
    const char *unit = given + n_digits;
    if (unit[0] == '.')
        unit += 1 + strspn(unit + 1, DIGITS);
    unit += strspn(unit, " \t");
    const long double scale = unit_bytes(unit, whole_bytes);
    if (n_digits == 0 || scale == 0)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a size such as 512M%s8G%s, got '%s'",
                       whole_bytes ? ", " : " or ", whole_bytes ? " or 50%" : "", TD_QUOTED(given));
    const long double count = strtold(given, NULL), bytes = count * scale;
    if (unit[0] == '%' && count > 100)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a share of at most 100%%, got '%s'", TD_QUOTED(given));
    if (scale == 1 && strchr(given, '.'))
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a whole number of bytes, or a unit, got '%s'",
                       TD_QUOTED(given));
    *out = bytes < (long double)INT64_MAX ? (size_t)bytes : INT64_MAX;
    return TD_OK;
}

static td_code parse_amount(size_t *out, setting_type type, const char *given, td_status *st) {
    size_t value;
    if (type.kind == SETTING_MODE) {
        value = strtoull(given, NULL, 8);
        if (!consists_of(given, "01234567") || value > type.most)
            return td_fail(st, TD_INVALID_ARGUMENT, "expected an octal mode such as 0660, got '%s'", TD_QUOTED(given));
    } else if (type.kind == SETTING_NUMBER) {
        value = strtoull(given, NULL, 10);
        if (!consists_of(given, DIGITS) || value < type.least || value > type.most)
            return td_fail(st, TD_INVALID_ARGUMENT, "expected a number from %zu to %zu, got '%s'", type.least,
                           type.most, TD_QUOTED(given));
    } else {
        TD_TRY(setting_parse_size(&value, given, type.kind == SETTING_SIZE_OR_SHARE ? machine_memory_bytes() : 0, st));
        if (value < type.least || value > type.most)
            return td_fail(st, TD_INVALID_ARGUMENT, "expected a size from %s to %s, got '%s'", TD_SIZE_TEXT(type.least),
                           TD_SIZE_TEXT(type.most), TD_QUOTED(given));
    }
    *out = value;
    return TD_OK;
}

static td_code parse_level(log_level *out, const char *given, td_status *st) {
    for (log_level level = LOG_LEVEL_ERROR; level <= LOG_LEVEL_DEBUG; level++) {
        if (strcasecmp(given, log_level_names[level]) == 0) {
            *out = level;
            return TD_OK;
        }
    }
    return td_fail(st, TD_INVALID_ARGUMENT, "expected error, warning, info or debug, got '%s'", TD_QUOTED(given));
}

static td_code parse_socket(char out[CONFIG_TEXT_BYTES], const char *given, td_status *st) {
    struct sockaddr_un address;
    TD_TRY(td_socket_address(&address, given, st));
    memset(out, 0, CONFIG_TEXT_BYTES);
    snprintf(out, CONFIG_TEXT_BYTES, "%s", address.sun_path);
    return TD_OK;
}

static bool is_numbered(const char *given, const char *prefix) {
    return strncasecmp(given, prefix, strlen(prefix)) == 0 && consists_of(given + strlen(prefix), DIGITS);
}

/* Checks only the spelling: whether the device exists takes a driver to find out. */
static td_code parse_device(char out[CONFIG_TEXT_BYTES], const char *given, td_status *st) {
    if (strlen(given) >= CONFIG_TEXT_BYTES ||
        (strcasecmp(given, "cpu") != 0 && !is_numbered(given, "gpu:") && !is_numbered(given, "opencl:")))
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a device such as cpu, gpu:0 or opencl:0, got '%s'",
                       TD_QUOTED(given));
    memset(out, 0, CONFIG_TEXT_BYTES);
    for (size_t i = 0; given[i]; i++)
        out[i] = (char)tolower((unsigned char)given[i]);
    return TD_OK;
}

static bool find_id(id_t *out, const char *word, size_t length, bool is_group) {
    char name[256];
    if (length >= sizeof name)
        return false;
    snprintf(name, sizeof name, "%.*s", (int)length, word);
    const struct group *group = is_group ? getgrnam(name) : NULL;
    const struct passwd *user = is_group ? NULL : getpwnam(name);
    const unsigned long long number = strtoull(name, NULL, 10);
    *out = group ? group->gr_gid : user ? user->pw_uid : (id_t)number;
    return group || user || (consists_of(name, DIGITS) && number < (id_t)-1);
}

static td_code parse_ids(id_list *out, setting_type type, const char *words, td_status *st) {
    static const char separators[] = ", \t";
    const bool is_group = type.kind == SETTING_GROUPS;
    id_list found = {0};
    for (; *(words += strspn(words, separators)); found.n++) {
        const size_t length = strcspn(words, separators);
        if (found.n == type.most)
            return td_fail(st, TD_INVALID_ARGUMENT, "expected at most %zu", type.most);
        if (!find_id(&found.ids[found.n], words, length, is_group))
            return td_fail(st, TD_NOT_FOUND, "there is no %s '%s'", is_group ? "group" : "user",
                           TD_ESCAPED(words, length));
        words += length;
    }
    *out = found;
    return TD_OK;
}

td_code setting_parse(void *out, setting_type type, const char *given, td_status *st) {
    switch (type.kind) {
    case SETTING_SWITCH:
        *(bool *)out = true;
        return given ? td_fail(st, TD_INVALID_ARGUMENT, "expected no value") : TD_OK;
    case SETTING_FILE:
        *(const char **)out = given;
        return TD_OK;
    case SETTING_SOCKET:
        return parse_socket(out, given, st);
    case SETTING_DEVICE:
        return parse_device(out, given, st);
    case SETTING_LEVEL:
        return parse_level(out, given, st);
    case SETTING_USERS:
    case SETTING_GROUPS:
        return parse_ids(out, type, given, st);
    default:
        return parse_amount(out, type, given, st);
    }
}

/* Prints the exact size, where td_size_format would round. */
static void print_size(FILE *to, size_t count) {
    static const char *const units[] = {"", "K", "M", "G", "T"};
    size_t unit = 0;
    for (; count && count % 1024 == 0 && unit + 1 < sizeof units / sizeof *units; unit++)
        count /= 1024;
    fprintf(to, "%zu%s", count, units[unit]);
}

/* The file's syntax has no escapes, so a value with blanks gets the kind of quote that it lacks. */
static void print_text(FILE *to, const char *value) {
    const char *quote = !strpbrk(value, " \t") ? "" : !strchr(value, '"') ? "\"" : !strchr(value, '\'') ? "'" : "";
    fprintf(to, "%s%s%s", quote, value, quote);
}

static void print_ids(FILE *to, const id_list *ids) {
    for (size_t i = 0; i < ids->n; i++)
        fprintf(to, "%s%u", i ? ", " : "", ids->ids[i]);
}

void setting_print(FILE *to, setting_type type, const void *value) {
    switch (type.kind) {
    case SETTING_NUMBER:
        fprintf(to, "%zu", *(const size_t *)value);
        break;
    case SETTING_MODE:
        fprintf(to, "%04zo", *(const size_t *)value);
        break;
    case SETTING_SIZE:
    case SETTING_SIZE_OR_SHARE:
        print_size(to, *(const size_t *)value);
        break;
    case SETTING_LEVEL:
        fputs(log_level_names[*(const log_level *)value], to);
        break;
    case SETTING_USERS:
    case SETTING_GROUPS:
        print_ids(to, value);
        break;
    default:
        print_text(to, TD_QUOTED(value));
    }
}
