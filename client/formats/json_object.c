/* Keeps Jansson within bounds of memory, and from misreading a text when it runs out. */
#include "client/formats/cleanup.h"
#include "client/formats/fail.h"
#include "client/formats/safetensors.h"

#include <errno.h>

#define BLANKS " \t\r\n"

enum { MAX_VALUES = 1 << 22 }; /* Jansson takes up to about 200 bytes for each. A tensor in a header has about ten. */

/* Refuses JSON that is too large, and finds the length of its longest string, number or word. */
static td_code measure(size_t *longest_bytes, const char *text, size_t length, const char *what, td_status *st) {
    if (length > OBJECT_MAX_BYTES)
        return fail_invalid(st, "expected %s to be at most 100 MB, got %zu bytes", what, length);
    size_t n_values = 0;
    bool quoted = false;
    for (size_t i = 0, start = 0; i < length; i++) {
        n_values += !quoted && (text[i] == ',' || text[i] == '[' || text[i] == '{');
        start = !quoted && (text[i] == ',' || text[i] == ' ') ? i : start;
        quoted ^= text[i] == '"';
        i += text[i] == '\\';
        *longest_bytes = i - start > *longest_bytes ? i - start : *longest_bytes;
    }
    if (n_values > MAX_VALUES)
        return fail_invalid(st, "expected %s to have at most %d values, got %zu", what, MAX_VALUES, n_values);
    return TD_OK;
}

td_code object_check_size(const char *text, size_t length, const char *what, td_status *st) {
    return measure(&(size_t){0}, text, length, what, st);
}

/* When Jansson cannot grow its buffer for a token, it drops a character and reads on, so a tensor could load under
 * another key. The buffer never shrinks. The object therefore gets an extra first key that is longer than any token,
 * and the parse goes past that key only if the buffer has grown to hold it. */
typedef struct {
    const char *text;
    size_t at, key_end, length;
} parser_input;

static size_t feed_parser(void *out, size_t n, void *context) {
    parser_input *in = context;
    if (in->at == in->key_end && errno == ENOMEM)
        return 0;
    const size_t n_left = (in->at < in->key_end ? in->key_end : in->length) - in->at;
    n = n < n_left ? n : n_left;
    memcpy(out, in->text + in->at, n);
    in->at += n;
    return n;
}

td_code object_parse(json_t **out, const char *text, size_t length, size_t flags, const char *what, td_status *st) {
    const size_t brace = strspn(text, BLANKS);
    size_t key_bytes = 0;
    if (text[brace] != '{')
        return fail_invalid(st, "expected %s to be an object", what);
    TD_TRY(measure(&key_bytes, text, length, what, st));
    key_bytes |= 1; /* The buffer's size is even, so the closing quote then needs no growth. */
    FREED char *padded = cleanup_alloc(key_bytes + sizeof "{\"\":0,\n" + length, 1);
    if (!padded)
        return td_fail_memory(st, what);
    const bool is_empty = text[brace + 1 + strspn(text + brace + 1, BLANKS)] == '}';
    char *key = memset(stpcpy(padded, "{\""), 'x', key_bytes);
    char *rest = memcpy(stpcpy(key + key_bytes, is_empty ? "\":0\n" : "\":0,\n"), text, length);
    rest[brace] = ' ';

    parser_input in = {padded, 0, (size_t)(key - padded) + key_bytes, (size_t)(rest - padded) + length};
    json_error_t error = {0};
    errno = 0;
    *out = json_load_callback(feed_parser, &in, JSON_REJECT_DUPLICATES | flags, &error);
    if (*out) {
        key[key_bytes] = '\0';
        json_object_del(*out, key);
        return TD_OK;
    }
    if (errno == ENOMEM)
        return td_fail_memory(st, what);
    const enum json_error_code cause = json_error_code(&error);
    const bool has_nul = cause == json_error_null_character || cause == json_error_null_byte_in_key;
    return fail_invalid(st, "%s is %s at line %d, column %d: %s", what,
                        cause == json_error_premature_end_of_input ? "truncated" : "malformed", error.line - 1,
                        error.column, has_nul ? "names and metadata may have no NUL" : TD_QUOTED(error.text));
}
