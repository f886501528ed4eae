/* A bundle's keys are in the header's order, both ways. Each tensor gets a buffer of its own, so it is aligned wherever
 * it lay in the file, and can outlive the rest. */
#include "client/formats/safetensors.h"

#include "client/formats/cleanup.h"
#include "client/formats/fail.h"
#include "proto/protocol.h"

#include <inttypes.h>

/* ---- Headers. As in the reference reader, the tensors must cover the rest of the file, with no gap or overlap ---- */

static const struct {
    const char *name;
    td_dtype dtype;
} dtypes[] = {
    {"BOOL", TD_BOOL},
    {"U8", TD_UINT8},
    {"I8", TD_INT8},
    {"F8_E5M2", TD_FLOAT8_E5M2},
    {"F8_E4M3", TD_FLOAT8_E4M3FN},
    {"U16", TD_UINT16},
    {"I16", TD_INT16},
    {"F16", TD_FLOAT16},
    {"BF16", TD_BFLOAT16},
    {"U32", TD_UINT32},
    {"I32", TD_INT32},
    {"F32", TD_FLOAT32},
    {"U64", TD_UINT64},
    {"I64", TD_INT64},
    {"F64", TD_FLOAT64},
    {"C64", TD_COMPLEX64},
};
enum { N_DTYPES = sizeof dtypes / sizeof *dtypes };

const char *safetensors_dtype_name(td_dtype dtype) {
    for (size_t i = 0; i < N_DTYPES; i++)
        if (dtypes[i].dtype == dtype)
            return dtypes[i].name;
    return NULL;
}

static td_code parse_dtype(stored_tensor *t, const char *name, td_status *st) {
    if (!name)
        return fail_invalid(st, "expected a dtype, such as \"F32\"");
    for (size_t i = 0; i < N_DTYPES; i++)
        if (strcmp(name, dtypes[i].name) == 0)
            t->dtype = dtypes[i].dtype;
    t->item_bytes = td_dtype_size(t->dtype);
    return t->dtype ? TD_OK : fail_invalid(st, "dtype '%s' is not one that tensord has", TD_QUOTED(name));
}

static bool is_list_of_sizes(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_integer(json_array_get(list, i)) || json_integer_value(json_array_get(list, i)) < 0)
            return false;
    return json_is_array(list);
}

static td_code parse_item(safetensors_item *item, const json_t *value, td_status *st) {
    const json_t *shape = json_object_get(value, "shape"), *offsets = json_object_get(value, "data_offsets");
    stored_tensor *t = &item->tensor;
    TD_TRY(parse_dtype(t, json_string_value(json_object_get(value, "dtype")), st));
    if (!is_list_of_sizes(shape))
        return fail_invalid(st, "expected a shape: a list of sizes from 0 up");
    for (size_t i = 0; i < json_array_size(shape); i++)
        TD_TRY(td_shape_insert(&t->shape, t->shape.rank, json_integer_value(json_array_get(shape, i)), st));
    item->begin = (uint64_t)json_integer_value(json_array_get(offsets, 0));
    item->end = (uint64_t)json_integer_value(json_array_get(offsets, 1));
    if (!is_list_of_sizes(offsets) || json_array_size(offsets) != 2 || item->end < item->begin)
        return fail_invalid(st, "expected data_offsets: where the data begins and ends");
    size_t size_bytes;
    TD_TRY(td_shape_bytes(&size_bytes, &t->shape, t->item_bytes, st));
    if (size_bytes != item->end - item->begin)
        return fail_invalid(st, "%s %s takes %zu bytes, but its data_offsets span %" PRIu64, td_dtype_name(t->dtype),
                            TD_SHAPE_TEXT(&t->shape), size_bytes, item->end - item->begin);
    return TD_OK;
}

static td_code parse_metadata(safetensors_header *h, json_t *metadata, td_status *st) {
    if (json_is_null(metadata))
        return TD_OK;
    if (!json_is_object(metadata))
        return fail_invalid(st, "expected " SAFETENSORS_METADATA " to be an object");
    const char *key;
    const json_t *value;
    size_t total_bytes = 0;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value))
            return fail_invalid(st, "metadata '%s': expected a string", TD_QUOTED(key));
        if (strlen(key) > TD_MAX_NAME_BYTES)
            return fail_invalid(st, "metadata '%s': expected a key of at most %d bytes", TD_QUOTED(key),
                                TD_MAX_NAME_BYTES);
        total_bytes += strlen(key) + json_string_length(value);
        if (total_bytes > TD_MAX_METADATA_BYTES)
            return fail_invalid(st, "metadata '%s': expected at most %s of metadata in all", TD_QUOTED(key),
                                TD_SIZE_TEXT(TD_MAX_METADATA_BYTES));
    }
    h->metadata = metadata;
    return TD_OK;
}

