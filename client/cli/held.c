#include "client/cli/held.h"

#include "client/cli/suggestion.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#define MOVE "move("
enum { MAX_WORD_BYTES = 64 };

static bool starts_move(const char *word) { return strncmp(word, MOVE "%", strlen(MOVE "%")) == 0; }
static bool is_move(const char *word) { return starts_move(word) && word[strlen(word) - 1] == ')'; }

bool held_is_meant(const invocation *in, const char *word) { return in->held && (*word == '%' || starts_move(word)); }

td_code held_check_word(const char *word, td_status *st) {
    size_t length = 1;
    while (isalnum((unsigned char)word[length]) || word[length] == '_')
        length++;
    if (*word != '%' || length == 1 || length > MAX_WORD_BYTES || word[length])
        return td_fail(st, TD_INVALID_ARGUMENT, "expected %% and up to %d letters, digits and underscores, got '%s'",
                       MAX_WORD_BYTES - 1, TD_QUOTED(word));
    return TD_OK;
}

static held_handle **place_of(held *h, const char *word) {
    held_handle **at = &h->first;
    while (*at && strcmp((*at)->word, word) < 0)
        at = &(*at)->next;
    return at;
}

static void drop(held_handle **at) {
    held_handle *entry = *at;
    *at = entry->next;
    td_release(entry->handle);
    free(entry);
}

td_code held_find(held_handle **out, held *h, const char *word, td_status *st) {
    char plain[MAX_WORD_BYTES + 2];
    const size_t skipped = is_move(word) ? strlen(MOVE) : 0;
    snprintf(plain, sizeof plain, "%.*s", (int)(strlen(word) - skipped - is_move(word)), word + skipped);
    held_handle *entry = *place_of(h, plain);
    if (entry && strcmp(entry->word, plain) == 0) {
        entry->moving |= is_move(word);
        *out = entry;
        return TD_OK;
    }
    suggestion s = {.typed = plain};
    for (entry = h->first; entry && strlen(plain) > strlen("%a"); entry = entry->next)
        suggestion_consider(&s, entry->word);
    td_status_set(st, TD_NOT_FOUND, "there is no handle %s", TD_QUOTED(plain));
    (void)suggestion_offer(&s, "'handles' lists them", st);
    return TD_NOT_FOUND;
}

td_code held_take(held *h, const char *word, td_handle **handle, td_status *st) {
    TD_TRY(held_check_word(word, st));
    held_handle *entry = malloc(sizeof *entry + strlen(word) + 1), **at = place_of(h, word);
    if (!entry)
        return td_fail_memory(st, "a handle");
    if (*at && strcmp((*at)->word, word) == 0)
        drop(at);
    *entry = (held_handle){.next = *at, .handle = *handle};
    memcpy(entry->word, word, strlen(word) + 1);
    *at = entry;
    *handle = NULL;
    return TD_OK;
}

td_code held_release(held *h, const char *word, td_status *st) {
    held_handle *entry;
    TD_TRY(held_find(&entry, h, word, st));
    entry->moving = true;
    held_settle(h, true);
    return TD_OK;
}

void held_settle(held *h, bool moved) {
    for (held_handle **at = h ? &h->first : NULL; at && *at;) {
        if ((*at)->moving && moved) {
            drop(at);
        } else {
            (*at)->moving = false;
            at = &(*at)->next;
        }
    }
}

void held_deinit(held *h) {
    while (h->first)
        drop(&h->first);
}
