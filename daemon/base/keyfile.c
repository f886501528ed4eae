/* inih cannot read the documented syntax. It splits "device gpu:0" at the colon, knows no quotes, so that it cuts
 * "/a #b" at the comment, and passes over an empty section. Its errors have no cause, and only Debian's build can be
 * told at run time to take a long line or an indented one. */
#include "daemon/base/keyfile.h"

#include "proto/text.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define BLANKS " \t"

enum { MAX_FILE_BYTES = 1 << 20 };

/* Gives the file's text, with a NUL after it. The caller frees *out, after a failure too. */
static td_code read_text(char **out, int fd, td_status *st) {
    struct stat file;
    if (fd < 0 || fstat(fd, &file) < 0) {
        const td_code code = errno == ENOENT ? TD_NOT_FOUND : TD_UNAVAILABLE;
        return td_fail(st, code, "%s", strerror(errno));
    }
    /* A pipe would hold up a reload, or be empty by then. */
    if (!S_ISREG(file.st_mode))
        return td_fail(st, TD_INVALID_ARGUMENT, "it is not a regular file");
    if (file.st_size > MAX_FILE_BYTES)
        return td_fail(st, TD_INVALID_ARGUMENT, "it is larger than %s", TD_SIZE_TEXT(MAX_FILE_BYTES));
    if (!(*out = calloc((size_t)file.st_size + 1, 1)))
        return td_fail_memory(st, "its text");
    size_t length = 0;
    for (ssize_t n; (n = read(fd, *out + length, (size_t)file.st_size - length)); length += (size_t)n)
        if (n < 0)
            return td_fail(st, TD_UNAVAILABLE, "%s", strerror(errno));
    return td_text_check_file(*out, length, st);
}

static bool is_blank(char c) { return c == ' ' || c == '\t'; }
static bool is_comment(char c) { return c == '#' || c == ';'; }
static char *skip_blanks(char *at) { return at + strspn(at, BLANKS); }

/* Ends the text before its comment, if it has one, and before trailing blanks. */
static void cut_comment(char *start) {
    char *end = start;
    while (*end && !(is_comment(*end) && (end == start || is_blank(end[-1]))))
        end++;
    while (end > start && is_blank(end[-1]))
        end--;
    *end = '\0';
}

static td_code take_value(const char **out, char *start, td_status *st) {
    const bool is_quoted = *start == '"' || *start == '\'';
    *out = start + is_quoted;
    if (!is_quoted) {
        cut_comment(start);
        return TD_OK;
    }
    char *end = strchr(start + 1, *start);
    if (!end)
        return td_fail(st, TD_INVALID_ARGUMENT, "a quote is not closed");
    *end = '\0';
    const char *rest = skip_blanks(end + 1);
    if (*rest && !is_comment(*rest))
        return td_fail(st, TD_INVALID_ARGUMENT, "expected nothing after the closing quote, got '%s'", TD_QUOTED(rest));
    return TD_OK;
}

static td_code check_section(char *header, td_status *st) {
    cut_comment(header);
    char *name = skip_blanks(header + 1);
    if (strncasecmp(name, "tensord", strlen("tensord")) == 0 && strcmp(skip_blanks(name + strlen("tensord")), "]") == 0)
        return TD_OK;
    return td_fail(st, TD_INVALID_ARGUMENT, "expected no section, or [tensord], got '%s'", TD_QUOTED(header));
}

/* Leaves the key NULL if the line sets nothing. */
static td_code split_line(keyfile_entry *entry, char *line, td_status *st) {
    line = skip_blanks(line);
    if (*line == '\0' || is_comment(*line))
        return TD_OK;
    if (*line == '[')
        return check_section(line, st);

    char *key = line + strspn(line, "-"), *key_end = key + strcspn(key, BLANKS "=:"), *value = skip_blanks(key_end);
    if (key == key_end || *value == '\0' || is_comment(*value))
        return td_fail(st, TD_INVALID_ARGUMENT, "expected key = value, got '%s'", TD_QUOTED(line));
    if (*value == '=' || *value == ':')
        value = skip_blanks(value + 1);
    *key_end = '\0';
    for (char *c = key; *c; c++)
        *c = (char)(*c == '_' ? '-' : tolower((unsigned char)*c));
    entry->key = key;
    return take_value(&entry->value, value, st);
}

static td_code visit_lines(const char *path, char *rest, keyfile_visitor *visit, void *context, td_status *st) {
    for (size_t number = 1; *rest; number++) {
        char *line = rest, *end = line + strcspn(line, "\r\n");
        rest = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
        *end = '\0';
        keyfile_entry entry = {.line = number};
        if (split_line(&entry, line, st) != TD_OK || (entry.key && visit(context, &entry, st) != TD_OK))
            return td_fail(st, TD_INVALID_ARGUMENT, "%s, line %zu: %s", TD_QUOTED(path), number, st->message);
    }
    return TD_OK;
}

td_code keyfile_read(const char *path, keyfile_visitor *visit, void *context, td_status *st) {
    char *text = NULL;
    const int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    td_code code = read_text(&text, fd, st);
    if (fd >= 0)
        close(fd);
    if (code == TD_OK)
        code = visit_lines(path, text + td_text_bom_bytes(text), visit, context, st);
    else
        td_status_set(st, code, "cannot read %s: %s", TD_QUOTED(path), st->message);
    free(text);
    return code;
}
