/* A bundle's keys are in the header's order, both ways. Each tensor gets a buffer of its own, so it is aligned wherever
 * it lay in the file, and can outlive the rest. */
#include "client/formats/safetensors.h"

#include "client/formats/cleanup.h"
#include "client/formats/fail.h"
#include "client/formats/json_object.h"

enum { ALIGNMENT = 8 };

/* ---- Loading ---- */

td_code safetensors_plan(loader_need *need, const loader *l, const safetensors_header *h, td_status *st) {
    for (const safetensors_item *item = h->items; item < h->items + h->n_items; item++)
        if (!item->skipped)
            TD_TRY(fail_within(loader_plan(need, l, item->key, &item->tensor, st), "tensor", item->key, st));
    return TD_OK;
}

/* Gives each item's index in the loader. */
static td_code add_keys(size_t *indices, loader *l, const safetensors_header *h, td_status *st) {
    FREED size_t *by_place = cleanup_alloc(h->n_items, sizeof *by_place);
    if (!by_place)
        return td_fail_memory(st, "a bundle's keys");
    for (size_t i = 0; i < h->n_items; i++)
        by_place[h->items[i].place] = i;
    for (const size_t *i = by_place; i < by_place + h->n_items; i++)
        if (!h->items[*i].skipped)
            TD_TRY(loader_add_key(&indices[*i], l, h->items[*i].key, st));
    return TD_OK;
}

td_code safetensors_read(loader *l, source *from, const safetensors_header *h, td_status *st) {
    FREED size_t *indices = cleanup_alloc(h->n_items, sizeof *indices);
    if (!indices)
        return td_fail_memory(st, "a bundle's keys");
    TD_TRY(add_keys(indices, l, h, st));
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
        const td_code code = loader_read(&l->tensors[indices[i]], l, from, &item->tensor, ahead, st);
        TD_TRY(fail_within(code, "tensor", item->key, st));
    }
    TD_TRY(source_peek(from, st));
    return from->n_peeked ? fail_invalid(st, "the file is longer than its header says") : TD_OK;
}

td_code safetensors_make_bundle(td_handle **out, loader *l, json_t *metadata, td_status *st) {
    FREED td_pair *pairs = cleanup_alloc(json_object_size(metadata), sizeof *pairs);
    if (!pairs)
        return td_fail_memory(st, "metadata");
    size_t n = 0;
    const char *key;
    const json_t *value;
    json_object_foreach(metadata, key, value) { pairs[n++] = (td_pair){key, json_string_value(value)}; }
    return loader_make_bundle(out, l, pairs, n, st);
}

td_code safetensors_load(td_handle **out, loader *l, source *from, td_status *st) {
    __attribute__((cleanup(safetensors_header_deinit))) safetensors_header h = {0};
    loader_need need = {0};
    TD_TRY(safetensors_header_read(&h, from, st));
    TD_TRY(safetensors_plan(&need, l, &h, st));
    TD_TRY(loader_expect(l, &need, st));
    TD_TRY(safetensors_read(l, from, &h, st));
    return safetensors_make_bundle(out, l, h.metadata, st);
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
