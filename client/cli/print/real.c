/* A float gets the fewest digits that tell it from its dtype's other values. printf cannot do that, and the libraries
 * that can know neither float16 and bfloat16 nor NumPy's columns. */
#include "client/cli/print/values.h"
#include "client/formats/element.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DIGITS = 17, PRECISION = 8 /* NumPy's default: the most digits after the point. */ };

/* D.DDD times ten to the exponent. It has no zeros at its end, unless it is zero. */
typedef struct {
    char digits[MOST_DIGITS + 4];
    int exponent;
} decimal;

/* The few digits that identify an 8-bit float would mislead: 448 would be 450. */
static td_dtype shown_as(td_dtype dtype) { return td_dtype_size(dtype) == 1 ? TD_FLOAT16 : dtype; }

static double rounded(td_dtype dtype, double value) {
    char element[sizeof value];
    (void)element_set_real(dtype, element, value);
    return element_get_real(dtype, element);
}

static bool reads_back(unsigned long long digits, int exponent, td_dtype dtype, double magnitude) {
    char text[REAL_TEXT_BYTES];
    snprintf(text, sizeof text, "%llue%d", digits, exponent);
    return (dtype == TD_FLOAT32 ? strtof(text, NULL) : rounded(dtype, strtod(text, NULL))) == magnitude;
}

/* Rounds to n digits. True if that identifies the value. */
static bool round_to(decimal *out, td_dtype dtype, double magnitude, int n) {
    char text[REAL_TEXT_BYTES], *end;
    snprintf(text, sizeof text, "%#.*e", n - 1, magnitude);
    text[1] = text[0];
    unsigned long long digits = strtoull(text + 1, &end, 10);
    const int last = (int)strtol(end + 1, NULL, 10) - (n - 1);
    bool identifies = reads_back(digits, last, dtype, magnitude);
    /* Above a power of two floats are twice as far apart, so a farther decimal may do where the nearest does not. */
    if (!identifies && frexp(magnitude, &(int){0}) == 0.5 && reads_back(digits + 1, last, dtype, magnitude)) {
        identifies = true;
        digits++;
    }
    int length = snprintf(out->digits, sizeof out->digits, "%llu", digits);
    out->exponent = digits ? last + length - 1 : 0;
    while (length > 1 && out->digits[length - 1] == '0')
        out->digits[--length] = '\0';
    return identifies;
}

static decimal shortest(td_dtype dtype, double value, int most_digits) {
    /* A normal float of these types keeps any decimal of so many digits, which saves trying the shorter ones. */
    const int safe = dtype == TD_FLOAT64 && isnormal(value)          ? 15
                     : dtype == TD_FLOAT32 && isnormal((float)value) ? 6
                                                                     : 1;
    decimal d;
    int n = safe < most_digits ? safe : most_digits;
    while (!round_to(&d, shown_as(dtype), fabs(value), n) && n < most_digits)
        n++;
    return d;
}

static char digit_at(const decimal *d, int place) {
    return (char)(place >= 0 && (size_t)place < strlen(d->digits) ? d->digits[place] : '0');
}

static int count_after_point(const decimal *d, bool is_scientific) {
    const int n = (int)strlen(d->digits) - 1 - (is_scientific ? 0 : d->exponent);
    return n > 0 ? n : 0;
}

/* Writes the digits with a point after the one for ten to the `units`, and returns the end. */
static char *spell(char *at, const decimal *d, int units, int n_after) {
    for (int place = units < 0 ? units : 0; place <= units + n_after; place++) {
        *at++ = digit_at(d, place);
        if (place == units)
            *at++ = '.';
    }
    *at = '\0';
    return at;
}

static double first_scientific(td_dtype dtype, double for_float64) {
    return dtype == TD_FLOAT64 ? for_float64 : dtype == TD_FLOAT32 ? 1e6 : 1e3;
}

