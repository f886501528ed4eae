#include "client/cli/print/table.h"

#include "proto/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

table table_with_headings(const char *headings) {
    table t = {.n_columns = TABLE_MAX_COLUMNS, .has_headings = true};
    for (const char *at = headings; *at; at += strspn(at, " ")) {
        t.right_aligned |= (unsigned)(*at == '>') << t.n_cells;
        at += *at == '>';
        table_add_format(&t, "%.*s", (int)strcspn(at, " "), at);
        at += strcspn(at, " ");
    }
    t.n_columns = t.n_cells;
    return t;
}

void table_deinit(table *t) { td_stream_deinit(&t->cells); }

void table_add_clipped(table *t, const char *text, size_t n_columns) {
    const size_t length = strlen(text), capacity = 4 * length + 8;
    size_t *widest = &t->widths[t->n_cells++ % t->n_columns];
    t->out_of_memory |= !td_stream_reserve(&t->cells, capacity);
    if (t->out_of_memory)
        return;
    char *cell = (char *)t->cells.data + t->cells.end;
    if (text_width(td_text_escape(cell, capacity, text, length)) > n_columns)
        memcpy(cell + text_fit(cell, n_columns - strlen("...")), "...", sizeof "...");
    const size_t width = text_width(cell);
    *widest = width > *widest ? width : *widest;
    t->cells.end += strlen(cell) + 1;
}

void table_add(table *t, const char *text) { table_add_clipped(t, text, SIZE_MAX); }

void table_add_format(table *t, const char *format, ...) {
    char text[96];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    table_add(t, text);
}

void table_add_duration(table *t, uint64_t ms) {
    const uint64_t s = ms / 1000, m = s / 60, h = m / 60;
    if (m == 0)
        table_add_format(t, "%" PRIu64 "s", s);
    else if (h == 0)
        table_add_format(t, "%" PRIu64 "m%02" PRIu64 "s", m, s % 60);
    else if (h < 24)
        table_add_format(t, "%" PRIu64 "h%02" PRIu64 "m", h, m % 60);
    else
        table_add_format(t, "%" PRIu64 "d%02" PRIu64 "h", h / 24, h % 24);
}

void table_add_latency(table *t, uint64_t ns) {
    static const char *const units[] = {"us", "ms", "s"};
    double value = (double)ns / 1000;
    size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < sizeof units / sizeof *units; unit++)
        value /= 1000;
    table_add_format(t, "%.*f %s", value < 9.95, value, units[unit]);
}

void table_add_row(table *t, const char *const *cells) {
    for (size_t i = 0; i < t->n_columns; i++)
        table_add(t, cells[i]);
}

/* Returns the next row. */
static const char *print_row(const table *t, const char *cell, FILE *to) {
    int gap = t->indent; /* Printed only if something follows it. */
    for (size_t i = 0; i < t->n_columns; i++, cell += strlen(cell) + 1) {
        const int padding = (int)(t->widths[i] - text_width(cell));
        const int before = t->right_aligned >> i & 1 ? padding : 0;
        if (*cell)
            fprintf(to, "%*s%s", gap + before, "", cell);
        gap = (*cell ? 0 : gap + before) + padding - before + 2;
    }
    return cell;
}

td_code table_print(const table *t, FILE *to, td_status *st) {
    if (t->out_of_memory)
        return td_fail_memory(st, "a table");
    const char *row = (const char *)t->cells.data;
    for (size_t i = 0; i < t->n_cells / t->n_columns; i++) {
        const bool is_heading = i == 0 && t->has_headings;
        fputs(is_heading ? terminal_style(to, STYLE_HEADING) : "", to);
        row = print_row(t, row, to);
        fprintf(to, "%s\n", is_heading ? terminal_style(to, STYLE_PLAIN) : "");
    }
    return TD_OK;
}
