/* A UTF-8 file of "key = value" lines. docs/daemon.md has the syntax. */
#ifndef DAEMON_BASE_KEYFILE_H
#define DAEMON_BASE_KEYFILE_H

#include "proto/status.h"

typedef struct {
    const char *key; /* In lower case, with - for _, and with no dashes in front. */
    const char *value;
    size_t line;
} keyfile_entry;

typedef td_code keyfile_visitor(void *context, const keyfile_entry *entry, td_status *st);

/* Stops at the first failure, whose message gets the file and the line. TD_NOT_FOUND means that there is no file. */
td_code keyfile_read(const char *path, keyfile_visitor *visit, void *context, td_status *st);

#endif
