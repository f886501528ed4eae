/* The checks are the reference reader's: the tensors cover the rest of the file exactly, with no gap or overlap. */
#include "client/formats/cleanup.h"
#include "client/formats/fail.h"
#include "client/formats/json_object.h"
#include "client/formats/safetensors.h"
#include "proto/protocol.h"

#include <inttypes.h>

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
    if (!(h->items = calloc(json_object_size(h->document) + 1, sizeof *h->items)))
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
