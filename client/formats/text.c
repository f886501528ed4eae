#include "client/formats/text.h"

#include "client/formats/cleanup.h"
#include "client/formats/fail.h"
#include "client/formats/utf8.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>

enum {
    MAX_TEXT_BYTES = 1 << 30,
    MAX_VALUES = 1 << 22, /* Jansson takes up to about 200 bytes for each. A tensor in a header has about ten. */
};

#define UTF8_MARK "\xef\xbb\xbf"

td_code text_convert(char **out, size_t *length, const char *bytes, size_t n, const char *encoding, td_status *st) {
    size_t left = 3 * n;
    FREED char *text = cleanup_alloc(left, 1);
    if (!text)
        return td_fail_memory(st, "text");
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1 && errno == ENOMEM)
        return td_fail_memory(st, "text");
    if ((intptr_t)converter == -1)
        return td_fail(st, TD_UNIMPLEMENTED, "this system's iconv cannot read %s", encoding);
    char *to = text, *from = (char *)bytes;
    const bool converted = iconv(converter, &from, &n, &to, &left) != (size_t)-1;
    iconv_close(converter);
    if (!converted)
        return fail_invalid(st, "the text is truncated or is not valid %s, at byte %td", encoding, from - bytes);
    *to = '\0';
    *length = (size_t)(to - text);
    *out = text;
    text = NULL;
    return TD_OK;
}

/* JSON starts with ASCII, so without a mark the zeros in its first character tell. NULL is UTF-8. */
static const char *wide_encoding(const char *bytes, size_t n) {
    if (n >= 4 && !bytes[0] && !bytes[1])
        return "UTF-32BE";
    if (n >= 4 && !bytes[2] && !bytes[3])
        return "UTF-32LE";
    if (n >= 2 && (!bytes[0] || memcmp(bytes, "\xfe\xff", 2) == 0))
        return "UTF-16BE";
    return n >= 2 && (!bytes[1] || memcmp(bytes, "\xff\xfe", 2) == 0) ? "UTF-16LE" : NULL;
}

size_t text_line_of(const char *text, const char *at) {
    size_t line = 1;
    for (; text < at; text++)
        line += *text == '\n' || (*text == '\r' && text[1] != '\n');
    return line;
}

static td_code check_utf8(const char *text, size_t length, td_status *st) {
    for (size_t at = 0, n; at < length; at += n) {
        uint32_t c = 0;
        n = utf8_decode(&c, text + at, length - at);
        if (c == 0)
            return fail_invalid(st, "line %zu: expected text in UTF-8 or UTF-16, got the byte 0x%02x",
                                text_line_of(text, text + at), (uint8_t)text[at]);
    }
    return TD_OK;
}

td_code text_read(char **out, source *from, td_status *st) {
    FREED char *text = NULL;
    size_t length;
    TD_TRY(source_read_all(&text, &length, from, MAX_TEXT_BYTES, "JSON", st));
    const char *encoding = wide_encoding(text, length);
    if (encoding) {
        FREED char *wide = text;
        text = NULL;
        TD_TRY(text_convert(&text, &length, wide, length, encoding, st));
    }
    size_t mark_bytes = 0;
    while (strncmp(text + mark_bytes, UTF8_MARK, strlen(UTF8_MARK)) == 0)
        mark_bytes += strlen(UTF8_MARK);
    length -= mark_bytes;
    memmove(text, text + mark_bytes, length + 1);
    TD_TRY(check_utf8(text, length, st));
    *out = text;
    text = NULL;
    return TD_OK;
}

td_code text_check_size(const char *text, size_t length, const char *what, td_status *st) {
    if (length > TEXT_MAX_OBJECT_BYTES)
        return fail_invalid(st, "expected %s to be at most 100 MB, got %zu bytes", what, length);
    size_t n_values = 0;
    bool quoted = false;
    for (size_t i = 0; i < length; i++) {
        n_values += !quoted && (text[i] == ',' || text[i] == '[' || text[i] == '{');
        quoted ^= text[i] == '"';
        i += text[i] == '\\';
    }
    if (n_values > MAX_VALUES)
        return fail_invalid(st, "expected %s to have at most %d values, got %zu", what, MAX_VALUES, n_values);
    return TD_OK;
}

static _Thread_local enum { IDLE, PARSING, STARVED } parser;

/* Jansson drops a character when it cannot grow its buffer for a token, and reads on. So one failure ends a parse. */
static void *parser_malloc(size_t bytes) {
    void *block = parser == STARVED ? NULL : malloc(bytes);
    if (!block && parser == PARSING)
        parser = STARVED;
    return block;
}

static void parser_free(void *block) { free(block); }

/* The allocator is the whole process's, so one that somebody else has chosen stays. */
__attribute__((constructor)) static void watch_allocations(void) {
    json_malloc_t allocate;
    json_free_t release;
    json_get_alloc_funcs(&allocate, &release);
    if (allocate == malloc && release == free)
        json_set_alloc_funcs(parser_malloc, parser_free);
}

td_code text_parse_object(json_t **out, const char *text, size_t length, size_t flags, const char *what,
                          td_status *st) {
    TD_TRY(text_check_size(text, length, what, st));
    json_error_t error = {0};
    parser = PARSING;
    json_auto_t *object = json_loadb(text, length, JSON_REJECT_DUPLICATES | flags, &error);
    const bool starved = parser == STARVED;
    parser = IDLE;
    if (starved)
        return td_fail_memory(st, what);
    if (json_is_object(object)) {
        *out = json_incref(object);
        return TD_OK;
    }
    if (object)
        return fail_invalid(st, "expected %s to be an object, got a list", what);
    const enum json_error_code cause = json_error_code(&error);
    const bool has_nul = cause == json_error_null_character || cause == json_error_null_byte_in_key;
    return fail_invalid(st, "%s is %s at line %d, column %d: %s", what,
                        cause == json_error_premature_end_of_input ? "truncated" : "malformed", error.line,
                        error.column, has_nul ? "names and metadata may have no NUL" : TD_QUOTED(error.text));
}
