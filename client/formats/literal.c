/* No JSON library reads these: they have NaN, Python's spellings and all 64 bits of an integer, and a tree of values
 * would take many times a large file's size. */
#include "client/formats/literal.h"

#include "client/formats/element.h"
#include "client/formats/fail.h"

#include <errno.h>
#include <fenv.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Each kind of number can stand for those before it. */
typedef enum { SCALAR_BOOL, SCALAR_INTEGER, SCALAR_REAL, SCALAR_COMPLEX, SCALAR_STRING } scalar_kind;

typedef struct {
    scalar_kind kind;
    const char *start, *end; /* Its text. */
    bool is_integer;         /* `integer` is its exact value. */
    element_integer integer;
    double real, imaginary;
    size_t length;           /* A string's bytes, once its escapes are read. */
    const char *byte_escape; /* A string's first \xNN, or NULL. */
} scalar;

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"
#define WORD_ENDS ",] \t\r\n"

/* Fails with what was expected, and what is at `text` instead. */
static td_code fail_expecting(const char *expected, const char *text, td_status *st) {
    if (!*text)
        return fail_invalid(st, "expected %s, got the end of the text", expected);
    return fail_invalid(st, "expected %s, got '%s'", expected, TD_ESCAPED(text, strnlen(text, 24)));
}

/* ---- Strings ---- */

/* Takes \xNN or \uNNNN, as the letter says. */
static bool take_hex(uint32_t *out, const char **at, char letter) {
    const size_t n = letter == 'x' ? 2 : 4;
    char digits[5] = "";
    if (**at != '\\' || (*at)[1] != letter || strspn(strncpy(digits, *at + 2, n), HEX_DIGITS) != n)
        return false;
    *out = (uint32_t)strtoul(digits, NULL, 16);
    *at += 2 + n;
    return true;
}

/* Returns the number of bytes that the escape stands for, or 0 if it is malformed. */
static size_t take_escape(char out[TD_UTF8_MAX_BYTES], const char **at) {
    static const char letters[] = "\"'\\/bfnrt", meanings[] = "\"'\\/\b\f\n\r\t";
    const char *letter = (*at)[1] ? strchr(letters, (*at)[1]) : NULL;
    uint32_t c, low;
    if (letter) {
        *out = meanings[letter - letters];
        *at += 2;
        return 1;
    }
    if (take_hex(&c, at, 'x')) {
        *out = (char)c;
        return 1;
    }
    if (!take_hex(&c, at, 'u'))
        return 0;
    /* A byte that is not UTF-8, as Python's surrogateescape and tensorctl's JSON spell it. */
    if (c >= 0xdc80 && c <= 0xdcff) {
        *out = (char)(c & 0xff);
        return 1;
    }
    if (c >= 0xd800 && c < 0xdc00 && take_hex(&low, at, 'u') && low >= 0xdc00 && low < 0xe000)
        c = 0x10000 + ((c - 0xd800) << 10) + (low - 0xdc00);
    return td_utf8_encode(out, c);
}

/* Also writes the string's bytes, unless `to` is NULL. */
static td_code parse_string(scalar *s, char *to, td_status *st) {
    const char *at = s->start + 1;
    for (s->length = 0; *at != *s->start;) {
        const char *from = at;
        char bytes[TD_UTF8_MAX_BYTES] = {*at};
        if (!*at)
            return fail_expecting("a closing quote", at, st);
        size_t n = 1;
        if (*at == '\\')
            n = take_escape(bytes, &at);
        else
            at++;
        if (n == 0)
            return fail_expecting("an escape such as \\n or \\u00e9", from, st);
        if (*from == '\\' && from[1] == 'x' && !s->byte_escape)
            s->byte_escape = from;
        if (to)
            memcpy(to + s->length, bytes, n);
        s->length += n;
    }
    s->kind = SCALAR_STRING;
    s->end = at + 1;
    return TD_OK;
}

/* ---- Numbers ---- */

/* The program's locale may have a decimal comma. A number that is too large is not taken, and sets ERANGE. */
static bool take_real(double *out, const char **at) {
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return false;
    char *end;
    errno = 0;
    *out = strtod_l(*at, &end, plain);
    const bool taken = end != *at && !(errno == ERANGE && isinf(*out));
    freelocale(plain);
    *at = end;
    return taken;
}

