/* Users' text, and sizes, made fit for a message, a log or a terminal. */
#ifndef TD_TEXT_H
#define TD_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Whether the bytes are well-formed UTF-8 with no NUL. */
bool td_text_is_valid(const char *text, size_t length);

/* Copies text, spelling backslashes as \\, and control characters, direction overrides and malformed UTF-8 as \xNN.
 * Text that does not fit ends in "...". 4 * length + 4 bytes always suffice. Returns out. */
const char *td_text_escape(char *out, size_t capacity, const char *text, size_t length);

/* Puts spaces in place of the bytes that td_text_escape would spell as \xNN. */
void td_text_blank_unprintable(char *text);

enum { TD_SIZE_TEXT_BYTES = 16 };
/* "512 B", "1.5 GiB". Returns out. */
const char *td_size_format(char out[TD_SIZE_TEXT_BYTES], uint64_t bytes);

/* For messages. The text lasts until the end of the enclosing block. */
#define TD_ESCAPED(text, length) td_text_escape((char[160]){0}, 160, (text), (length))
#define TD_QUOTED(string) TD_ESCAPED((string), strlen(string))
#define TD_SIZE_TEXT(bytes) td_size_format((char[TD_SIZE_TEXT_BYTES]){0}, (bytes))

#endif
