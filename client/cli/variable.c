#include "client/cli/operand.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#define MOVE "move("
enum { MAX_WORD_BYTES = 64 };

static bool starts_move(const char *word) { return strncmp(word, MOVE "%", strlen(MOVE "%")) == 0; }
static bool is_move(const char *word) { return starts_move(word) && word[strlen(word) - 1] == ')'; }

bool variable_is_meant(const invocation *in, const char *word) {
    return in->variables && (*word == '%' || starts_move(word));
}

td_code variable_check_word(const char *word, td_status *st) {
    size_t length = 1;
    while (isalnum((unsigned char)word[length]) || word[length] == '_')
        length++;
    if (*word != '%' || length == 1 || length > MAX_WORD_BYTES || word[length])
        return td_fail(st, TD_INVALID_ARGUMENT, "expected %% and up to %d letters, digits and underscores, got '%s'",
                       MAX_WORD_BYTES - 1, TD_QUOTED(word));
    return TD_OK;
}

static variable **place_of(variable_list *list, const char *word) {
    variable **at = &list->first;
    while (*at && strcmp((*at)->word, word) < 0)
        at = &(*at)->next;
    return at;
}

static void drop(variable **at) {
    variable *v = *at;
    *at = v->next;
    td_release(v->handle);
    free(v);
}

td_code variables_find(variable **out, variable_list *list, const char *word, td_status *st) {
    char plain[MAX_WORD_BYTES + 2];
    const size_t skipped = is_move(word) ? strlen(MOVE) : 0;
    snprintf(plain, sizeof plain, "%.*s", (int)(strlen(word) - skipped - is_move(word)), word + skipped);
    variable *v = *place_of(list, plain);
    if (v && strcmp(v->word, plain) == 0) {
        v->moving |= is_move(word);
        *out = v;
        return TD_OK;
    }
    suggestion s = {.typed = plain};
    for (v = list->first; v && strlen(plain) > strlen("%a"); v = v->next)
        suggestion_consider(&s, v->word);
    td_status_set(st, TD_NOT_FOUND, "there is no handle %s", TD_QUOTED(plain));
    (void)suggestion_offer(&s, "'handles' lists them", st);
    return TD_NOT_FOUND;
}

td_code variables_set(variable_list *list, const char *word, td_handle **handle, td_status *st) {
    TD_TRY(variable_check_word(word, st));
    variable *v = malloc(sizeof *v + strlen(word) + 1), **at = place_of(list, word);
    if (!v)
        return td_fail_memory(st, "a handle");
    if (*at && strcmp((*at)->word, word) == 0)
        drop(at);
    *v = (variable){.next = *at, .handle = *handle};
    memcpy(v->word, word, strlen(word) + 1);
    *at = v;
    *handle = NULL;
    return TD_OK;
}

td_code variables_release(variable_list *list, const char *word, td_status *st) {
    variable *v;
    TD_TRY(variables_find(&v, list, word, st));
    drop(place_of(list, v->word));
    return TD_OK;
}

void variables_settle(variable_list *list, bool moved) {
    for (variable **at = list ? &list->first : NULL; at && *at;) {
        if ((*at)->moving && moved) {
            drop(at);
        } else {
            (*at)->moving = false;
            at = &(*at)->next;
        }
    }
}

void variables_deinit(variable_list *list) {
    while (list->first)
        drop(&list->first);
}
