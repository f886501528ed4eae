/* Strings are saved as text (U) if all of them are UTF-8, and otherwise as bytes (S). */
#include "client/formats/npy.h"

#include "client/formats/cleanup.h"
#include "client/formats/element.h"
#include "client/formats/fail.h"
#include "proto/text.h"

enum { BATCH_BYTES = 256 << 10 };

td_code npy_load(td_handle **out, loader *l, source *from, td_status *st) {
    stored_tensor t;
    loader_need need = {0};
    TD_TRY(npy_header_read(&t, from, st));
    TD_TRY(loader_plan(&need, l, NULL, &t, st));
    TD_TRY(loader_expect(l, &need, st));
    TD_TRY(loader_read(out, l, from, &t, NULL, st));
    /* Other bytes after the data are ignored, as NumPy ignores them. */
    TD_TRY(source_peek(from, st));
    if (npy_matches(from->peeked, from->n_peeked))
        return fail_invalid(st, "expected one array, got several, one after another");
    return TD_OK;
}

/* Returns the number of characters, or SIZE_MAX if the string is not UTF-8. Writes them unless `to` is NULL. */
static size_t to_utf32(char *to, element_string s) {
    size_t count = 0;
    for (size_t at = 0, n; at < s.length; at += n, count++) {
        uint32_t c;
        n = td_utf8_decode(&c, s.text + at, s.length - at);
        if (n == 0)
            return SIZE_MAX;
        if (to)
            memcpy(to + count * sizeof c, &c, sizeof c);
    }
    return count;
}

static td_code measure_text(stored_tensor *h, const char *at, td_status *st) {
    size_t most_bytes = 1, most_characters = 1;
    for (size_t i = 0, count = (size_t)td_shape_count(&h->shape); i < count; i++) {
        const element_string s = element_next_string(&at);
        if (s.length && s.text[s.length - 1] == '\0')
            return fail_invalid(st, "string %zu ends in a NUL, which .npy would lose", i);
        const size_t n_characters = to_utf32(NULL, s);
        most_bytes = s.length > most_bytes ? s.length : most_bytes;
        most_characters = n_characters > most_characters ? n_characters : most_characters;
    }
    h->word_bytes = most_characters == SIZE_MAX ? 1 : sizeof(uint32_t);
    h->item_bytes = h->word_bytes == 1 ? most_bytes : most_characters * sizeof(uint32_t);
    if (h->item_bytes > INT32_MAX)
        return fail_invalid(st, "a string of %s is too long for NumPy", TD_SIZE_TEXT(most_bytes));
    return TD_OK;
}

static td_code write_text(sink *to, const stored_tensor *h, const char *at, td_status *st) {
    const size_t n_batched = BATCH_BYTES / h->item_bytes + 1;
    FREED char *batch = cleanup_alloc(n_batched * h->item_bytes, 1);
    if (!batch)
        return td_fail_memory(st, "an array of text");
    for (size_t n_left = (size_t)td_shape_count(&h->shape), n; n_left; n_left -= n) {
        n = n_left < n_batched ? n_left : n_batched;
        memset(batch, 0, n * h->item_bytes);
        for (size_t i = 0; i < n; i++) {
            const element_string s = element_next_string(&at);
            if (h->word_bytes == 1)
                memcpy(batch + i * h->item_bytes, s.text, s.length);
            else
                to_utf32(batch + i * h->item_bytes, s);
        }
        TD_TRY(sink_write(to, batch, n * h->item_bytes, st));
    }
    return TD_OK;
}

td_code npy_write(sink *to, const td_data *data, td_status *st) {
    const size_t item_bytes = td_dtype_size(data->dtype);
    stored_tensor h = {.dtype = data->dtype, .item_bytes = item_bytes, .word_bytes = item_bytes};
    TD_TRY(td_shape_init(&h.shape, data->shape, data->rank, st));
    if (h.dtype == TD_STRING)
        TD_TRY(measure_text(&h, data->bytes, st));
    TD_TRY(npy_header_write(to, &h, st));
    return h.dtype == TD_STRING ? write_text(to, &h, data->bytes, st)
                                : sink_write(to, data->bytes, data->size_bytes, st);
}

td_code npy_save(const saver *s, td_status *st) {
    __attribute__((cleanup(cleanup_view))) td_view *view = NULL;
    TD_TRY(npy_check_dtype(s->contents.entries[0]->info->dtype, st));
    TD_TRY(saver_view(&view, s, s->contents.entries[0], st));
    return npy_write(s->to, td_view_data(view), st);
}
