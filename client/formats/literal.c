/* The text is walked twice: for the shape and the dtype, and then for the elements. */
#include "client/formats/literal.h"

#include "client/formats/scalar.h"
#include "proto/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *at;
    td_shape shape; /* What is known of it so far. */
    td_shape index; /* Of the next item. Its rank is the number of open lists. */

    scalar_kind kind; /* The widest. */
    size_t n_scalars, string_bytes;
    bool needs_uint64;

    td_dtype dtype;  /* On the first walk, only if the caller gave it. */
    bool is_guessed; /* The caller gave no dtype, so no integer may be rounded to it. */
    char *to;        /* NULL on the first walk. */
    meter *meter;    /* Only for a file. */
} walk;

static bool take(walk *w, char c) {
    w->at += strspn(w->at, " \t\r\n");
    const bool found = *w->at == c;
    w->at += found;
    return found;
}

static td_code fail_ragged(const walk *w, const char *got, const char *expected, td_status *st) {
    return td_fail(st, TD_INVALID_ARGUMENT, "the lists are ragged: row %s is %s, but those before it are %s",
                   TD_SHAPE_TEXT(&w->index), got, expected);
}

static td_code open_list(walk *w, td_status *st) {
    if (w->index.rank == w->shape.rank)
        return fail_ragged(w, "a list", "single values", st);
    return td_shape_insert(&w->index, w->index.rank, 0, st);
}

static td_code close_list(walk *w, td_status *st) {
    if (w->shape.rank == TD_UNKNOWN_SIZE)
        w->shape.rank = w->index.rank;
    const int axis = --w->index.rank;
    const int64_t length = w->index.dims[axis];
    if (w->shape.dims[axis] != TD_UNKNOWN_SIZE && w->shape.dims[axis] != length) {
        char got[32], expected[32];
        snprintf(got, sizeof got, "%" PRId64 " long", length);
        snprintf(expected, sizeof expected, "%" PRId64 " long", w->shape.dims[axis]);
        return fail_ragged(w, got, expected, st);
    }
    w->shape.dims[axis] = length;
    return TD_OK;
}

static td_code parse_in_file(scalar *out, const walk *w, td_status *st) {
    const char *digits = w->at + (*w->at == '-');
    if (digits[0] == '0' && digits[1] >= '0' && digits[1] <= '9')
        return scalar_fail_expecting("a number without a leading zero or a thousands separator", w->at, st);
    /* JavaScript and pandas write it for NaN, but for infinities and missing values too. */
    if (strncmp(w->at, "null", 4) == 0)
        return td_fail(st, TD_INVALID_ARGUMENT, "the value at %s is null; a tensor has none, so write NaN or a number",
                       TD_SHAPE_TEXT(&w->index));
    TD_TRY(scalar_parse(out, w->at, st));
    /* Its writer may have meant a character, as Python's repr does. */
    return out->byte_escape ? scalar_fail_expecting("one of JSON's escapes", out->byte_escape, st) : TD_OK;
}

static td_code take_scalar(walk *w, td_status *st) {
    scalar s = {0};
    TD_TRY(w->meter ? parse_in_file(&s, w, st) : scalar_parse(&s, w->at, st));
    if (w->shape.rank == TD_UNKNOWN_SIZE)
        w->shape.rank = w->index.rank;
    if (w->index.rank != w->shape.rank)
        return fail_ragged(w, "a single value", "lists", st);
    if (w->n_scalars && (s.kind == SCALAR_STRING) != (w->kind == SCALAR_STRING))
        return td_fail(st, TD_INVALID_ARGUMENT, "strings and numbers are mixed, at %s", TD_SHAPE_TEXT(&w->index));
    w->kind = s.kind > w->kind ? s.kind : w->kind;
    w->n_scalars++;
    w->string_bytes += s.length;
    w->needs_uint64 |= s.is_whole && !s.integer.negative && s.integer.magnitude > INT64_MAX;
    if (w->to && w->is_guessed && element_class_of(w->dtype) >= CLASS_REAL && scalar_is_rounded_integer(&s))
        return td_fail(st, TD_INVALID_ARGUMENT, "the numbers fit no one dtype: %s would change %s; give a dtype",
                       td_dtype_name(w->dtype), TD_ESCAPED(s.start, (size_t)(s.end - s.start)));
    if (w->to)
        TD_TRY(scalar_store(&w->to, &s, w->dtype, st));
    w->at = s.end;
    return TD_OK;
}

