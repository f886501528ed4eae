#include "client/lib/api/bundle.h"

#include "client/lib/state/handle.h"
#include "client/lib/state/request.h"
#include "proto/protocol.h"
#include "proto/shortage.h"
#include "proto/text.h"

#include <stdlib.h>
#include <string.h>

/* A request that has this much takes no more. The largest piece of metadata still fits in its frame. */
enum { BATCH_BYTES = 256 << 10 };

typedef struct {
    td_entry entry;
    td_description *description;
} item;

struct td_contents {
    td_bundle contents;
    td_stream entries, metadata; /* The arrays that `contents` points to. Each entry is the start of an item. */
    const td_entry **by_key;     /* Made at the first look-up. */
    char *rest;                  /* Where the last value of the metadata goes on, */
    size_t rest_bytes;           /* and how much of it is still to come. */
    td_arena arena;
};

/* ---- Receiving ---- */

/* With room for more after it. */
static char *keep_text(td_contents *l, ProtobufCBinaryData bytes, size_t rest_bytes) {
    char *text = td_arena_alloc(&l->arena, bytes.len + rest_bytes + 1, 1);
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

static td_code add_entry(td_contents *l, const Tensord__Entry *wire, td_status *st) {
    if (!wire->value || wire->value->kind != TENSORD__KIND__KIND_TENSOR)
        return td_fail(st, TD_INTERNAL, "expected a tensor under each key of a bundle");
    item *added = td_arena_alloc(&l->arena, 1, sizeof *added);
    const char *key = keep_text(l, wire->name, 0);
    if (!added || !key || !td_stream_reserve(&l->entries, sizeof(td_entry *)))
        return td_fail_memory(st, "a bundle's keys");
    l->contents.entries = (const td_entry *const *)l->entries.data;
    TD_TRY(td_description_new(&added->description, NULL, wire->value, st));
    added->entry = (td_entry){.name = key, .info = &added->description->info};
    push(&l->entries, &(td_entry *){&added->entry}, sizeof(td_entry *));
    l->contents.n_entries++;
    return TD_OK;
}

static td_code continue_pair(td_contents *l, const Tensord__Pair *wire, td_status *st) {
    if (!wire->value.len || wire->value.len + wire->rest_bytes != l->rest_bytes)
        return td_fail(st, TD_INTERNAL, "expected %zu more bytes of a bundle's metadata", l->rest_bytes);
    l->rest = mempcpy(l->rest, wire->value.data, wire->value.len);
    *l->rest = '\0';
    l->rest_bytes = wire->rest_bytes;
    return TD_OK;
}

static td_code add_pair(td_contents *l, const Tensord__Pair *wire, td_status *st) {
    if (l->rest_bytes)
        return continue_pair(l, wire, st);
    char *value = keep_text(l, wire->value, wire->rest_bytes);
    const td_pair pair = {keep_text(l, wire->key, 0), value};
    if (!pair.key || !pair.value || !td_stream_reserve(&l->metadata, sizeof pair))
        return td_fail_memory(st, "a bundle's metadata");
    l->rest = value + wire->value.len;
    l->rest_bytes = wire->rest_bytes;
    push(&l->metadata, &pair, sizeof pair);
    l->contents.metadata = (const td_pair *)l->metadata.data;
    l->contents.n_metadata++;
    return TD_OK;
}

td_code td_contents_extend(td_contents **listing, const Tensord__Reply *reply, td_status *st) {
    if (reply->n_entries == 0 && reply->n_metadata == 0)
        return TD_OK;
    if (!*listing) {
        if (!(*listing = td_malloc_insisting(sizeof **listing)))
            return td_fail_memory(st, "a bundle");
        **listing = (td_contents){0};
        td_arena_init(&(*listing)->arena, NULL, 0, SIZE_MAX);
    }
    for (size_t i = 0; i < reply->n_entries; i++)
        TD_INSIST(add_entry(*listing, reply->entries[i], st));
    for (size_t i = 0; i < reply->n_metadata; i++)
        TD_INSIST(add_pair(*listing, reply->metadata[i], st));
    return TD_OK;
}

void td_contents_free(td_contents *listing) {
    if (!listing)
        return;
    for (size_t i = 0; i < listing->contents.n_entries; i++)
        td_description_unref(((const item *)listing->contents.entries[i])->description);
    td_stream_deinit(&listing->entries);
    td_stream_deinit(&listing->metadata);
    td_arena_deinit(&listing->arena);
    free(listing->by_key);
    free(listing);
}

/* ---- Reading ---- */

static td_code await_bundle(td_handle *bundle, td_status *st) {
    TD_TRY(td_handle_wait(bundle, st));
    const td_kind kind = bundle->description->info.kind;
    if (kind != TD_KIND_BUNDLE)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a bundle, got %s",
                       kind == TD_KIND_TENSOR  ? "a tensor"
                       : kind == TD_KIND_QUEUE ? "a queue"
                       : kind == TD_KIND_ARRAY ? "a TensorArray"
                                               : "another kind of handle");
    return TD_OK;
}