void real_format(char out[REAL_TEXT_BYTES], td_dtype dtype, double value, bool is_part) {
    char *at = stpcpy(out, signbit(value) && !isnan(value) ? "-" : "");
    if (!isfinite(value)) {
        memcpy(at, isnan(value) ? "nan" : "inf", sizeof "nan");
        return;
    }
    const decimal d = shortest(dtype, value, MOST_DIGITS);
    const bool is_scientific = value != 0 && (fabs(value) < 1e-4 || fabs(value) >= first_scientific(dtype, 1e16));
    const int n_after = count_after_point(&d, is_scientific);
    at = spell(at, &d, is_scientific ? 0 : d.exponent, n_after || is_scientific || is_part ? n_after : 1);
    at -= at[-1] == '.';
    *at = '\0';
    if (is_scientific)
        snprintf(at, sizeof "e-2147483648", "e%+03d", d.exponent);
}

/* ---- Columns ---- */

static int larger(int a, int b) { return a > b ? a : b; }

void real_column_add_range(real_column *c, double value) {
    c->has_special |= !isfinite(value);
    c->has_minus_infinity |= value == -INFINITY;
    if (isfinite(value) && value != 0) {
        c->least = c->least != 0 ? fmin(c->least, fabs(value)) : fabs(value);
        c->most = fmax(c->most, fabs(value));
    }
}

/* NumPy works this out in the array's own dtype. */
static bool is_scientific(const real_column *c) {
    const td_dtype dtype = shown_as(c->dtype);
    return c->most != 0 && (c->most >= first_scientific(dtype, 1e8) || c->least < rounded(dtype, 1e-4) ||
                            rounded(dtype, c->most / c->least) > 1000);
}

static const char *sign_of(const real_column *c, double value) {
    return signbit(value) && !isnan(value) ? "-" : c->has_plus ? "+" : "";
}

static decimal shortest_positional(td_dtype dtype, double value) {
    const int n_whole = shortest(TD_FLOAT64, value, MOST_DIGITS).exponent + 1;
    return shortest(dtype, value, n_whole + PRECISION);
}

void real_column_measure(real_column *c, double value) {
    if (!isfinite(value))
        return;
    const bool scientific = is_scientific(c);
    const decimal d = scientific ? shortest(c->dtype, value, 1 + PRECISION) : shortest_positional(c->dtype, value);
    c->n_before = larger(c->n_before, (int)strlen(sign_of(c, value)) + (scientific ? 1 : larger(d.exponent + 1, 1)));
    c->n_after = larger(c->n_after, count_after_point(&d, scientific));
    if (scientific)
        c->n_exponent = larger(c->n_exponent, abs(d.exponent) < 100 ? 2 : 3);
}

void real_column_format(char out[REAL_TEXT_BYTES], const real_column *c, double value) {
    const int n_right = c->n_after + (c->n_exponent ? c->n_exponent + (int)strlen("e+") : 0);
    const int special_width = c->has_special ? (int)strlen("inf") + (c->has_plus || c->has_minus_infinity) : 0;
    const int width = larger(c->n_before + 1 + n_right, special_width);
    char text[REAL_TEXT_BYTES], *at = stpcpy(text, sign_of(c, value));
    int n_trailing = 0;
    if (!isfinite(value)) {
        memcpy(at, isnan(value) ? "nan" : "inf", sizeof "nan");
    } else if (c->n_exponent) {
        decimal d;
        (void)round_to(&d, shown_as(c->dtype), fabs(value), 1 + c->n_after);
        snprintf(spell(at, &d, 0, c->n_after), sizeof "e-2147483648", "e%+0*d", c->n_exponent < 3 ? 3 : 4, d.exponent);
    } else {
        const decimal d = shortest_positional(c->dtype, value);
        spell(at, &d, d.exponent, count_after_point(&d, false));
        n_trailing = c->n_after - count_after_point(&d, false);
    }
    if (snprintf(out, REAL_TEXT_BYTES, "%*s%*s", width - n_trailing, text, n_trailing, "") < 0)
        *out = '\0';
}
