/* Columns of text for a person, filled cell by cell. Every cell is escaped, so it may be anyone's text. */
#ifndef CLI_PRINT_TABLE_H
#define CLI_PRINT_TABLE_H

#include "client/cli/print/terminal.h"
#include "proto/frame.h"

enum { TABLE_MAX_COLUMNS = 16 };

/* Set n_columns and the layout, and leave the rest zero. */
typedef struct {
    size_t n_columns;
    int indent;
    unsigned right_aligned; /* A bit for each such column. */
    bool has_headings;

    td_stream cells; /* Each ends in a NUL. */
    size_t n_cells, widths[TABLE_MAX_COLUMNS];
    bool out_of_memory;
} table;

/* Such as "NAME >SIZE", where > aligns a column to the right. */
table table_with_headings(const char *headings);
void table_deinit(table *t);

void table_add(table *t, const char *text);
/* Text that is wider ends in "...". */
void table_add_clipped(table *t, const char *text, size_t n_columns);
/* The text may have up to 95 bytes. */
void table_add_format(table *t, const char *format, ...) __attribute__((format(printf, 2, 3)));
void table_add_duration(table *t, uint64_t ms);
void table_add_latency(table *t, uint64_t ns);
void table_add_row(table *t, const char *const *cells);

td_code table_print(const table *t, FILE *to, td_status *st);

#endif
