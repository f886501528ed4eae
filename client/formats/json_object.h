/* The JSON objects that describe tensors, a header or a checkpoint's index, which Jansson parses. */
#ifndef FORMATS_JSON_OBJECT_H
#define FORMATS_JSON_OBJECT_H

#include "proto/status.h"

#include <jansson.h>

/* safetensors' own limit on a header. */
enum { OBJECT_MAX_BYTES = 100 * 1000 * 1000 };
/* Refuses JSON that would take too much memory to parse. `what` names it for the message. */
td_code object_check_size(const char *text, size_t length, const char *what, td_status *st);
/* Refuses a key that is repeated. The text has a NUL after it, and `flags` are more of Jansson's. */
td_code object_parse(json_t **out, const char *text, size_t length, size_t flags, const char *what, td_status *st);

#endif
