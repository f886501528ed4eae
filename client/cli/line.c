#include "client/cli/line.h"

#include <stdlib.h>

#define BLANKS " \t\r\n"

/* Copies one word, and returns what it ends inside of. */
static char take_word(char **out, const char **in) {
    const char *at = *in;
    char *to = *out, quote = 0, inside = 0;
    size_t depth = 0;
    for (; *at && (quote || depth || !strchr(BLANKS, *at)); at++) {
        const bool escapes = depth || !quote || (quote == '"' && strchr("\"\\", at[1]));
        bool is_kept = depth > 0;
        if (*at == '\\' && escapes && !at[1]) {
            inside = '\\';
        } else if (*at == '\\' && escapes) {
            *to = *at++;
            to += is_kept;
            is_kept = true;
        } else if (quote ? *at == quote : *at == '"' || *at == '\'') {
            quote = (char)(quote ? 0 : *at);
        } else {
            depth += !quote && *at == '[';
            depth -= !quote && depth && *at == ']';
            is_kept = true;
        }
        *to = *at;
        to += is_kept;
    }
    *to++ = '\0';
    *out = to;
    *in = at;
    return (char)(quote ? quote : depth ? '[' : inside);
}

td_code line_split(line *out, const char *text, td_status *st) {
    const size_t length = strlen(text);
    line l = {.words = calloc(length / 2 + 2, sizeof *l.words), .storage = malloc(length + 1), .ends_in_gap = true};
    if (!l.words || !l.storage) {
        line_deinit(&l);
        return td_fail_memory(st, "a line");
    }
    char *to = l.storage;
    while (*(text += strspn(text, BLANKS)) && *text != '#') {
        l.words[l.n_words++] = to;
        l.unclosed = take_word(&to, &text);
        l.ends_in_gap = *text;
    }
    *out = l;
    return TD_OK;
}

void line_deinit(line *l) {
    free(l->words);
    free(l->storage);
}