/* Whether a double holds the real number at `text` without rounding. */
static bool is_exact(const char *text) {
    double below = 0, above = 1;
    const int mode = fegetround();
    fesetround(FE_DOWNWARD);
    take_real(&below, &(const char *){text});
    fesetround(FE_UPWARD);
    take_real(&above, &(const char *){text});
    fesetround(mode);
    return below == above;
}

static bool is_word(const scalar *s, const char *word) {
    return (size_t)(s->end - s->start) == strlen(word) && strncmp(s->start, word, strlen(word)) == 0;
}

static bool parse_number(scalar *s) {
    const char *at = s->start, *digits = at + (*at == '-' || *at == '+');
    if (!take_real(&s->real, &at))
        return false;
    const bool is_hex = strncasecmp(digits, "0x", 2) == 0;
    const bool only_digits = digits + strspn(digits, is_hex ? HEX_DIGITS "xX" : DIGITS) == at;
    s->kind = at < s->end ? SCALAR_COMPLEX : only_digits ? SCALAR_INTEGER : SCALAR_REAL;
    if (*at == 'j') {
        s->imaginary = s->real;
        s->real = 0;
    } else if (at < s->end && !((*at == '+' || *at == '-') && take_real(&s->imaginary, &at) && *at == 'j')) {
        return false;
    }
    if (s->kind == SCALAR_INTEGER) {
        errno = 0;
        s->integer.magnitude = strtoull(digits, NULL, is_hex ? 16 : 10);
        s->is_integer = errno == 0;
    } else if (s->imaginary == 0 && fabs(s->real) < 0x1p53 && s->real == trunc(s->real) && is_exact(s->start)) {
        s->integer.magnitude = (uint64_t)fabs(s->real);
        s->is_integer = true;
    }
    s->integer.negative = s->real < 0;
    return at + (s->kind == SCALAR_COMPLEX) == s->end;
}

/* Reads the scalar at the start of `text`. */
static td_code scalar_parse(scalar *out, const char *text, td_status *st) {
    *out = (scalar){.start = text};
    if (*text == '"' || *text == '\'')
        return parse_string(out, NULL, st);
    out->end = text + strcspn(text, WORD_ENDS);
    const bool is_true = is_word(out, "true") || is_word(out, "True");
    if (is_true || is_word(out, "false") || is_word(out, "False")) {
        out->is_integer = true;
        out->real = is_true;
        out->integer.magnitude = is_true;
    } else if (!parse_number(out)) {
        if (errno == ERANGE && (isinf(out->real) || isinf(out->imaginary)))
            return fail_expecting("a number within the range of float64", text, st);
        return fail_expecting("a number, true, false or a quoted string", text, st);
    }
    return TD_OK;
}

static bool store_number(char *to, const scalar *s, td_dtype dtype) {
    const td_dtype part = element_part(dtype);
    switch (element_class_of(dtype)) {
    case CLASS_STRING:
        return false;
    case CLASS_COMPLEX:
        return element_set_real(part, to, s->real) && element_set_real(part, to + td_dtype_size(part), s->imaginary);
    case CLASS_REAL:
        return s->imaginary == 0 && element_set_real(dtype, to, s->real);
    default:
        return s->is_integer && element_set_integer(dtype, to, s->integer);
    }
}

/* Writes the scalar as an element at *to, and moves *to past it. */
static td_code scalar_store(char **to, const scalar *s, td_dtype dtype, td_status *st) {
    if (s->kind == SCALAR_STRING && dtype == TD_STRING && s->length <= UINT32_MAX) {
        memcpy(*to, &(uint32_t){(uint32_t)s->length}, sizeof(uint32_t));
        *to += sizeof(uint32_t) + s->length;
        return parse_string(&(scalar){.start = s->start}, *to - s->length, st);
    }
    if (s->kind == SCALAR_STRING || !store_number(*to, s, dtype))
        return fail_invalid(st, "%s does not fit in %s", TD_ESCAPED(s->start, (size_t)(s->end - s->start)),
                            td_dtype_name(dtype));
    *to += td_dtype_size(dtype);
    return TD_OK;
}

/* ---- Lists. The text is walked twice: for the shape and the dtype, and then for the elements ---- */