td_code td_bundle_contents(const td_bundle **out, td_handle *bundle, td_status *st) {
    static const td_bundle empty;
    td_client_lock(bundle->client);
    const td_code code = await_bundle(bundle, st);
    if (code == TD_OK)
        *out = bundle->contents ? &bundle->contents->contents : &empty;
    td_client_unlock(bundle->client);
    return code;
}

static int compare_keys(const void *a, const void *b) {
    return strcmp((*(const td_entry *const *)a)->name, (*(const td_entry *const *)b)->name);
}

static td_code look_up(td_description **out, td_handle *bundle, const char *key, td_status *st) {
    TD_TRY(await_bundle(bundle, st));
    td_contents *l = bundle->contents;
    const size_t n = l ? l->contents.n_entries : 0;
    if (n && !l->by_key) {
        l->by_key = malloc(n * sizeof *l->by_key);
        if (!l->by_key)
            return td_fail_memory(st, "a bundle's keys");
        qsort(memcpy(l->by_key, l->contents.entries, n * sizeof *l->by_key), n, sizeof *l->by_key, compare_keys);
    }
    const td_entry *wanted = &(td_entry){.name = key};
    const td_entry *const *found = n ? bsearch(&wanted, l->by_key, n, sizeof *l->by_key, compare_keys) : NULL;
    if (!found)
        return td_fail(st, TD_NOT_FOUND, "the bundle has no key '%s'", TD_QUOTED(key));
    *out = ((const item *)*found)->description;
    return TD_OK;
}

td_code td_bundle_item(td_handle **out, td_handle *bundle, const char *key, td_status *st) {
    td_client *c = bundle->client;
    td_request *r = td_request_new(c, "BundleItem");
    if (!r)
        return td_fail_memory(st, "a request");
    td_request_add_handle(r, "bundle", bundle);
    td_request_add_string(r, "key", key);
    td_description *foreseen = NULL;
    td_client_lock(c);
    td_code code = look_up(&foreseen, bundle, key, st);
    if (code == TD_OK)
        code = td_request_start(r, 1, st);
    if (code == TD_OK)
        *out = r->handles[0];
    /* Only the daemon can say whether a bundle that has been moved is still there. */
    if (code == TD_OK && !bundle->moved) {
        foreseen->refs++;
        (*out)->description = foreseen;
    }
    td_request_abandon(r);
    td_client_unlock(c);
    return code;
}

/* ---- Making ---- */

static bool has_room(const td_request *r) { return r && !r->failure && r->arguments->wire_bytes < BATCH_BYTES; }

static td_code check_metadata(const td_pair *metadata, size_t n, td_status *st) {
    size_t total = 0;
    for (size_t i = 0; i < n; i++) {
        if (!metadata[i].key || !metadata[i].value)
            return td_fail(st, TD_INVALID_ARGUMENT, "expected a key and a value in metadata[%zu], got NULL", i);
        total += strlen(metadata[i].key) + strlen(metadata[i].value);
    }
    if (total > TD_MAX_METADATA_BYTES)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected at most %d bytes of metadata, got %zu", TD_MAX_METADATA_BYTES,
                       total);
    return TD_OK;
}

/* Adds the value from *sent_bytes on, or as many whole characters as a frame holds. *sent_bytes is 0 after the last. */
static void add_piece(td_request *r, const td_pair *pair, size_t *sent_bytes) {
    const char *piece = pair->value + *sent_bytes;
    size_t n = strnlen(piece, TD_MAX_PIECE_BYTES);
    for (int back = 0; back < 3 && (piece[n] & 0xc0) == 0x80; back++)
        n--;
    td_request_add_string(r, "metadata_keys", pair->key);
    td_request_add_text(r, "metadata_values", piece, n);
    *sent_bytes = piece[n] ? *sent_bytes + n : 0;
}

/* A bundle too big for one frame is made by extending a smaller one. */
td_code td_bundle_new(td_handle **out, td_client *client, const char *const *keys, td_handle *const *tensors,
                      size_t n_tensors, const td_pair *metadata, size_t n_metadata, td_status *st) {
    TD_TRY(check_metadata(metadata, n_metadata, st));
    td_handle *bundle = NULL;
    size_t i = 0, k = 0, sent_bytes = 0;
    do {
        td_handle *base = bundle;
        td_request *r = td_request_new(client, "MakeBundle");
        if (base)
            td_request_add_move(r, "base", base);
        td_release(base);
        for (; i < n_tensors && has_room(r); i++) {
            td_request_add_string(r, "keys", keys[i]);
            td_request_add_handle(r, "values", tensors[i]);
        }
        /* A piece that continues a value goes alone, so that a key given twice is still refused. */
        const bool appends = sent_bytes > 0;
        if (appends)
            td_request_add_int(r, "append_metadata", true);
        for (bool goes_on = true; goes_on && k < n_metadata && has_room(r); goes_on = !appends && !sent_bytes) {
            add_piece(r, &metadata[k], &sent_bytes);
            k += sent_bytes == 0;
        }
        if (i < n_tensors || k < n_metadata)
            td_request_add_int(r, "more", true);
        TD_TRY(td_request_run(r, &bundle, 1, st));
    } while (i < n_tensors || k < n_metadata);
    *out = bundle;
    return TD_OK;
}
