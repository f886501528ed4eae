/* The shell's variables: handles that it keeps from one command to the next, under words such as %a. */
#ifndef CLI_VARIABLE_H
#define CLI_VARIABLE_H

#include "client/cli/cli.h"

typedef struct variable {
    struct variable *next;
    td_handle *handle;
    bool moving; /* The command in progress gives it up, if it succeeds. */
    char word[];
} variable;

/* All zeros is empty. */
typedef struct variable_list {
    variable *first; /* In byte order. */
} variable_list;

/* Whether the word stands for a handle, as %a and move(%a) do in the shell. */
bool variable_is_meant(const invocation *in, const char *word);
td_code variable_check_word(const char *word, td_status *st);
/* Accepts both %a and move(%a). */
td_code variables_find(variable **out, variable_list *list, const char *word, td_status *st);
/* Takes the handle on success, and releases any that had the word. */
td_code variables_set(variable_list *list, const char *word, td_handle **handle, td_status *st);
td_code variables_release(variable_list *list, const char *word, td_status *st);
/* Releases the handles that were moving, or after a failure keeps them. Accepts NULL. */
void variables_settle(variable_list *list, bool moved);
void variables_deinit(variable_list *list);

#endif
