/* The header is read as text and never evaluated. Writers other than NumPy vary its spacing, quotes and key order. */
#include "client/formats/npy.h"

#include "client/formats/cleanup.h"
#include "client/formats/element.h"
#include "client/formats/fail.h"

#include <errno.h>
#include <stdio.h>

#define MAGIC "\x93NUMPY"
#define DIGITS "0123456789"

enum { MAGIC_BYTES = sizeof MAGIC - 1, ALIGNMENT = 64, MAX_HEADER_BYTES = 1 << 20, BATCH_BYTES = 256 << 10 };

static const struct {
    const char *code;
    td_dtype dtype;
} codes[] = {
    {"b1", TD_BOOL},
    {"i1", TD_INT8},
    {"i2", TD_INT16},
    {"i4", TD_INT32},
    {"i8", TD_INT64},
    {"u1", TD_UINT8},
    {"u2", TD_UINT16},
    {"u4", TD_UINT32},
    {"u8", TD_UINT64},
    {"f2", TD_FLOAT16},
    {"f4", TD_FLOAT32},
    {"f8", TD_FLOAT64},
    {"c8", TD_COMPLEX64},
    {"c16", TD_COMPLEX128},
    /* NumPy reads these too. */
    {"?", TD_BOOL},
    {"b", TD_INT8},
    {"h", TD_INT16},
    {"i", TD_INT32},
    {"q", TD_INT64},
    {"B", TD_UINT8},
    {"H", TD_UINT16},
    {"I", TD_UINT32},
    {"Q", TD_UINT64},
    {"e", TD_FLOAT16},
    {"f", TD_FLOAT32},
    {"d", TD_FLOAT64},
    {"F", TD_COMPLEX64},
    {"D", TD_COMPLEX128},
};
enum { N_CODES = sizeof codes / sizeof *codes };

/* A file that ends inside the magic string is a truncated one. */
bool npy_matches(const char *start, size_t n) {
    return n && memcmp(start, MAGIC, n < MAGIC_BYTES ? n : MAGIC_BYTES) == 0;
}

/* ---- Dtypes ---- */

static const char *unsupported(const char *code) {
    if (*code == 'O')
        return "holds pickled Python objects, which are never loaded";
    if (*code == 'V' || strcmp(code, "f1") == 0)
        return "is raw bytes with no element type, which is how NumPy saves bfloat16 and float8";
    if (*code == 'M' || *code == 'm')
        return "is a datetime64 or timedelta64; save it as int64";
    if (!strcmp(code, "f12") || !strcmp(code, "f16") || !strcmp(code, "c24") || !strcmp(code, "c32"))
        return "is a long double, whose layout depends on the machine; save it as float64 or complex128";
    return "is not one that tensord has";
}

static bool parse_text_code(stored_tensor *t, const char *code) {
    const size_t n_digits = *code && strchr("USa", *code) ? strspn(code + 1, DIGITS) : 0;
    if (n_digits == 0 || n_digits > 9 || code[1 + n_digits])
        return false;
    t->dtype = TD_STRING;
    t->word_bytes = *code == 'U' ? 4 : 1;
    t->item_bytes = t->word_bytes * strtoul(code + 1, NULL, 10);
    return true;
}

static td_code parse_descr(stored_tensor *t, const char *descr, td_status *st) {
    const char *code = descr + (*descr && strchr("<>|=", *descr));
    t->big_endian = *descr == '>';
    if (parse_text_code(t, code))
        return TD_OK;
    t->dtype = td_dtype_from_name(descr);
    for (size_t i = 0; i < N_CODES; i++)
        if (strcmp(code, codes[i].code) == 0)
            t->dtype = codes[i].dtype;
    t->item_bytes = td_dtype_size(t->dtype);
    t->word_bytes = td_dtype_size(element_part(t->dtype));
    if (t->item_bytes == 0)
        return fail_invalid(st, "dtype '%s' %s", TD_QUOTED(descr), unsupported(code));
    return TD_OK;
}

/* ---- Reading. Each `take` skips white space, and moves on if it finds what it is for ---- */

static bool take(char **at, const char *token) {
    *at += strspn(*at, " \t\r\n");
    const bool found = strncmp(*at, token, strlen(token)) == 0;
    *at += found ? strlen(token) : 0;
    return found;
}

/* Ends the string in place. Python 2 may have put a u before it. */
static const char *take_string(char **at) {
    take(at, "u");
    char *start = *at + 1, *end = **at == '\'' || **at == '"' ? strchr(start, **at) : NULL;
    if (!end)
        return NULL;
    *end = '\0';
    *at = end + 1;
    return start;
}

