/* libedit is loaded only when an editor opens, so that no other command needs it or pays for it. */
#include "client/cli/line.h"
#include "client/cli/print/table.h"
#include "proto/library.h"

#include <histedit.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { HISTORY_LINES = 1000, MOST_LISTED = 100, REST_BYTES = 2 * PATH_MAX };

// clang-format off
#define FUNCTIONS(X) \
    X(el_init) X(el_end) X(el_set) X(el_wset) X(el_source) X(el_gets) X(el_line) X(el_insertstr) X(el_resize) \
    X(history_init) X(history_end) X(history)
// clang-format on

static struct {
#define POINTER(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)
    FUNCTIONS(POINTER)
} lib;

static struct {
    EditLine *state;
    History *past;
    const invocation *shell;
    char history_path[PATH_MAX]; /* Empty if the user has no home folder. */
} editor;

/* ---- Completion ---- */

typedef struct {
    size_t n, n_listed;
    char common[REST_BYTES]; /* The common start of what the candidates would add. */
    bool is_open;            /* The first candidate is not a whole word yet. */
    char *listed[MOST_LISTED];
} candidates;

static void note_candidate(void *context, const char *word, const char *rest) {
    candidates *c = context;
    if (c->n == 0) {
        snprintf(c->common, sizeof c->common, "%s", rest);
        c->is_open = strchr("=/", word[strlen(word) - 1]);
    }
    size_t n = 0;
    while (rest[n] && rest[n] == c->common[n])
        n++;
    /* The common start must not end within a character, or between a backslash and what that quotes. */
    while (n > 0 && ((rest[n] & 0xc0) == 0x80 || rest[n - 1] == '\\'))
        n--;
    c->common[n] = '\0';
    if (c->n_listed < MOST_LISTED && (c->listed[c->n_listed] = strdup(word)))
        c->n_listed++;
    c->n++;
}

static int by_text(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

static void list_candidates(candidates *c) {
    const size_t n = c->n_listed;
    size_t width = 0;
    qsort(c->listed, n, sizeof *c->listed, by_text);
    for (size_t i = 0; i < n; i++)
        width = text_width(c->listed[i]) > width ? text_width(c->listed[i]) : width;
    const size_t n_fitting = terminal_measure(stdout).n_columns / (width + 2);
    __attribute__((cleanup(table_deinit))) table t = {.n_columns = n_fitting < 1                   ? 1
                                                                   : n_fitting > TABLE_MAX_COLUMNS ? TABLE_MAX_COLUMNS
                                                                                                   : n_fitting};
    for (size_t i = 0; i < n || i % t.n_columns; i++)
        table_add(&t, i < n ? c->listed[i] : "");
    putchar('\n');
    (void)table_print(&t, stdout, NULL);
    if (c->n > n)
        printf("and %zu more\n", c->n - n);
    fflush(stdout);
}

static unsigned char complete(EditLine *state, int key) {
    (void)key;
    const LineInfo *info = lib.el_line(state);
    char *text = strndup(info->buffer, (size_t)(info->cursor - info->buffer));
    candidates c = {0};
    const int quote = text ? complete_for_shell(editor.shell, text, (completer){note_candidate, &c}) : 0;
    free(text);
    const bool lists = c.n > 1 && !*c.common;
    if (*c.common)
        lib.el_insertstr(state, c.common);
    if (c.n == 1 && !c.is_open)
        lib.el_insertstr(state, quote == '"' ? "\" " : quote ? "' " : " ");
    if (lists)
        list_candidates(&c);
    for (size_t i = 0; i < c.n_listed; i++)
        free(c.listed[i]);
    return c.n == 0 ? CC_ERROR : lists ? CC_REDISPLAY : CC_REFRESH;
}

/* ---- History ---- */

/* Makes the history file's folders, for this user alone. libedit keeps the file private too. */
static void find_history(void) {
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    const bool has_state = state && *state == '/';
    const char *root = has_state ? state : home;
    char *path = editor.history_path;
    if (!root || !*root ||
        snprintf(path, PATH_MAX, "%s%s/tensord/history", root, has_state ? "" : "/.local/state") >= PATH_MAX)
        *path = '\0';
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        (void)mkdir(path, 0700);
        *slash = '/';
    }
}

static void load_history(History *h) {
    HistEvent event;
    lib.history(h, &event, H_SETSIZE, HISTORY_LINES);
    lib.history(h, &event, H_SETUNIQUE, 1);
    if (*editor.history_path)
        lib.history(h, &event, H_LOAD, editor.history_path);
}

static void remember(const char *text) {
    HistEvent event;
    if (text[strspn(text, " \t\r\n")] == '\0')
        return;
    /* The file is read again each time, so that shells which run side by side keep each other's lines. */
    History *saved = *editor.history_path ? lib.history_init() : NULL;
    char *typed = strndup(text, strcspn(text, "\n"));
    if (typed)
        lib.history(editor.past, &event, H_ENTER, typed);
    if (saved && typed) {
        load_history(saved);
        lib.history(saved, &event, H_ENTER, typed);
        lib.history(saved, &event, H_SAVE, editor.history_path);
    }
    if (saved)
        lib.history_end(saved);
    free(typed);
}

/* ---- The editor ---- */

static const char *give_prompt(EditLine *state) {
    (void)state;
    return PROMPT;
}

static td_code load_library(td_status *st) {
#define SYMBOL(name) {#name, &lib.name},
    const td_symbol symbols[] = {FUNCTIONS(SYMBOL)};
    const size_t n = sizeof symbols / sizeof *symbols;
    /* Debian numbers the library in its own way. */
    if (td_library_load("libedit.so.0", "libedit", symbols, n, NULL) == TD_OK)
        return TD_OK;
    return td_library_load("libedit.so.2", "libedit", symbols, n, st);
}

td_code editor_open(const invocation *shell, td_status *st) {
    TD_TRY(load_library(st));
    editor.shell = shell;
    editor.past = lib.history_init();
    editor.state = lib.el_init("tensorctl", stdin, stdout, stderr);
    if (!editor.past || !editor.state) {
        editor_close();
        return td_fail_memory(st, "the line editor");
    }
    find_history();
    load_history(editor.past);
    EditLine *e = editor.state;
    lib.el_set(e, EL_EDITOR, "emacs");
    lib.el_set(e, EL_SIGNAL, 1);
    lib.el_set(e, EL_PROMPT, give_prompt);
    lib.el_set(e, EL_HIST, lib.history, editor.past);
    /* el_set would leak its copies of the texts. */
    lib.el_wset(e, EL_ADDFN, L"complete", L"Complete the word", complete);
    static const char *const keys[][2] = {{"^I", "complete"},
                                          {"^R", "em-inc-search-prev"},
                                          {"^W", "ed-delete-prev-word"},
                                          {"\\e[3~", "ed-delete-next-char"}};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        lib.el_set(e, EL_BIND, keys[i][0], keys[i][1], NULL);
    lib.el_source(e, NULL);
    return TD_OK;
}

const char *editor_read(void) {
    int length;
    lib.el_resize(editor.state);
    const char *text = lib.el_gets(editor.state, &length);
    if (!text || length <= 0)
        return NULL;
    remember(text);
    return text;
}

void editor_close(void) {
    if (editor.state)
        lib.el_end(editor.state);
    if (editor.past)
        lib.history_end(editor.past);
    editor.state = NULL;
    editor.past = NULL;
}
