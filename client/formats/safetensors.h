/* safetensors: a 64-bit length, a JSON header of that length, and the tensors' bytes with nothing between them. A
 * checkpoint is several such files, its shards, and perhaps an index that says which has each tensor. */
#ifndef FORMATS_SAFETENSORS_H
#define FORMATS_SAFETENSORS_H

#include "client/formats/loader.h"
#include "client/formats/saver.h"

#include <limits.h>

#define SAFETENSORS_METADATA "__metadata__"

/* Such as "F32". NULL if the format has no such dtype. */
const char *safetensors_dtype_name(td_dtype dtype);

typedef struct {
    const char *key;
    stored_tensor tensor;
    uint64_t begin, end;
    size_t place, index; /* In the header's order, and in the loader. */
    bool skipped;
} safetensors_item;

typedef struct {
    json_t *document;
    json_t *metadata;        /* Borrowed from the document: an object of strings, or NULL. */
    safetensors_item *items; /* In the order of their data. */
    size_t n_items;
} safetensors_header;

/* Checks all that can be checked without reading data. Start with zeros, and deinitialise it even if this fails. */
td_code safetensors_header_read(safetensors_header *h, source *from, td_status *st);
void safetensors_header_deinit(safetensors_header *h);

/* The steps of a load, which leave out the items that are skipped. */
td_code safetensors_plan(loader_need *need, const loader *l, const safetensors_header *h, td_status *st);
td_code safetensors_read(loader *l, source *from, safetensors_header *h, td_status *st);

td_code safetensors_load(td_handle **out, loader *l, source *from, td_status *st);
td_code safetensors_save(const saver *s, td_status *st);

/* ---- Checkpoints, as Hugging Face's libraries save them ---- */

/* The shards are beside `path`, not beside what it links to: a hub's cache keeps the files elsewhere, under hashes. */
td_code checkpoint_load_index(td_handle **out, loader *l, const char *text, const char *path, td_status *st);
/* Loads the shards "STEM-00001-of-00002.safetensors" and so on, given the path of any one. */
td_code checkpoint_load_numbered(td_handle **out, loader *l, const char *path, td_status *st);

/* Chooses what to load from a folder: an index, a whole file, or if *is_numbered one of several shards. */
td_code checkpoint_find(char name[NAME_MAX + 1], bool *is_numbered, const char *folder, td_status *st);

/* ---- The JSON of a header or of a checkpoint's index, which Jansson parses ---- */

/* safetensors' own limit on a header. */
enum { OBJECT_MAX_BYTES = 100 * 1000 * 1000 };
/* Refuses JSON that would take too much memory to parse. `what` names it for the message. */
td_code object_check_size(const char *text, size_t length, const char *what, td_status *st);
/* Refuses a key that is repeated. The text has a NUL after it, and `flags` are more of Jansson's. */
td_code object_parse(json_t **out, const char *text, size_t length, size_t flags, const char *what, td_status *st);

#endif