static int compare_offsets(const void *first, const void *second) {
    const safetensors_item *a = first, *b = second;
    return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin) : (a->end > b->end) - (a->end < b->end);
}

static td_code check_cover(const safetensors_header *h, const source *from, td_status *st) {
    uint64_t end = 0;
    for (const safetensors_item *item = h->items; item < h->items + h->n_items; end = item++->end)
        if (item->begin != end)
            return fail_invalid(st, "tensor '%s': its data %s: expected it to begin at %" PRIu64 ", got %" PRIu64,
                                TD_QUOTED(item->key), item->begin < end ? "overlaps another's" : "follows a gap", end,
                                item->begin);
    TD_TRY(source_expect(from, end, "data", st));
    if (from->left_bytes != SOURCE_UNKNOWN_BYTES && from->left_bytes > end)
        return fail_invalid(st,
                            "the file is longer than its header says: expected %" PRIu64 " bytes of data, got %" PRIu64,
                            end, from->left_bytes);
    return TD_OK;
}

static td_code read_document(json_t **out, source *from, td_status *st) {
    uint64_t length;
    TD_TRY(source_read(&length, from, sizeof length, "header", st));
    if (length > OBJECT_MAX_BYTES)
        return fail_invalid(st, "expected the header to be at most 100 MB, but it claims %" PRIu64 " bytes", length);
    TD_TRY(source_expect(from, length, "header", st));
    FREED char *text = cleanup_alloc(length, 1);
    if (!text)
        return td_fail_memory(st, "a header");
    TD_TRY(source_read(text, from, length, "header", st));
    /* The padding should be spaces, but not every writer knows that. */
    while (length && text[length - 1] == '\0')
        length--;
    return object_parse(out, text, length, 0, "the header", st);
}

td_code safetensors_header_read(safetensors_header *h, source *from, td_status *st) {
    TD_TRY(read_document(&h->document, from, st));
    if (!(h->items = cleanup_alloc(json_object_size(h->document), sizeof *h->items)))
        return td_fail_memory(st, "a header");
    const char *key;
    json_t *value;
    json_object_foreach(h->document, key, value) {
        if (strcmp(key, SAFETENSORS_METADATA) == 0) {
            TD_TRY(parse_metadata(h, value, st));
            continue;
        }
        safetensors_item *item = &h->items[h->n_items];
        *item = (safetensors_item){.key = key, .place = h->n_items++};
        TD_TRY(fail_within(parse_item(item, value, st), "tensor", key, st));
    }
    qsort(h->items, h->n_items, sizeof *h->items, compare_offsets);
    return check_cover(h, from, st);
}

void safetensors_header_deinit(safetensors_header *h) {
    json_decref(h->document);
    free(h->items);
}

enum { ALIGNMENT = 8 };

/* ---- Loading ---- */

td_code safetensors_plan(loader_need *need, const loader *l, const safetensors_header *h, td_status *st) {
    for (const safetensors_item *item = h->items; item < h->items + h->n_items; item++)
        if (!item->skipped)
            TD_TRY(fail_within(loader_plan(need, l, item->key, &item->tensor, st), "tensor", item->key, st));
    return TD_OK;
}

static td_code add_keys(loader *l, safetensors_header *h, td_status *st) {
    FREED size_t *by_place = cleanup_alloc(h->n_items, sizeof *by_place);
    if (!by_place)
        return td_fail_memory(st, "a bundle's keys");
    for (size_t i = 0; i < h->n_items; i++)
        by_place[h->items[i].place] = i;
    for (const size_t *i = by_place; i < by_place + h->n_items; i++)
        if (!h->items[*i].skipped)
            TD_TRY(loader_add_key(&h->items[*i].index, l, h->items[*i].key, st));
    return TD_OK;
}

td_code safetensors_read(loader *l, source *from, safetensors_header *h, td_status *st) {
    TD_TRY(add_keys(l, h, st));
    for (size_t i = 0, next = 0; i < h->n_items; i++) {
        const safetensors_item *item = &h->items[i];
        if (item->skipped) {
            source_skip(from, item->end - item->begin);
            continue;
        }
        /* Look past small tensors, such as biases, for the next one that needs a draft. */
        while (next < h->n_items &&
               (next <= i || h->items[next].skipped || !loader_draft_bytes(l, &h->items[next].tensor)))
            next++;
        const stored_tensor *ahead = next < h->n_items ? &h->items[next].tensor : NULL;
        const td_code code = loader_read(&l->tensors[item->index], l, from, &item->tensor, ahead, st);
        TD_TRY(fail_within(code, "tensor", item->key, st));
    }
    TD_TRY(source_peek(from, st));
    return from->n_peeked ? fail_invalid(st, "the file is longer than its header says") : TD_OK;
}

