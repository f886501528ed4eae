#include "client/formats/lists.h"

#include "client/formats/cleanup.h"
#include "client/formats/element.h"
#include "client/formats/fail.h"
#include "client/formats/literal.h"

#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>

/* ---- Loading ---- */

td_code lists_load(td_handle **out, loader *l, const char *text, td_status *st) {
    literal value = {.dtype = l->options.dtype};
    const size_t length = strlen(text);
    TD_TRY(meter_start(&l->meter, length, st));
    TD_TRY(literal_measure(&value, text, &l->meter, st));

    loader_need need = {.file_bytes = length};
    *(value.dtype == TD_STRING ? &need.string_bytes : &need.device_bytes) = value.size_bytes;
    __attribute__((cleanup(cleanup_draft))) td_draft *draft = NULL;
    TD_TRY(loader_expect(l, &need, st));
    TD_TRY(td_draft_new(&draft, l->client, value.size_bytes, st));
    value.bytes = td_draft_bytes(draft);
    TD_TRY(literal_fill(&value, text, &l->meter, st));
    return loader_commit(out, l, &draft, value.dtype, &value.shape, st);
}

/* ---- Saving. JSON says nothing of a dtype, so only those that it is read back as are saved ---- */

static td_code check_kept(const td_info *info, td_status *st) {
    const td_dtype dtype = info->dtype;
    if (dtype != TD_BOOL && dtype != TD_INT64 && dtype != TD_FLOAT64 && dtype != TD_STRING)
        return fail_invalid(st, "JSON has only bool, int64, float64 and string, so %s would be lost",
                            td_dtype_name(dtype));
    for (size_t i = 0; i < info->rank; i++)
        if (info->shape[i] == 0 && (dtype != TD_FLOAT64 || i + 1 < info->rank))
            return fail_invalid(st, "JSON would lose the dtype or the shape of this empty tensor");
    return TD_OK;
}

/* With the fewest digits from 15 up that give the same number back, and never as an integer. */
static void print_real(FILE *to, double value) {
    char text[32];
    if (!isfinite(value)) {
        fputs(isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity", to);
        return;
    }
    for (int n_digits = 15; n_digits <= 17; n_digits++) {
        snprintf(text, sizeof text, "%.*g", n_digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    fprintf(to, "%s%s", text, strpbrk(text, ".e") ? "" : ".0");
}

static td_code print_element(FILE *to, td_dtype dtype, const char **at, td_status *st) {
    if (dtype == TD_STRING) {
        const element_string s = element_next_string(at);
        errno = 0;
        json_auto_t *string = json_stringn(s.text, s.length);
        if (!string && errno != ENOMEM)
            return fail_invalid(st, "JSON holds only text, and '%s' is not UTF-8", TD_ESCAPED(s.text, s.length));
        if (json_dumpf(string, to, JSON_ENCODE_ANY | JSON_ENSURE_ASCII) < 0 && !ferror(to))
            return td_fail_memory(st, "a string");
        return TD_OK;
    }
    if (dtype == TD_FLOAT64) {
        print_real(to, element_get_real(dtype, *at));
    } else if (dtype == TD_BOOL) {
        fputs(**at ? "true" : "false", to);
    } else {
        const element_integer number = element_get_integer(dtype, *at);
        fprintf(to, "%s%" PRIu64, number.negative ? "-" : "", number.magnitude);
    }
    *at += td_dtype_size(dtype);
    return TD_OK;
}

/* One row to a line. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the rank. */
static td_code print_lists(FILE *to, const td_data *data, size_t axis, const char **at, td_status *st) {
    if (axis == data->rank)
        return print_element(to, data->dtype, at, st);
    fputc('[', to);
    for (int64_t i = 0; i < data->shape[axis] && !ferror(to); i++) {
        if (i && axis + 1 == data->rank)
            fputs(", ", to);
        else if (i)
            fprintf(to, ",\n%*s", (int)axis + 1, "");
        TD_TRY(print_lists(to, data, axis + 1, at, st));
    }
    fputc(']', to);
    return TD_OK;
}

/* A stream that writes to a sink, and stops at the first failure. */
typedef struct {
    sink *to;
    td_code code;
    td_status *st;
} cookie;

static ssize_t write_to_sink(void *context, const char *bytes, size_t n) {
    cookie *c = context;
    if (c->code == TD_OK)
        c->code = sink_write(c->to, bytes, n, c->st);
    return c->code == TD_OK ? (ssize_t)n : 0;
}

td_code lists_save(const saver *s, td_status *st) {
    __attribute__((cleanup(cleanup_view))) td_view *view = NULL;
    TD_TRY(check_kept(s->contents.entries[0]->info, st));
    TD_TRY(saver_view(&view, s, s->contents.entries[0], st));
    cookie c = {s->to, TD_OK, st};
    FILE *to = fopencookie(&c, "w", (cookie_io_functions_t){.write = write_to_sink});
    if (!to)
        return td_fail_memory(st, "a stream");
    /* The program's locale may have a decimal comma. glibc needs no memory for this one. */
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0), old = uselocale(plain);
    const td_code code = print_lists(to, td_view_data(view), 0, &(const char *){td_view_data(view)->bytes}, st);
    uselocale(old);
    freelocale(plain);
    c.code = code == TD_OK ? c.code : code;
    fputc('\n', to);
    fclose(to);
    return c.code;
}
