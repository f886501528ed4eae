#include "daemon/base/keyfile.h"

#include "daemon/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

enum { MAX_FILE_BYTES = 1 << 20 };

/* ---- From a file to UTF-8 ---- */

typedef struct {
    char *bytes; /* With a NUL after them. */
    size_t length;
} contents;

static td_code read_all(contents *out, int fd, td_status *st) {
    struct stat file;
    if (fstat(fd, &file) < 0)
        return td_fail(st, TD_UNAVAILABLE, "%s", strerror(errno));
    /* A pipe would hold up a reload, or be empty by then. */
    if (!S_ISREG(file.st_mode))
        return td_fail(st, TD_INVALID_ARGUMENT, "it is not a regular file");
    if (file.st_size > MAX_FILE_BYTES)
        return td_fail(st, TD_INVALID_ARGUMENT, "it is larger than %s", TD_SIZE_TEXT(MAX_FILE_BYTES));
    if (!(out->bytes = calloc((size_t)file.st_size + 1, 1)))
        return td_fail_memory(st, "its text");
    for (ssize_t n; (n = read(fd, out->bytes + out->length, (size_t)file.st_size - out->length));) {
        if (n < 0)
            return td_fail(st, TD_UNAVAILABLE, "%s", strerror(errno));
        out->length += (size_t)n;
    }
    return TD_OK;
}

/* What Notepad calls Unicode, and what PowerShell's > writes. */
static td_code decode_utf16(contents *c, td_status *st) {
    size_t n_in = c->length, room = 2 * c->length;
    char *in = c->bytes, *decoded = calloc(room + 1, 1), *end = decoded;
    if (!decoded)
        return td_fail_memory(st, "its text");
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    const bool opened = (intptr_t)converter != -1;
    if (!opened && errno == ENOMEM) {
        free(decoded);
        return td_fail_memory(st, "its text");
    }
    const bool converted = opened && iconv(converter, &in, &n_in, &end, &room) != (size_t)-1;
    if (opened)
        iconv_close(converter);
    free(c->bytes);
    *c = (contents){decoded, (size_t)(end - decoded)};
    return converted ? TD_OK : td_fail(st, TD_INVALID_ARGUMENT, "its UTF-16 cannot be decoded; save it as UTF-8");
}

/* The caller frees the bytes, after a failure too. */
static td_code load(contents *out, const char *path, td_status *st) {
    const int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0) {
        const td_code code = errno == ENOENT ? TD_NOT_FOUND : TD_UNAVAILABLE;
        return td_fail(st, code, "%s", strerror(errno));
    }
    const td_code code = read_all(out, fd, st);
    close(fd);
    TD_TRY(code);
    if (strncmp(out->bytes, "\xff\xfe", 2) == 0 || strncmp(out->bytes, "\xfe\xff", 2) == 0)
        TD_TRY(decode_utf16(out, st));
    if (strlen(out->bytes) < out->length)
        return td_fail(st, TD_INVALID_ARGUMENT, "it has NUL bytes; save it as UTF-8 text");
    return TD_OK;
}

/* ---- Lines ---- */

static bool starts_with(const char *string, const char *prefix) { return strncmp(string, prefix, strlen(prefix)) == 0; }
static bool is_blank(char c) { return c == ' ' || c == '\t'; }
static bool is_comment(char c) { return c == '#' || c == ';'; }
static char *skip_blanks(char *at) { return at + strspn(at, BLANKS); }

/* Pasting from a web page, or joining two files, leaves characters that no editor shows. */
static void blank_out(char *line, const char *invisible) {
    for (char *at = line; (at = strstr(at, invisible));)
        memset(at, ' ', strlen(invisible));
}

/* Ends the text before its comment, if it has one, and before trailing blanks. */
static void cut_comment(char *start) {
    char *end = start;
    while (*end && !(is_comment(*end) && (end == start || is_blank(end[-1]))))
        end++;
    while (end > start && is_blank(end[-1]))
        end--;
    *end = '\0';
}

