/* The JSON document that a command prints. It is pure ASCII, so no name in it can disturb a terminal.
 *
 * The document is an object, which its first member opens. Its first mebibyte is held back, so that a failure can take
 * its place. A key is NULL for an item of an array. */
#ifndef CLI_PRINT_JSON_H
#define CLI_PRINT_JSON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void json_open(const char *key, char bracket);
void json_close(char bracket);
/* The text is already JSON. */
void json_raw(const char *key, const char *text);
void json_bool(const char *key, bool value);
void json_number(const char *key, uint64_t value);
void json_number_or_null(const char *key, uint64_t value, bool is_known);
/* A NULL text is null. */
void json_text(const char *key, const char *text);
/* A byte that is not UTF-8 becomes \udcNN, which Python's surrogateescape turns back. */
void json_bytes(const char *key, const char *bytes, size_t length);

/* Closes the document if it is open, and hands what is held to stdout. */
void json_end(void);
/* Drops what has been held back, and starts a new document on a new line. */
void json_discard(void);

#endif
