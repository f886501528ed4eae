/* The daemon's layout is little-endian and in C order. Numbers in C order are read straight into place, and Fortran
 * order and text go through a buffer. */
#include "client/formats/cleanup.h"
#include "client/formats/element.h"
#include "client/formats/fail.h"
#include "client/formats/loader.h"
#include "proto/shape.h"

/* ---- Byte order and Fortran order ---- */

enum { TILE = 32 };

static inline void swap_words(char *bytes, size_t size_bytes, size_t word_bytes) {
    for (size_t at = 0; at < size_bytes; at += word_bytes) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, word_bytes);
        word = __builtin_bswap64(word) >> (64 - 8 * word_bytes);
        memcpy(bytes + at, &word, word_bytes);
    }
}

/* Reverses each word. Here and below, a constant width lets the compiler turn each memcpy into a move. */
static void swap_bytes(void *bytes, size_t size_bytes, size_t word_bytes) {
    if (word_bytes == 2)
        swap_words(bytes, size_bytes, 2);
    else if (word_bytes == 4)
        swap_words(bytes, size_bytes, 4);
    else if (word_bytes == 8)
        swap_words(bytes, size_bytes, 8);
}

static td_shape squeeze(const td_shape *shape) {
    td_shape squeezed = {0};
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] != 1)
            squeezed.dims[squeezed.rank++] = shape->dims[i];
    return squeezed;
}

/* The first and last axes, at one index of the others. Strides are in items. */
typedef struct {
    size_t n_rows, n_columns, row_stride, column_stride;
} plane;

/* Tiles keep both sides in the cache. */
static inline void transpose(char *restrict to, const char *restrict from, plane p, size_t item_bytes) {
    for (size_t top = 0; top < p.n_rows; top += TILE)
        for (size_t left = 0; left < p.n_columns; left += TILE)
            for (size_t row = top; row < top + TILE && row < p.n_rows; row++)
                for (size_t column = left; column < left + TILE && column < p.n_columns; column++)
                    memcpy(to + (row * p.row_stride + column) * item_bytes,
                           from + (column * p.column_stride + row) * item_bytes, item_bytes);
}

static void transpose_any(char *restrict to, const char *restrict from, plane p, size_t item_bytes) {
    if (item_bytes == 1)
        transpose(to, from, p, 1);
    else if (item_bytes == 2)
        transpose(to, from, p, 2);
    else if (item_bytes == 4)
        transpose(to, from, p, 4);
    else if (item_bytes == 8)
        transpose(to, from, p, 8);
    else
        transpose(to, from, p, item_bytes);
}

/* to[i, j, ..., k] = from[k, ..., j, i], where `to` has this shape, with several long axes. */
static void from_fortran(void *restrict to, const void *restrict from, const td_shape *shape, size_t item_bytes) {
    const td_shape s = squeeze(shape);
    const int last = s.rank - 1;
    const size_t n_planes = (size_t)td_shape_product(&s, 1, last);
    const size_t n_rows = (size_t)s.dims[0], n_columns = (size_t)s.dims[last];
    const plane p = {n_rows, n_columns, n_planes * n_columns, n_planes * n_rows};
    for (size_t i = 0; i < n_planes; i++) {
        size_t mirrored = 0, rest = i;
        for (int axis = last - 1; axis > 0; rest /= (size_t)s.dims[axis--])
            mirrored = mirrored * (size_t)s.dims[axis] + rest % (size_t)s.dims[axis];
        transpose_any((char *)to + i * n_columns * item_bytes, (const char *)from + mirrored * n_rows * item_bytes, p,
                      item_bytes);
    }
}

/* ---- Reading ---- */

enum { BATCH_BYTES = 256 << 10 };

/* The two orders are the same unless several axes are longer than 1. */
static bool is_transposed(const stored_tensor *t) {
    return t->fortran_order && td_shape_count(&t->shape) > 0 && squeeze(&t->shape).rank > 1;
}

td_code stored_measure(size_t *file_bytes, size_t *least_bytes, const stored_tensor *t, td_status *st) {
    TD_TRY(td_shape_bytes(least_bytes, &t->shape, t->dtype == TD_STRING ? sizeof(uint32_t) : t->item_bytes, st));
    return td_shape_bytes(file_bytes, &t->shape, t->item_bytes, st);
}

