#include "client/formats/text.h"

#include "client/formats/cleanup.h"
#include "client/formats/fail.h"

#include <errno.h>

enum { MAX_VALUES = 1 << 22 }; /* Jansson takes up to about 200 bytes for each. A tensor in a header has about ten. */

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
