#include "client/formats/scalar.h"

#include "proto/text.h"

#include <errno.h>
#include <fenv.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"
#define WORD_ENDS ",] \t\r\n"

td_code scalar_fail_expecting(const char *expected, const char *text, td_status *st) {
    if (!*text)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected %s, got the end of the text", expected);
    return td_fail(st, TD_INVALID_ARGUMENT, "expected %s, got '%s'", expected, TD_ESCAPED(text, strnlen(text, 24)));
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
            return scalar_fail_expecting("a closing quote", at, st);
        size_t n = 1;
        if (*at == '\\')
            n = take_escape(bytes, &at);
        else
            at++;
        if (n == 0)
            return scalar_fail_expecting("an escape such as \\n or \\u00e9", from, st);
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
        s->is_whole = errno == 0;
    } else if (s->imaginary == 0 && fabs(s->real) < 0x1p53 && s->real == trunc(s->real) && is_exact(s->start)) {
        s->integer.magnitude = (uint64_t)fabs(s->real);
        s->is_whole = true;
    }
    s->integer.negative = s->real < 0;
    return at + (s->kind == SCALAR_COMPLEX) == s->end;
}

td_code scalar_parse(scalar *out, const char *text, td_status *st) {
    *out = (scalar){.start = text};
    if (*text == '"' || *text == '\'')
        return parse_string(out, NULL, st);
    out->end = text + strcspn(text, WORD_ENDS);
    const bool is_true = is_word(out, "true") || is_word(out, "True");
    if (is_true || is_word(out, "false") || is_word(out, "False")) {
        out->is_whole = true;
        out->real = is_true;
        out->integer.magnitude = is_true;
    } else if (!parse_number(out)) {
        if (errno == ERANGE && (isinf(out->real) || isinf(out->imaginary)))
            return scalar_fail_expecting("a number within the range of float64", text, st);
        return scalar_fail_expecting("a number, true, false or a quoted string", text, st);
    }
    return TD_OK;
}

bool scalar_is_rounded_integer(const scalar *s) {
    return s->kind == SCALAR_INTEGER && fabs(s->real) >= 0x1p53 && !is_exact(s->start);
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
        return s->is_whole && element_set_integer(dtype, to, s->integer);
    }
}

td_code scalar_store(char **to, const scalar *s, td_dtype dtype, td_status *st) {
    if (s->kind == SCALAR_STRING && dtype == TD_STRING && s->length <= UINT32_MAX) {
        memcpy(*to, &(uint32_t){(uint32_t)s->length}, sizeof(uint32_t));
        *to += sizeof(uint32_t) + s->length;
        return parse_string(&(scalar){.start = s->start}, *to - s->length, st);
    }
    if (s->kind == SCALAR_STRING || !store_number(*to, s, dtype))
        return td_fail(st, TD_INVALID_ARGUMENT, "%s does not fit in %s",
                       TD_ESCAPED(s->start, (size_t)(s->end - s->start)), td_dtype_name(dtype));
    *to += td_dtype_size(dtype);
    return TD_OK;
}
