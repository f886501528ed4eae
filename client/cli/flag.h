/* Flags and their values. A flag means the same for each command that takes it. */
#ifndef CLI_FLAG_H
#define CLI_FLAG_H

#include "proto/status.h"

#include <stdbool.h>
#include <stdint.h>

typedef enum {
#define FLAG_ROW(id, ...) FLAG_##id,
#include "client/cli/flags.def"
#undef FLAG_ROW
    N_FLAGS
} flag;

typedef uint64_t flag_set;
#define FLAG(name) (UINT64_C(1) << FLAG_##name)
#define COMMON_FLAGS (FLAG(SOCKET) | FLAG(JSON) | FLAG(HELP) | FLAG(VERSION))
static inline bool flag_is_in(flag f, flag_set set) { return set >> f & 1; }

typedef enum {
    VALUE_NONE,
    VALUE_TEXT,
    VALUE_PATH,
    VALUE_NAME,
    VALUE_DEVICE,
    VALUE_CHOICE,   /* The number is the value's index among the choices. */
    VALUE_DTYPE,    /* A td_dtype. */
    VALUE_NATURAL,  /* 0 or more. */
    VALUE_POSITIVE, /* 1 or more. */
    VALUE_PERIOD,   /* Milliseconds, 1 or more. */
    VALUE_TIMEOUT,  /* Milliseconds, or TD_FOREVER. */
} value_kind;

typedef struct {
    const char *name, *letter;
    value_kind kind;
    const char *placeholder, *help;
} flag_row;

extern const flag_row flag_rows[N_FLAGS];
/* The values that a VALUE_CHOICE accepts, ending with NULL. Any other flag has none. */
const char *const *flag_choices(flag f);

/* A lone dash and a negative number are not flags. */
bool flag_is_meant(const char *word);
/* N_FLAGS if the word is no flag. */
flag flag_find(const char *word);
/* Returns the FILE of a word such as --output=FILE or -oFILE, or NULL. */
const char *flag_attached_value(const char *word);
td_code flag_convert(int64_t *out, flag f, const char *value, td_status *st);

/* The readers of values, which an op's arguments share. */
td_code parse_integer(int64_t *out, const char *text, td_status *st);
td_code parse_dtype(int64_t *out, const char *text, td_status *st);
void dtypes_visit(void (*visit)(void *context, const char *name), void *context);

#endif