static td_code malformed(const char *expected, const char *at, td_status *st) {
    size_t length = strnlen(at, 24);
    while (length && strchr(" \n", at[length - 1]))
        length--;
    return fail_invalid(st, "the .npy header is malformed: expected %s, got '%s'", expected, TD_ESCAPED(at, length));
}

static td_code take_descr(stored_tensor *t, char **at, td_status *st) {
    if (take(at, "[") || take(at, "("))
        return fail_invalid(st, "the dtype is structured (a record); save each field as its own array");
    const char *descr = take_string(at);
    return descr ? parse_descr(t, descr, st) : malformed("a dtype", *at, st);
}

static td_code take_order(stored_tensor *t, char **at, td_status *st) {
    t->fortran_order = take(at, "True");
    return t->fortran_order || take(at, "False") ? TD_OK : malformed("True or False", *at, st);
}

static td_code take_shape(stored_tensor *t, char **at, td_status *st) {
    if (!take(at, "("))
        return malformed("a shape", *at, st);
    for (bool more = true; !take(at, ")"); more = take(at, ",")) {
        char *end;
        errno = 0;
        const int64_t size = strtoll(*at, &end, 10);
        if (!more || end == *at || errno || size < 0)
            return malformed(more ? "a size from 0 to 2^63" : "',' or ')'", *at, st);
        TD_TRY(td_shape_insert(&t->shape, t->shape.rank, size, st));
        *at = end + (*end == 'L'); /* Python 2's long. */
    }
    return TD_OK;
}

static td_code parse_dict(stored_tensor *t, char *at, td_status *st) {
    struct {
        const char *name;
        td_code (*take)(stored_tensor *t, char **at, td_status *st);
        bool seen;
    } keys[] = {{"descr", take_descr, false}, {"fortran_order", take_order, false}, {"shape", take_shape, false}};
    const size_t n_keys = sizeof keys / sizeof *keys;
    if (!take(&at, "{"))
        return malformed("'{'", at, st);
    for (bool more = true; !take(&at, "}"); more = take(&at, ",")) {
        const char *name = more ? take_string(&at) : NULL;
        if (!name || !take(&at, ":"))
            return malformed("a key or '}'", at, st);
        size_t k = 0;
        while (k < n_keys && strcmp(name, keys[k].name) != 0)
            k++;
        if (k == n_keys || keys[k].seen)
            return malformed("descr, fortran_order and shape, once each", name, st);
        keys[k].seen = true;
        TD_TRY(keys[k].take(t, &at, st));
    }
    for (size_t k = 0; k < n_keys; k++)
        if (!keys[k].seen)
            return fail_invalid(st, "the .npy header has no '%s'", keys[k].name);
    take(&at, "");
    return *at ? malformed("nothing after '}'", at, st) : TD_OK;
}

td_code npy_header_read(stored_tensor *out, source *from, td_status *st) {
    uint8_t start[MAGIC_BYTES + 2];
    TD_TRY(source_read(start, from, sizeof start, "header", st));
    const unsigned major = start[MAGIC_BYTES], minor = start[MAGIC_BYTES + 1];
    if (major < 1 || major > 3 || minor != 0)
        return fail_invalid(st, "expected .npy version 1.0, 2.0 or 3.0, got %u.%u", major, minor);
    uint32_t length = 0;
    TD_TRY(source_read(&length, from, major == 1 ? 2 : 4, "header", st));
    if (length > MAX_HEADER_BYTES)
        return fail_invalid(st, "expected a .npy header of at most 1 MiB, got %s", TD_SIZE_TEXT(length));

    FREED char *text = cleanup_alloc(length, 1);
    if (!text)
        return td_fail_memory(st, "a header");
    TD_TRY(source_read(text, from, length, "header", st));
    /* The header would still parse, and every element would be read from one byte too early. */
    if (length && text[length - 1] == '\r')
        return fail_invalid(st, "the file was damaged by having its line endings changed to CRLF");
    /* The parser stops at a NUL, so it would not see the data that a wrong length has taken in. */
    if (memchr(text, '\0', length))
        return fail_invalid(st, "the .npy header is malformed: it has a NUL");
    *out = (stored_tensor){0};
    size_t file_bytes, least_bytes;
    TD_TRY(parse_dict(out, text, st));
    TD_TRY(stored_measure(&file_bytes, &least_bytes, out, st));
    return source_expect(from, file_bytes, "data", st);
}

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

/* ---- Writing. Strings are saved as text (U) if all of them are UTF-8, and otherwise as bytes (S) ---- */

static const char *code_of(td_dtype dtype) {
    for (size_t i = 0; i < N_CODES; i++)
        if (codes[i].dtype == dtype)
            return codes[i].code;
    return NULL;
}

