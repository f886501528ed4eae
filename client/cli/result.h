/* Where a command's result goes: to a name, one of the shell's handles, a file or the screen. */
#ifndef CLI_RESULT_H
#define CLI_RESULT_H

#include "client/cli/cli.h"

#define PRINT_FLAGS (FLAG(OUTPUT) | FLAG(FORMAT) | FLAG(FULL))
#define RESULT_FLAGS (PRINT_FLAGS | FLAG(AS) | FLAG(TTL))

/* Whether result_keep could take this word. */
td_code result_check_word(const invocation *in, const char *word, td_status *st);
/* Publishes the value, or for a word such as %a takes the handle, and prints its entry. */
td_code result_keep(const invocation *in, td_handle **handle, const char *word, td_status *st);
/* Saves the value to --output, or else prints it. */
td_code result_show(const invocation *in, td_handle *handle, const char *label, td_status *st);
/* Runs a request with one output, and does with that what the flags say. If that fails, nothing is consumed. */
td_code result_of_request(td_request **r, const invocation *in, int64_t timeout_ms, const char *label, td_status *st);
/* Prints the number alone, or adds it to the JSON document. */
void result_print_number(const invocation *in, const char *key, uint64_t number);
/* For a command that has nothing to say: an empty object in JSON. */
void result_print_nothing(const invocation *in);

#endif
