/* The JSON objects that describe tensors, a header or a checkpoint's index, which Jansson parses. */
#ifndef FORMATS_TEXT_H
#define FORMATS_TEXT_H

#include "proto/status.h"

#include <jansson.h>

/* safetensors' own limit on a header. */
enum { TEXT_MAX_OBJECT_BYTES = 100 * 1000 * 1000 };
/* Refuses JSON that would take too much memory to parse. `what` names it for the message. */
td_code text_check_size(const char *text, size_t length, const char *what, td_status *st);
/* Refuses a key that is repeated. The text has a NUL after it, and `flags` are more of Jansson's. */
td_code text_parse_object(json_t **out, const char *text, size_t length, size_t flags, const char *what, td_status *st);

#endif