td_code stored_read_numbers(char *out, source *from, const stored_tensor *t, td_status *st) {
    const size_t size_bytes = (size_t)td_shape_count(&t->shape) * t->item_bytes;
    if (size_bytes && is_transposed(t)) {
        FREED char *stored = cleanup_alloc(size_bytes, 1);
        if (!stored)
            return td_fail_memory(st, "an array in Fortran order");
        TD_TRY(source_read(stored, from, size_bytes, "data", st));
        from_fortran(out, stored, &t->shape, t->item_bytes);
    } else {
        TD_TRY(source_read(out, from, size_bytes, "data", st));
    }
    if (t->big_endian)
        swap_bytes(out, size_bytes, t->word_bytes);
    /* NumPy takes any other byte for true. */
    if (t->dtype == TD_BOOL)
        for (size_t i = 0; i < size_bytes; i++)
            out[i] = (char)(out[i] != 0);
    return TD_OK;
}

/* Drops an item's padding and turns it into UTF-8, which is never longer. False if it is not Unicode. */
static bool convert_in_place(size_t *length, char *item, const stored_tensor *t) {
    size_t used = t->item_bytes;
    while (used && item[used - 1] == '\0')
        used--;
    *length = t->word_bytes == 1 ? used : 0;
    for (size_t at = 0; t->word_bytes > 1 && at < used; at += sizeof(uint32_t)) {
        uint32_t c;
        memcpy(&c, item + at, sizeof c);
        const size_t n = td_utf8_encode(item + *length, t->big_endian ? __builtin_bswap32(c) : c);
        if (n == 0)
            return false;
        *length += n;
    }
    return true;
}

/* Strings as the daemon takes them, but in the file's order. */
typedef struct {
    char *bytes;
    size_t size_bytes, capacity;
} packed;

static td_code pack(packed *p, const char *text, size_t length, uint64_t most_bytes, td_status *st) {
    const size_t end = p->size_bytes + sizeof(uint32_t) + length;
    if (end > most_bytes)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "no room for over %s of text", TD_SIZE_TEXT(most_bytes));
    if (!p->bytes || end > p->capacity) {
        char *grown = realloc(p->bytes, 2 * end);
        if (!grown)
            return td_fail_memory(st, "an array of text");
        p->bytes = grown;
        p->capacity = 2 * end;
    }
    memcpy(p->bytes + p->size_bytes, &(uint32_t){(uint32_t)length}, sizeof(uint32_t));
    memcpy(p->bytes + end - length, text, length);
    p->size_bytes = end;
    return TD_OK;
}

static td_code pack_all(packed *p, source *from, const stored_tensor *t, uint64_t most_bytes, td_status *st) {
    const size_t count = (size_t)td_shape_count(&t->shape), n_batched = BATCH_BYTES / (t->item_bytes + 1) + 1;
    if (t->item_bytes / t->word_bytes > most_bytes)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "no room for strings of %s each", TD_SIZE_TEXT(t->item_bytes));
    FREED char *batch = cleanup_alloc(n_batched * t->item_bytes, 1);
    if (!batch)
        return td_fail_memory(st, "an array of text");
    for (size_t i = 0, length; i < count; i++) {
        if (i % n_batched == 0)
            TD_TRY(
                source_read(batch, from, (count - i < n_batched ? count - i : n_batched) * t->item_bytes, "data", st));
        char *item = batch + i % n_batched * t->item_bytes;
        if (!convert_in_place(&length, item, t))
            return fail_invalid(st, "string %zu is not valid Unicode", i);
        TD_TRY(pack(p, item, length, most_bytes, st));
    }
    return TD_OK;
}

static td_code copy_transposed(char *to, const char *from, const td_shape *shape, td_status *st) {
    const size_t count = (size_t)td_shape_count(shape);
    FREED const char **starts = cleanup_alloc(2 * count, sizeof *starts);
    if (!starts)
        return td_fail_memory(st, "an array in Fortran order");
    for (size_t i = 0; i < count; i++) {
        starts[count + i] = from;
        element_next_string(&from);
    }
    from_fortran(starts, starts + count, shape, sizeof *starts);
    for (size_t i = 0; i < count; i++)
        to = mempcpy(to, starts[i], sizeof(uint32_t) + element_next_string(&(const char *){starts[i]}).length);
    return TD_OK;
}

td_code stored_read_strings(td_draft **out, td_client *client, source *from, const stored_tensor *t,
                            uint64_t most_bytes, td_status *st) {
    packed p = {0};
    td_code code = td_shape_count(&t->shape) ? pack_all(&p, from, t, most_bytes, st) : TD_OK;
    if (code == TD_OK)
        code = td_draft_new(out, client, p.size_bytes, st);
    if (code == TD_OK && p.bytes && is_transposed(t))
        code = copy_transposed(td_draft_bytes(*out), p.bytes, &t->shape, st);
    else if (code == TD_OK && p.bytes)
        memcpy(td_draft_bytes(*out), p.bytes, p.size_bytes);
    free(p.bytes);
    return code;
}
