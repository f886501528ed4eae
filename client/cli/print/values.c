#include "client/cli/print/values.h"

#include "client/cli/print/json.h"
#include "client/cli/print/terminal.h"
#include "proto/text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Visits a tensor's elements in order, leaving out the middle of each long axis if `shortened`. */
typedef struct {
    const td_data *data;
    td_shape shape;
    bool shortened;
    int64_t index[TD_MAX_RANK];
    int n_closed; /* How many lists ended in the last step. */
    bool skipped; /* Whether that step left items out. */
    const char *at;
} cursor;

static element_string cursor_string(const cursor *c) { return element_next_string(&(const char *){c->at}); }

enum { EDGE_ITEMS = 3 }; /* NumPy's default. */

td_code values_check(td_shape *out, const td_data *data, td_status *st) {
    if (!td_dtype_name(data->dtype))
        return td_fail(st, TD_UNIMPLEMENTED, "this tensorctl does not know dtype %d", (int)data->dtype);
    return td_shape_init(out, data->shape, data->rank, st);
}

static void pass_elements(cursor *c, int64_t n) {
    c->at += (size_t)n * td_dtype_size(c->data->dtype);
    for (; c->data->dtype == TD_STRING && n > 0; n--)
        element_next_string(&c->at);
}

/* False at the end. */
static bool cursor_step(cursor *c) {
    int axis = c->shape.rank - 1;
    for (c->n_closed = 0; axis >= 0 && ++c->index[axis] == c->shape.dims[axis]; c->n_closed++)
        c->index[axis--] = 0;
    if (axis < 0)
        return false;
    const int64_t n_middle = c->shape.dims[axis] - 2 * EDGE_ITEMS;
    c->skipped = c->shortened && c->index[axis] == EDGE_ITEMS && n_middle > 0;
    c->index[axis] += c->skipped ? n_middle : 0;
    if (c->data->size_bytes)
        pass_elements(c, 1 + (c->skipped ? n_middle * td_shape_product(&c->shape, axis + 1, c->shape.rank) : 0));
    return true;
}

/* ---- Single elements ---- */

enum {
    NUMBER_BYTES = 2 * REAL_TEXT_BYTES + 4,
    /* NumPy's defaults. */
    MAX_WHOLE_ELEMENTS = 1000,
    LINE_WIDTH = 75,
};

const char *values_format_integer(char out[INTEGER_TEXT_BYTES], element_integer value) {
    snprintf(out, INTEGER_TEXT_BYTES, "%s%" PRIu64, value.negative ? "-" : "", value.magnitude);
    return out;
}

static const char *format_integer(char out[INTEGER_TEXT_BYTES], const cursor *c) {
    if (c->data->dtype == TD_BOOL)
        return *c->at ? "True" : "False";
    return values_format_integer(out, element_get_integer(c->data->dtype, c->at));
}

/* 0 is the real part, and 1 the imaginary. */
static double part_of(const cursor *c, size_t which) {
    const td_dtype part = element_part(c->data->dtype);
    return element_get_real(part, c->at + which * td_dtype_size(part));
}

static size_t count_parts(td_dtype dtype) {
    return element_class_of(dtype) == CLASS_COMPLEX ? 2 : element_class_of(dtype) == CLASS_REAL;
}

static void print_scalar(const cursor *c) {
    const td_dtype dtype = c->data->dtype;
    char parts[2][REAL_TEXT_BYTES] = {""};
    for (size_t i = 0; i < count_parts(dtype); i++)
        real_format(parts[i], element_part(dtype), part_of(c, i), count_parts(dtype) == 2);
    if (dtype == TD_STRING)
        print_escaped(stdout, cursor_string(c).text, cursor_string(c).length);
    else if (count_parts(dtype) < 2)
        fputs(count_parts(dtype) ? parts[0] : format_integer(parts[0], c), stdout);
    else if (strcmp(parts[0], "0") == 0)
        printf("%sj", parts[1]);
    else
        printf("(%s%s%sj)", parts[0], *parts[1] == '-' ? "" : "+", parts[1]);
}

