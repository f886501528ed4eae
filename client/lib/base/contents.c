#include "client/lib/base/contents.h"

#include "proto/frame.h"
#include "proto/shortage.h"
#include "proto/text.h"

#include <stdlib.h>

typedef struct {
    td_entry entry;
    td_description *description;
} item;

struct td_contents {
    td_bundle bundle;
    td_stream entries, metadata; /* The arrays that `bundle` points to. Each entry is the start of an item. */
    const td_entry **by_key;     /* Made at the first look-up. */
    char *rest;                  /* Where the last value of the metadata goes on, */
    size_t rest_bytes;           /* and how much of it is still to come. */
    td_arena arena;
};

/* The text has room for rest_bytes more. */
static char *keep_text(td_contents *c, ProtobufCBinaryData bytes, size_t rest_bytes) {
    char *text = td_arena_alloc(&c->arena, bytes.len + rest_bytes + 1, 1);
    if (text && bytes.len)
        memcpy(text, bytes.data, bytes.len);
    if (text)
        text[bytes.len] = '\0';
    return text;
}

static void push(td_stream *array, const void *element, size_t size) {
    memcpy(array->data + array->end, element, size);
    array->end += size;
}

static td_code add_entry(td_contents *c, const Tensord__Entry *wire, td_status *st) {
    if (!wire->value || wire->value->kind != TENSORD__KIND__KIND_TENSOR)
        return td_fail(st, TD_INTERNAL, "expected a tensor under each key of a bundle");
    item *added = td_arena_alloc(&c->arena, 1, sizeof *added);
    const char *key = keep_text(c, wire->name, 0);
    if (!added || !key || !td_stream_reserve(&c->entries, sizeof(td_entry *)))
        return td_fail_memory(st, "a bundle's keys");
    c->bundle.entries = (const td_entry *const *)c->entries.data;
    TD_TRY(td_description_new(&added->description, NULL, wire->value, st));
    added->entry = (td_entry){.name = key, .info = &added->description->info};
    push(&c->entries, &(td_entry *){&added->entry}, sizeof(td_entry *));
    c->bundle.n_entries++;
    return TD_OK;
}

static td_code continue_pair(td_contents *c, const Tensord__Pair *wire, td_status *st) {
    if (!wire->value.len || wire->value.len + wire->rest_bytes != c->rest_bytes)
        return td_fail(st, TD_INTERNAL, "expected %zu more bytes of a bundle's metadata", c->rest_bytes);
    c->rest = mempcpy(c->rest, wire->value.data, wire->value.len);
    *c->rest = '\0';
    c->rest_bytes = wire->rest_bytes;
    return TD_OK;
}

static td_code add_pair(td_contents *c, const Tensord__Pair *wire, td_status *st) {
    if (c->rest_bytes)
        return continue_pair(c, wire, st);
    char *value = keep_text(c, wire->value, wire->rest_bytes);
    const td_pair pair = {keep_text(c, wire->key, 0), value};
    if (!pair.key || !pair.value || !td_stream_reserve(&c->metadata, sizeof pair))
        return td_fail_memory(st, "a bundle's metadata");
    c->rest = value + wire->value.len;
    c->rest_bytes = wire->rest_bytes;
    push(&c->metadata, &pair, sizeof pair);
    c->bundle.metadata = (const td_pair *)c->metadata.data;
    c->bundle.n_metadata++;
    return TD_OK;
}

td_code td_contents_extend(td_contents **contents, const Tensord__Reply *reply, td_status *st) {
    if (reply->n_entries == 0 && reply->n_metadata == 0)
        return TD_OK;
    if (!*contents) {
        if (!(*contents = td_malloc_retrying(sizeof **contents)))
            return td_fail_memory(st, "a bundle");
        **contents = (td_contents){0};
        td_arena_init(&(*contents)->arena, NULL, 0, SIZE_MAX);
    }
    for (size_t i = 0; i < reply->n_entries; i++)
        TD_RETRY(add_entry(*contents, reply->entries[i], st));
    for (size_t i = 0; i < reply->n_metadata; i++)
        TD_RETRY(add_pair(*contents, reply->metadata[i], st));
    return TD_OK;
}

void td_contents_free(td_contents *contents) {
    if (!contents)
        return;
    for (size_t i = 0; i < contents->bundle.n_entries; i++)
        td_description_unref(((const item *)contents->bundle.entries[i])->description);
    td_stream_deinit(&contents->entries);
    td_stream_deinit(&contents->metadata);
    td_arena_deinit(&contents->arena);
    free(contents->by_key);
    free(contents);
}

const td_bundle *td_contents_bundle(const td_contents *contents) {
    static const td_bundle empty;
    return contents ? &contents->bundle : &empty;
}

static int compare_keys(const void *a, const void *b) {
    return strcmp((*(const td_entry *const *)a)->name, (*(const td_entry *const *)b)->name);
}

td_code td_contents_find(td_description **out, td_contents *c, const char *key, td_status *st) {
    const size_t n = c ? c->bundle.n_entries : 0;
    if (n && !c->by_key) {
        c->by_key = malloc(n * sizeof *c->by_key);
        if (!c->by_key)
            return td_fail_memory(st, "a bundle's keys");
        qsort(memcpy(c->by_key, c->bundle.entries, n * sizeof *c->by_key), n, sizeof *c->by_key, compare_keys);
    }
    const td_entry *wanted = &(td_entry){.name = key};
    const td_entry *const *found = n ? bsearch(&wanted, c->by_key, n, sizeof *c->by_key, compare_keys) : NULL;
    if (!found)
        return td_fail(st, TD_NOT_FOUND, "the bundle has no key '%s'", TD_QUOTED(key));
    *out = ((const item *)*found)->description;
    return TD_OK;
}