typedef struct {
    const char *at;
    td_shape shape; /* As much of the shape as is known so far. */
    td_shape index; /* The next item's index, whose rank is the number of open lists. */

    scalar_kind kind; /* The widest kind so far. */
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
    return fail_invalid(st, "the lists are ragged: row %s is %s, but those before it are %s", TD_SHAPE_TEXT(&w->index),
                        got, expected);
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
        return fail_expecting("a number without a leading zero or a thousands separator", w->at, st);
    /* JavaScript and pandas write null for NaN, but for infinities and missing values too. */
    if (strncmp(w->at, "null", 4) == 0)
        return fail_invalid(st, "the value at %s is null; a tensor has none, so write NaN or a number",
                            TD_SHAPE_TEXT(&w->index));
    TD_TRY(scalar_parse(out, w->at, st));
    /* By \xNN the file's writer may have meant a character and not a byte, as Python's repr does. */
    return out->byte_escape ? fail_expecting("one of JSON's escapes", out->byte_escape, st) : TD_OK;
}

static td_code take_scalar(walk *w, td_status *st) {
    scalar s = {0};
    TD_TRY(w->meter ? parse_in_file(&s, w, st) : scalar_parse(&s, w->at, st));
    if (w->shape.rank == TD_UNKNOWN_SIZE)
        w->shape.rank = w->index.rank;
    if (w->index.rank != w->shape.rank)
        return fail_ragged(w, "a single value", "lists", st);
    if (w->n_scalars && (s.kind == SCALAR_STRING) != (w->kind == SCALAR_STRING))
        return fail_invalid(st, "strings and numbers are mixed, at %s", TD_SHAPE_TEXT(&w->index));
    w->kind = s.kind > w->kind ? s.kind : w->kind;
    w->n_scalars++;
    w->string_bytes += s.length;
    w->needs_uint64 |= s.is_integer && !s.integer.negative && s.integer.magnitude > INT64_MAX;
    const bool is_long_integer = s.kind == SCALAR_INTEGER && fabs(s.real) >= 0x1p53;
    if (w->to && w->is_guessed && element_class_of(w->dtype) >= CLASS_REAL && is_long_integer && !is_exact(s.start))
        return fail_invalid(st, "the numbers fit no one dtype: %s would change %s; give a dtype",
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
            return more ? TD_OK : fail_expecting("nothing more", w->at, st);
        if (!more && *w->at != ']')
            return fail_expecting("',' or ']'", w->at, st);
        w->index.dims[w->index.rank - 1]++;
    }
}

static td_code walk_naming_line(walk *w, td_status *st) {
    const char *text = w->at;
    const td_code code = walk_text(w, st);
    if (w->meter && code == TD_INVALID_ARGUMENT && st)
        td_status_set(st, code, "%sline %zu: %s", *w->at ? "" : "the file is truncated at ",
                      td_text_line_of(text, w->at), st->message);
    return code;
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

td_code literal_measure(literal *l, const char *text, meter *m, td_status *st) {
    walk w = {.at = text, .dtype = l->dtype, .meter = m};
    TD_TRY(walk_naming_line(&w, st));
    l->is_guessed = !w.dtype;
    l->dtype = w.dtype ? w.dtype : natural_dtype(&w);
    l->shape = w.shape;
    l->size_bytes =
        l->dtype == TD_STRING ? w.n_scalars * sizeof(uint32_t) + w.string_bytes : w.n_scalars * td_dtype_size(l->dtype);
    return TD_OK;
}

td_code literal_fill(const literal *l, const char *text, meter *m, td_status *st) {
    walk w = {.at = text, .dtype = l->dtype, .is_guessed = l->is_guessed, .to = l->bytes, .meter = m};
    return walk_naming_line(&w, st);
}

td_code literal_parse(literal *out, const char *text, td_dtype dtype, td_status *st) {
    literal l = {.dtype = dtype};
    TD_TRY(literal_measure(&l, text, NULL, st));
    l.bytes = malloc(l.size_bytes + 1);
    if (!l.bytes)
        return td_fail_memory(st, "a literal");
    const td_code code = literal_fill(&l, text, NULL, st);
    if (code == TD_OK)
        *out = l;
    else
        free(l.bytes);
    return code;
}

void literal_deinit(literal *l) { free(l->bytes); }