/* ---- The elements of an array ---- */

typedef struct {
    real_column parts[2];
    int integer_width;
} columns;

static columns measure(const cursor *start) {
    const td_dtype dtype = start->data->dtype, part = element_part(dtype);
    columns all = {{{.dtype = part}, {.dtype = part, .has_plus = true}}, dtype == TD_BOOL ? (int)strlen("False") : 0};
    for (int pass = 0; dtype != TD_STRING && pass <= (count_parts(dtype) > 0); pass++) {
        cursor c = *start;
        do {
            for (size_t i = 0; i < count_parts(dtype); i++)
                (pass == 0 ? real_column_add_range : real_column_measure)(&all.parts[i], part_of(&c, i));
            const int width = count_parts(dtype) ? 0 : (int)strlen(format_integer((char[INTEGER_TEXT_BYTES]){0}, &c));
            all.integer_width = width > all.integer_width ? width : all.integer_width;
        } while (cursor_step(&c) && !interrupt_is_pending());
    }
    return all;
}

static size_t trimmed_length(const char *text) {
    size_t length = strlen(text);
    while (length && text[length - 1] == ' ')
        length--;
    return length;
}

static void format_number(char out[NUMBER_BYTES], const columns *all, const cursor *c) {
    char parts[2][REAL_TEXT_BYTES];
    const size_t n_parts = count_parts(c->data->dtype);
    for (size_t i = 0; i < n_parts; i++)
        real_column_format(parts[i], &all->parts[i], part_of(c, i));
    if (n_parts == 2)
        snprintf(out, NUMBER_BYTES, "%s%.*sj%s", parts[0], (int)trimmed_length(parts[1]), parts[1],
                 parts[1] + trimmed_length(parts[1]));
    else
        snprintf(out, NUMBER_BYTES, "%*s", all->integer_width, n_parts ? parts[0] : format_integer(parts[0], c));
}

/* Spells a string as Python's repr does. Prints it unless `to` is NULL, and returns its length in characters. */
static size_t spell_string(FILE *to, element_string s) {
    const char quote = memchr(s.text, '\'', s.length) && !memchr(s.text, '"', s.length) ? '"' : '\'';
    size_t width = 2;
    if (to)
        fputc(quote, to);
    for (size_t at = 0, n; at < s.length; at += n) {
        char piece[4 * TD_UTF8_MAX_BYTES + 4];
        const char c = s.text[at];
        n = td_utf8_decode(&(uint32_t){0}, s.text + at, s.length - at);
        n += n == 0;
        if (c == quote || c == '\n' || c == '\r' || c == '\t')
            snprintf(piece, sizeof piece, "\\%c", c == '\n' ? 'n' : c == '\r' ? 'r' : c == '\t' ? 't' : c);
        else
            td_text_escape(piece, sizeof piece, s.text + at, n);
        width += *piece == '\\' ? strlen(piece) : 1;
        if (to)
            fputs(piece, to);
    }
    if (to)
        fputc(quote, to);
    return width;
}

/* ---- Rows ---- */

typedef struct {
    int rank;
    size_t column;  /* 0 at the start of a row. */
    int n_withheld; /* The spaces that end the last word, which must not end a line. */
} row;

static void repeat(char character, int n) {
    while (n-- > 0)
        putchar(character);
}

/* Goes on to the place for the row's next word, on a new line if it would not fit. */
static void make_room(row *r, size_t width) {
    if (r->column == 0) {
        r->column = (size_t)r->rank;
    } else if (r->column + 1 + width + (size_t)r->rank > LINE_WIDTH) {
        printf("\n%*s", r->rank, "");
        r->column = (size_t)r->rank;
    } else {
        repeat(' ', r->n_withheld + 1);
        r->column++;
    }
    r->column += width;
    r->n_withheld = 0;
}

static void print_word(row *r, const char *word) {
    make_room(r, strlen(word));
    printf("%.*s", (int)trimmed_length(word), word);
    r->n_withheld = (int)(strlen(word) - trimmed_length(word));
}

