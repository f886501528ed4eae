/* Text, which is always UTF-8: checking it, and making it fit for a message, a log or a terminal. */
#ifndef TD_TEXT_H
#define TD_TEXT_H

#include "proto/status.h"

#include <stdint.h>
#include <string.h>

enum { TD_UTF8_MAX_BYTES = 4 };
/* Reads the first character of a text that is not empty. Returns its length, or 0 if it is malformed. */
size_t td_utf8_decode(uint32_t *out, const char *text, size_t length);
/* Returns the number of bytes written, or 0 for a surrogate or a number past Unicode's last. */
size_t td_utf8_encode(char out[TD_UTF8_MAX_BYTES], uint32_t c);

/* Counts the bytes before the first NUL or malformed character. UTF-16 and UTF-32 have NULs in all their ASCII. */
size_t td_text_valid_bytes(const char *text, size_t length);
static inline bool td_text_is_valid(const char *text, size_t n) { return td_text_valid_bytes(text, n) == n; }

#define TD_NOT_UTF8 "the text is not UTF-8, as it has the byte 0x%02x; save it as UTF-8"
/* Refuses a file's contents unless they are valid, and names the line. */
td_code td_text_check_file(const char *text, size_t length, td_status *st);
/* The length of the byte order mark that a string starts with, or 0. */
static inline size_t td_text_bom_bytes(const char *string) { return strncmp(string, "\xef\xbb\xbf", 3) == 0 ? 3 : 0; }
/* The number of the line that `at` is on, from 1. A line ends in LF, CRLF or CR. */
size_t td_text_line_of(const char *text, const char *at);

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
