/* Command lines: splitting, completing and editing them. */
#ifndef CLI_LINE_H
#define CLI_LINE_H

#include "client/cli/cli.h"

typedef struct {
    char **words; /* Ends with NULL. */
    size_t n_words;
    char unclosed;    /* A quote, a bracket or a backslash that the line ends inside of; or 0. */
    bool ends_in_gap; /* Whatever is typed next starts a new word. */
    char *storage;
} line;

/* Follows the quotes, backslashes and comments of sh. Between square brackets everything is kept as it is, so that a
 * literal needs no quotes. */
td_code line_split(line *out, const char *text, td_status *st);
/* Accepts all zeros. */
void line_deinit(line *l);

/* ---- Completing the last word, for tensorctl's shell and for bash and zsh alike ---- */

typedef struct {
    /* `word` is a candidate. `rest` is what to type for the part that is missing, quoted as the line needs. */
    void (*offer)(void *context, const char *word, const char *rest);
    void *context;
} completer;

/* `shell` has the connection and the handles. Returns the quote that the word is still inside of, or 0. */
int complete_for_shell(const invocation *shell, const char *text, completer to);
/* For a line that starts with the program. Prints "files", or "words" and then each `rest` on a line. */
void complete_for_other_shell(const char *text);

/* ---- Reading lines at a terminal, with editing, history and completion. There is one editor at a time ---- */

#define PROMPT "tensord> "

/* Completion uses the shell's connection and handles. */
td_code editor_open(const invocation *shell, td_status *st);
/* NULL at the end of input, and after a signal. The line lasts until the next call. */
const char *editor_read(void);
void editor_close(void);

#endif
