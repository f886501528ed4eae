/* Bytes written from start to end, so that a pipe serves as well as a file. */
#ifndef FORMATS_SINK_H
#define FORMATS_SINK_H

#include "client/formats/meter.h"

#include <limits.h>

typedef struct sink sink;
struct sink {
    td_code (*push)(sink *to, const void *bytes, size_t n, td_status *st);
    uint64_t size_bytes; /* So far. */
};

static inline td_code sink_write(sink *to, const void *bytes, size_t n, td_status *st) {
    to->size_bytes += n;
    return n ? to->push(to, bytes, n, st) : TD_OK;
}

/* How a regular file is made, best first. The first two write beside the path, and take it only at the commit. */
typedef enum {
    SINK_UNNAMED,  /* Leaves nothing behind if this process is killed, but not every file system has such files. */
    SINK_HIDDEN,   /* Has a temporary name. */
    SINK_IN_PLACE, /* For a file system without rename, and only if the file is new. */
} sink_method;

typedef struct {
    sink sink;
    int fd;
    meter *meter;
    sink_method method;
    bool replaces;            /* The path has a file already. */
    char path[PATH_MAX];      /* With links followed. Empty for a pipe or a device, which is written as it is. */
    char temporary[PATH_MAX]; /* The name to remove unless the file is committed, or empty. */
} file_sink;

/* Uses this method, or a later one if this is seen not to work. A NULL path is standard output. It can be deinitialised
 * even if this fails. */
td_code file_sink_init(file_sink *s, const char *path, sink_method method, meter *m, td_status *st);
/* Discards what was not committed. */
void file_sink_deinit(file_sink *s);
/* TD_UNIMPLEMENTED means that the file has to be written again, by the next method. */
td_code file_sink_commit(file_sink *s, td_status *st);

#endif