td_code safetensors_load(td_handle **out, loader *l, source *from, td_status *st) {
    __attribute__((cleanup(safetensors_header_deinit))) safetensors_header h = {0};
    loader_need need = {0};
    TD_TRY(safetensors_header_read(&h, from, st));
    TD_TRY(safetensors_plan(&need, l, &h, st));
    TD_TRY(loader_expect(l, &need, st));
    TD_TRY(safetensors_read(l, from, &h, st));
    return loader_make_bundle(out, l, h.metadata, st);
}

/* ---- Saving. The widest elements come first, which aligns every tensor for readers that map the file ---- */

static td_code check_entry(const td_entry *entry, td_status *st) {
    const td_dtype dtype = entry->info->dtype;
    if (!safetensors_dtype_name(dtype))
        return fail_invalid(st, "safetensors has no %s, so the dtype would be lost%s", td_dtype_name(dtype),
                            dtype == TD_STRING || dtype == TD_COMPLEX128 ? "; use .npz" : "");
    if (strcmp(entry->name, SAFETENSORS_METADATA) == 0)
        return fail_invalid(st, "safetensors keeps that key for metadata; use .npz");
    return TD_OK;
}

static json_t *describe(const td_info *info, uint64_t offset) {
    json_auto_t *shape = json_array();
    for (size_t i = 0; i < info->rank; i++)
        if (json_array_append_new(shape, json_integer(info->shape[i])) < 0)
            return NULL;
    const uint64_t end = offset + info->size_bytes;
    return json_pack("{s:s, s:O, s:[I, I]}", "dtype", safetensors_dtype_name(info->dtype), "shape", shape,
                     "data_offsets", (json_int_t)offset, (json_int_t)end);
}

/* NULL for want of memory. json_dumps would leave out a key that it had no room for, and report nothing. */
static char *dump(const json_t *value) {
    const size_t length = json_dumpb(value, NULL, 0, JSON_COMPACT);
    char *text = length ? cleanup_alloc(length, 1) : NULL;
    if (text && json_dumpb(value, text, length, JSON_COMPACT) == length)
        return text;
    free(text);
    return NULL;
}

static char *format_header(const td_bundle *b) {
    json_auto_t *header = json_object(), *metadata = json_object();
    bool failed = b->n_metadata && json_object_set(header, SAFETENSORS_METADATA, metadata) < 0;
    for (size_t i = 0; i < b->n_metadata; i++)
        failed |= json_object_set_new(metadata, b->metadata[i].key, json_string(b->metadata[i].value)) < 0;
    uint64_t offsets[ALIGNMENT + 1] = {0}; /* By the size of an element. */
    for (size_t i = 0; i < b->n_entries; i++)
        for (size_t width = 1; width < td_dtype_size(b->entries[i]->info->dtype); width *= 2)
            offsets[width] += b->entries[i]->info->size_bytes;
    for (size_t i = 0; i < b->n_entries; i++) {
        const td_info *info = b->entries[i]->info;
        uint64_t *offset = &offsets[td_dtype_size(info->dtype)];
        failed |= json_object_set_new(header, b->entries[i]->name, describe(info, *offset)) < 0;
        *offset += info->size_bytes;
    }
    return failed ? NULL : dump(header);
}

static td_code write_header(const saver *s, td_status *st) {
    FREED char *text = format_header(&s->contents);
    if (!text)
        return td_fail_memory(st, "a header");
    const uint64_t length = strlen(text), padded = (length + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    TD_TRY(object_check_size(text, length, "the header", st));
    TD_TRY(sink_write(s->to, &padded, sizeof padded, st));
    TD_TRY(sink_write(s->to, text, length, st));
    return sink_write(s->to, "       ", padded - length, st);
}

static td_code write_entry(const saver *s, const td_entry *entry, td_status *st) {
    __attribute__((cleanup(cleanup_view))) td_view *view = NULL;
    TD_TRY(saver_view(&view, s, entry, st));
    return sink_write(s->to, td_view_data(view)->bytes, td_view_data(view)->size_bytes, st);
}

td_code safetensors_save(const saver *s, td_status *st) {
    const td_entry *const *entries = s->contents.entries;
    for (size_t i = 0; i < s->contents.n_entries; i++)
        TD_TRY(fail_within(check_entry(entries[i], st), "tensor", entries[i]->name, st));
    TD_TRY(write_header(s, st));
    for (size_t width = ALIGNMENT; width; width /= 2)
        for (size_t i = 0; i < s->contents.n_entries; i++)
            if (td_dtype_size(entries[i]->info->dtype) == width)
                TD_TRY(write_entry(s, entries[i], st));
    return TD_OK;
}
