/* The kinds of value that a setting can have: reading one as people type it, and printing it back. */
#ifndef DAEMON_BASE_SETTING_H
#define DAEMON_BASE_SETTING_H

#include "daemon/base/config.h"

typedef enum {
    SETTING_SWITCH, /* bool */
    SETTING_FILE,   /* const char *, borrowed */
    SETTING_SOCKET, /* char[CONFIG_TEXT_BYTES] */
    SETTING_DEVICE,
    SETTING_NUMBER, /* size_t */
    SETTING_MODE,
    SETTING_SIZE,
    SETTING_SIZE_OR_SHARE,
    SETTING_LEVEL, /* log_level */
    SETTING_USERS, /* id_list */
    SETTING_GROUPS,
} setting_kind;

typedef struct {
    setting_kind kind;
    size_t least, most; /* Of a number or a size, or of a list's length. */
} setting_type;

/* Equal values get equal bytes. `given` is NULL for a switch that has, as it should, no value. */
td_code setting_parse(void *out, setting_type type, const char *given, td_status *st);
/* Prints a value of one of the kinds that a file can hold. */
void setting_print(FILE *to, setting_type type, const void *value);

/* "4096", "1.5G", "8 GiB", or a share of whole_bytes such as "50%" if that is not 0. Units are powers of 1024. */
td_code setting_parse_size(size_t *out, const char *given, size_t whole_bytes, td_status *st);

#endif
