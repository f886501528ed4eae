/* One save: where its bytes go, and what it holds. A writer refuses what its format would lose before it writes. */
#ifndef FORMATS_SAVER_H
#define FORMATS_SAVER_H

#include "client/formats/meter.h"

#include <limits.h>

/* ---- Sinks: bytes written from start to end, so that a pipe serves as well as a file ---- */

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

/* ---- What is saved ---- */

typedef struct {
    sink *to;
    td_handle *value;
    bool is_bundle;
    td_bundle contents; /* A tensor is its own only entry. */
} saver;

static inline td_code saver_view(td_view **out, const saver *s, const td_entry *entry, td_status *st) {
    td_handle *item = NULL;
    if (s->is_bundle)
        TD_TRY(td_bundle_item(&item, s->value, entry->name, st));
    const td_code code = td_tensor_data(out, item ? item : s->value, st);
    td_release(item);
    return code;
}

#endif