td_code npy_check_dtype(td_dtype dtype, td_status *st) {
    if (dtype == TD_STRING || code_of(dtype))
        return TD_OK;
    return fail_invalid(st, ".npy has no %s, so the dtype would be lost%s", td_dtype_name(dtype),
                        element_class_of(dtype) == CLASS_REAL ? "; use .safetensors" : "");
}

/* The tensor is little-endian and in C order. */
static td_code write_header(sink *to, const stored_tensor *t, td_status *st) {
    enum { PREFIX_BYTES = MAGIC_BYTES + 4 };
    char descr[32], text[128 + TD_SHAPE_TEXT_BYTES + ALIGNMENT] = MAGIC "\x01";
    TD_TRY(npy_check_dtype(t->dtype, st));
    const char order = t->word_bytes == 1 ? '|' : '<';
    if (t->dtype == TD_STRING)
        snprintf(descr, sizeof descr, "%c%c%zu", order, t->word_bytes == 1 ? 'S' : 'U', t->item_bytes / t->word_bytes);
    else
        snprintf(descr, sizeof descr, "%c%s", order, code_of(t->dtype));
    const char *dims = TD_SHAPE_TEXT(&t->shape);
    size_t size = PREFIX_BYTES + (size_t)snprintf(text + PREFIX_BYTES, sizeof text - PREFIX_BYTES,
                                                  "{'descr': '%s', 'fortran_order': False, 'shape': (%.*s%s), }", descr,
                                                  (int)strlen(dims) - 2, dims + 1, t->shape.rank == 1 ? "," : "");
    while ((size + 1) % ALIGNMENT)
        text[size++] = ' ';
    text[size++] = '\n';
    memcpy(text + PREFIX_BYTES - 2, &(uint16_t){(uint16_t)(size - PREFIX_BYTES)}, 2);
    return sink_write(to, text, size, st);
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

static td_code measure_text(stored_tensor *t, const char *at, td_status *st) {
    size_t most_bytes = 1, most_characters = 1;
    for (size_t i = 0, count = (size_t)td_shape_count(&t->shape); i < count; i++) {
        const element_string s = element_next_string(&at);
        if (s.length && s.text[s.length - 1] == '\0')
            return fail_invalid(st, "string %zu ends in a NUL, which .npy would lose", i);
        const size_t n_characters = to_utf32(NULL, s);
        most_bytes = s.length > most_bytes ? s.length : most_bytes;
        most_characters = n_characters > most_characters ? n_characters : most_characters;
    }
    t->word_bytes = most_characters == SIZE_MAX ? 1 : sizeof(uint32_t);
    t->item_bytes = t->word_bytes == 1 ? most_bytes : most_characters * sizeof(uint32_t);
    if (t->item_bytes > INT32_MAX)
        return fail_invalid(st, "a string of %s is too long for NumPy", TD_SIZE_TEXT(most_bytes));
    return TD_OK;
}

static td_code write_text(sink *to, const stored_tensor *t, const char *at, td_status *st) {
    const size_t n_batched = BATCH_BYTES / t->item_bytes + 1;
    FREED char *batch = cleanup_alloc(n_batched * t->item_bytes, 1);
    if (!batch)
        return td_fail_memory(st, "an array of text");
    for (size_t n_left = (size_t)td_shape_count(&t->shape), n; n_left; n_left -= n) {
        n = n_left < n_batched ? n_left : n_batched;
        memset(batch, 0, n * t->item_bytes);
        for (size_t i = 0; i < n; i++) {
            const element_string s = element_next_string(&at);
            if (t->word_bytes == 1)
                memcpy(batch + i * t->item_bytes, s.text, s.length);
            else
                to_utf32(batch + i * t->item_bytes, s);
        }
        TD_TRY(sink_write(to, batch, n * t->item_bytes, st));
    }
    return TD_OK;
}

td_code npy_write(sink *to, const td_data *data, td_status *st) {
    const size_t item_bytes = td_dtype_size(data->dtype);
    stored_tensor t = {.dtype = data->dtype, .item_bytes = item_bytes, .word_bytes = item_bytes};
    TD_TRY(td_shape_init(&t.shape, data->shape, data->rank, st));
    if (t.dtype == TD_STRING)
        TD_TRY(measure_text(&t, data->bytes, st));
    TD_TRY(write_header(to, &t, st));
    return t.dtype == TD_STRING ? write_text(to, &t, data->bytes, st)
                                : sink_write(to, data->bytes, data->size_bytes, st);
}

td_code npy_save(const saver *s, td_status *st) {
    __attribute__((cleanup(cleanup_view))) td_view *view = NULL;
    TD_TRY(npy_check_dtype(s->contents.entries[0]->info->dtype, st));
    TD_TRY(saver_view(&view, s, s->contents.entries[0], st));
    return npy_write(s->to, td_view_data(view), st);
}