static void end_row(row *r, int n_closed) {
    repeat(' ', r->n_withheld);
    repeat(']', n_closed);
    *r = (row){.rank = r->rank};
}

static void start_row(const cursor *c) {
    const int indent = c->shape.rank - c->n_closed;
    repeat('\n', c->n_closed);
    if (c->skipped) {
        printf("%*s...", indent, "");
        repeat('\n', c->n_closed);
    }
    repeat(' ', indent);
    repeat('[', c->n_closed);
}

static void print_array(cursor *c) {
    const columns all = measure(c);
    row r = {.rank = c->shape.rank};
    repeat('[', r.rank);
    while (!interrupt_is_pending()) {
        if (c->data->dtype == TD_STRING) {
            make_room(&r, spell_string(NULL, cursor_string(c)));
            spell_string(stdout, cursor_string(c));
        } else {
            char word[NUMBER_BYTES];
            format_number(word, &all, c);
            print_word(&r, word);
        }
        if (!cursor_step(c))
            break;
        if (c->n_closed) {
            end_row(&r, c->n_closed);
            start_row(c);
        } else if (c->skipped) {
            print_word(&r, "...");
        }
    }
    end_row(&r, r.rank);
}

td_code values_print(const td_data *data, bool in_full, td_status *st) {
    cursor c = {.data = data, .at = data->bytes};
    TD_TRY(values_check(&c.shape, data, st));
    c.shortened = !in_full && td_shape_count(&c.shape) > MAX_WHOLE_ELEMENTS;
    if (data->size_bytes == 0)
        fputs("[]", stdout);
    else if (data->rank == 0)
        print_scalar(&c);
    else
        print_array(&c);
    putchar('\n');
    return interrupt_is_pending() ? td_fail(st, TD_CANCELLED, "interrupted") : TD_OK;
}

/* ---- JSON ---- */

/* An empty tensor can have any number of empty rows at no cost to the daemon. */
enum { MAX_EMPTY_ROWS = 1 << 20 };

void values_json_real(const char *key, td_dtype dtype, double value) {
    char text[REAL_TEXT_BYTES];
    /* A whole number is spelled exactly, so that 65504 does not become 65500.0. */
    real_format(text, value == trunc(value) && fabs(value) < 1e16 ? TD_FLOAT64 : dtype, value, false);
    if (isfinite(value))
        json_raw(key, text);
    else
        json_text(key, isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
}

static void json_element(const char *key, const cursor *c) {
    const td_dtype dtype = c->data->dtype, part = element_part(dtype);
    if (dtype == TD_STRING) {
        json_bytes(key, cursor_string(c).text, cursor_string(c).length);
    } else if (dtype == TD_BOOL) {
        json_bool(key, *c->at);
    } else if (part != dtype) {
        json_open(key, '[');
        values_json_real(NULL, part, part_of(c, 0));
        values_json_real(NULL, part, part_of(c, 1));
        json_close(']');
    } else if (element_class_of(dtype) == CLASS_REAL) {
        values_json_real(key, dtype, element_get_real(dtype, c->at));
    } else {
        json_raw(key, INTEGER_TEXT(element_get_integer(dtype, c->at)));
    }
}

td_code values_json(const char *key, const td_data *data, td_status *st) {
    cursor c = {.data = data, .at = data->bytes};
    TD_TRY(values_check(&c.shape, data, st));
    /* The first empty axis is walked as if its lists were the elements. */
    for (int axis = 0; axis < c.shape.rank; axis++)
        if (c.shape.dims[axis] == 0)
            c.shape.rank = axis;
    if (data->size_bytes == 0 && td_shape_count(&c.shape) > MAX_EMPTY_ROWS)
        c.shape.rank = 0;
    c.n_closed = c.shape.rank;
    for (bool more = true; more; key = NULL) {
        for (int i = 0; i < c.n_closed; i++, key = NULL)
            json_open(key, '[');
        if (data->size_bytes)
            json_element(key, &c);
        else
            json_raw(key, "[]");
        more = cursor_step(&c);
        for (int i = 0; i < c.n_closed; i++)
            json_close(']');
    }
    return TD_OK;
}
