/* One load: makes tensors in the daemon, and gathers them into a bundle. A reader checks all of its headers first, then
 * calls loader_expect, and only then reads data, so a bad file is refused before it has cost time or memory. */
#ifndef FORMATS_LOADER_H
#define FORMATS_LOADER_H

#include "client/formats/source.h"
#include "client/lib/bindings.h"
#include "proto/shape.h"

#include <jansson.h>

/* ---- A tensor as a file has it ---- */

typedef struct {
    td_dtype dtype;
    size_t item_bytes; /* Strings are padded with NULs to one length. */
    size_t word_bytes; /* The unit of the byte order. For strings: 4 if they are UTF-32, 1 if they are bytes. */
    bool big_endian, fortran_order;
    td_shape shape;
} stored_tensor;

/* Checks the shape, and gives the size in the file and the least in the daemon. These differ only for strings. */
td_code stored_measure(size_t *file_bytes, size_t *least_bytes, const stored_tensor *t, td_status *st);
/* Reads numbers, into the daemon's layout. */
td_code stored_read_numbers(char *out, source *from, const stored_tensor *t, td_status *st);
/* Reads strings into a draft, which may be set even after a failure. Gives up once they take more than most_bytes. */
td_code stored_read_strings(td_draft **out, td_client *client, source *from, const stored_tensor *t,
                            uint64_t most_bytes, td_status *st);

/* ---- The load ---- */

typedef struct {
    td_client *client;
    formats_load_options options;
    meter meter;

    char device[32];     /* Where the tensors go. */
    uint64_t room_bytes; /* What was free on the host at the start. */
    td_operation *ahead; /* For a draft that was asked for before its turn. */
    size_t ahead_bytes;

    char **keys;
    td_handle **tensors;
    size_t n_tensors, capacity;
} loader;

/* Deinitialise it even if this fails. */
td_code loader_init(loader *l, td_client *client, const formats_load_options *options, td_status *st);
void loader_deinit(loader *l);

/* What the load will take, summed over its tensors. */
typedef struct {
    uint64_t file_bytes, device_bytes, string_bytes;
} loader_need;

/* Checks a tensor's size, its dtype against the options, and its key unless that is NULL. Adds it to *need. */
td_code loader_plan(loader_need *need, const loader *l, const char *key, const stored_tensor *t, td_status *st);
/* Refuses what there is no room for. */
td_code loader_expect(loader *l, const loader_need *need, td_status *st);

/* The size of the draft that a tensor is read into: 0 for strings, for a tensor that is sent inline, and for NULL. */
size_t loader_draft_bytes(const loader *l, const stored_tensor *t);
/* Reads a tensor that was planned. `next` is the next that needs a draft, if that is known: the daemon gets its pages
 * ready meanwhile. The handle may yet carry an error. */
td_code loader_read(td_handle **out, loader *l, source *from, const stored_tensor *t, const stored_tensor *next,
                    td_status *st);
/* Makes a tensor of a draft, which it takes. */
td_code loader_commit(td_handle **out, loader *l, td_draft **draft, td_dtype dtype, const td_shape *shape,
                      td_status *st);

/* Adds a place to the bundle, and gives its index in `tensors`. */
td_code loader_add_key(size_t *out, loader *l, const char *key, td_status *st);
/* The metadata is an object of strings, or NULL. */
td_code loader_make_bundle(td_handle **out, loader *l, json_t *metadata, td_status *st);

#endif