static td_code walk_text(walk *w, td_status *st) {
    w->shape.rank = TD_UNKNOWN_SIZE;
    for (int i = 0; i < TD_MAX_RANK; i++)
        w->shape.dims[i] = TD_UNKNOWN_SIZE;
    for (const char *counted = w->at;;) {
        if (w->meter)
            TD_TRY(meter_advance(w->meter, (size_t)(w->at - counted), st));
        counted = w->at;
        if (take(w, '[')) {
            TD_TRY(open_list(w, st));
            continue;
        }
        TD_TRY(w->index.rank && take(w, ']') ? close_list(w, st) : take_scalar(w, st));
        const bool more = take(w, w->index.rank ? ',' : '\0');
        if (w->index.rank == 0)
            return more ? TD_OK : scalar_fail_expecting("nothing more", w->at, st);
        if (!more && *w->at != ']')
            return scalar_fail_expecting("',' or ']'", w->at, st);
        w->index.dims[w->index.rank - 1]++;
    }
}

static td_dtype natural_dtype(const walk *w) {
    static const td_dtype dtypes[] = {[SCALAR_BOOL] = TD_BOOL,
                                      [SCALAR_INTEGER] = TD_INT64,
                                      [SCALAR_REAL] = TD_FLOAT64,
                                      [SCALAR_COMPLEX] = TD_COMPLEX128,
                                      [SCALAR_STRING] = TD_STRING};
    if (w->n_scalars == 0)
        return TD_FLOAT64;
    return w->kind == SCALAR_INTEGER && w->needs_uint64 ? TD_UINT64 : dtypes[w->kind];
}

static td_code measure(literal *l, walk *w, td_status *st) {
    TD_TRY(walk_text(w, st));
    l->is_guessed = !w->dtype;
    l->dtype = w->dtype ? w->dtype : natural_dtype(w);
    l->shape = w->shape;
    l->size_bytes = l->dtype == TD_STRING ? w->n_scalars * sizeof(uint32_t) + w->string_bytes
                                          : w->n_scalars * td_dtype_size(l->dtype);
    return TD_OK;
}

td_code literal_measure_file(literal *l, literal_file *file, td_status *st) {
    walk w = {.at = file->text, .dtype = l->dtype, .meter = file->meter};
    const td_code code = measure(l, &w, st);
    file->stop = w.at;
    return code;
}

td_code literal_fill_from_file(const literal *l, literal_file *file, td_status *st) {
    walk w = {.at = file->text, .dtype = l->dtype, .is_guessed = l->is_guessed, .to = l->bytes, .meter = file->meter};
    const td_code code = walk_text(&w, st);
    file->stop = w.at;
    return code;
}

td_code literal_parse(literal *out, const char *text, td_dtype dtype, td_status *st) {
    literal l;
    TD_TRY(measure(&l, &(walk){.at = text, .dtype = dtype}, st));
    l.bytes = malloc(l.size_bytes + 1);
    if (!l.bytes)
        return td_fail_memory(st, "a literal");
    const td_code code =
        walk_text(&(walk){.at = text, .dtype = l.dtype, .is_guessed = l.is_guessed, .to = l.bytes}, st);
    if (code == TD_OK)
        *out = l;
    else
        free(l.bytes);
    return code;
}

void literal_deinit(literal *l) { free(l->bytes); }