static const char *const quotes[][2] = {{"\"", "\""}, {"'", "'"}, {u8"\u201c", u8"\u201d"}, {u8"\u2018", u8"\u2019"}};
enum { N_QUOTES = sizeof quotes / sizeof *quotes };

/* There are no escapes, so it takes a quote that the value lacks. */
void keyfile_print_value(FILE *to, const char *value) {
    size_t i = strpbrk(value, BLANKS) ? 0 : N_QUOTES;
    while (i < N_QUOTES && strstr(value, quotes[i][1]))
        i++;
    fprintf(to, "%s%s%s", i < N_QUOTES ? quotes[i][0] : "", value, i < N_QUOTES ? quotes[i][1] : "");
}

static td_code take_value(const char **out, char *start, td_status *st) {
    for (size_t i = 0; i < N_QUOTES; i++) {
        if (!starts_with(start, quotes[i][0]))
            continue;
        char *inside = start + strlen(quotes[i][0]), *end = strstr(inside, quotes[i][1]);
        if (!end)
            return td_fail(st, TD_INVALID_ARGUMENT, "a quote is not closed");
        const char *rest = skip_blanks(end + strlen(quotes[i][1]));
        if (*rest && !is_comment(*rest))
            return td_fail(st, TD_INVALID_ARGUMENT, "expected nothing after the closing quote, got '%s'",
                           ESCAPED(text_of(rest)));
        *end = '\0';
        *out = inside;
        return TD_OK;
    }
    cut_comment(start);
    *out = start;
    return TD_OK;
}

static td_code check_section(char *header, td_status *st) {
    cut_comment(header);
    char *name = skip_blanks(header + 1);
    if (strncasecmp(name, "tensord", strlen("tensord")) == 0 && strcmp(skip_blanks(name + strlen("tensord")), "]") == 0)
        return TD_OK;
    return td_fail(st, TD_INVALID_ARGUMENT, "expected no section, or [tensord], got '%s'", ESCAPED(text_of(header)));
}

/* Leaves the key NULL if the line sets nothing. */
static td_code split_line(keyfile_entry *entry, char *line, td_status *st) {
    blank_out(line, BYTE_ORDER_MARK);
    blank_out(line, NO_BREAK_SPACE);
    line = skip_blanks(line);
    if (*line == '\0' || is_comment(*line))
        return TD_OK;
    if (*line == '[')
        return check_section(line, st);

    char *key = line + strspn(line, "-"), *key_end = key + strcspn(key, BLANKS "=:"), *value = skip_blanks(key_end);
    if (key == key_end || *value == '\0' || is_comment(*value))
        return td_fail(st, TD_INVALID_ARGUMENT, "expected key = value, got '%s'", ESCAPED(text_of(line)));
    if (*value == '=' || *value == ':')
        value = skip_blanks(value + 1);
    *key_end = '\0';
    for (char *c = key; *c; c++)
        *c = (char)(*c == '_' ? '-' : tolower((unsigned char)*c));
    entry->key = key;
    return take_value(&entry->value, value, st);
}

/* *number is left at the line that failed. */
static td_code visit_lines(size_t *number, char *rest, keyfile_visitor *visit, void *context, td_status *st) {
    for (*number = 1; *rest; ++*number) {
        char *line = rest, *end = line + strcspn(line, "\r\n");
        rest = end + (starts_with(end, "\r\n") ? 2 : *end != '\0');
        *end = '\0';
        keyfile_entry entry = {.line = *number};
        TD_TRY(split_line(&entry, line, st));
        if (entry.key)
            TD_TRY(visit(context, &entry, st));
    }
    return TD_OK;
}

td_code keyfile_read(const char *path, keyfile_visitor *visit, void *context, td_status *st) {
    contents file = {0};
    size_t line;
    td_code code = load(&file, path, st);
    if (code != TD_OK)
        td_status_set(st, code, "cannot read %s: %s", ESCAPED(text_of(path)), st->message);
    else if (visit_lines(&line, file.bytes, visit, context, st) != TD_OK)
        code = td_fail(st, TD_INVALID_ARGUMENT, "%s, line %zu: %s", ESCAPED(text_of(path)), line, st->message);
    free(file.bytes);
    return code;
}
