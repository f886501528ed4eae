/* Splitting a line into words, with the quotes, backslashes and comments of sh. Between square brackets everything is
 * kept as it is, so that a literal needs no quotes. */
#ifndef CLI_LINE_H
#define CLI_LINE_H

#include "proto/status.h"

#include <stdbool.h>

typedef struct {
    char **words; /* Ends with NULL. */
    size_t n_words;
    char unclosed;    /* A quote, a bracket or a backslash that the line ends inside of; or 0. */
    bool ends_in_gap; /* Whatever is typed next starts a new word. */
    char *storage;
} line;

td_code line_split(line *out, const char *text, td_status *st);
/* Accepts all zeros. */
void line_deinit(line *l);

#endif
