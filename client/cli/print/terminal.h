/* The terminal: styles, the width of text, Ctrl-C, the whole screen, and progress bars. */
#ifndef CLI_PRINT_TERMINAL_H
#define CLI_PRINT_TERMINAL_H

#include "client/formats/formats.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef enum { STYLE_PLAIN, STYLE_HEADING, STYLE_ERROR } style;

/* Whether the stream is a terminal that understands escape sequences. */
bool terminal_is_capable(FILE *stream);
/* The sequence that starts a style. It is empty unless the stream is such a terminal, and when $NO_COLOR is set. */
const char *terminal_style(FILE *stream, style s);

typedef struct {
    size_t n_rows, n_columns;
} terminal_size;

terminal_size terminal_measure(FILE *stream);

/* The columns that printable UTF-8 takes. */
size_t text_width(const char *text);
/* Counts the bytes of the text that fit in n_columns. */
size_t text_fit(const char *text, size_t n_columns);
/* Prints anyone's text with its control characters escaped. */
void print_escaped(FILE *to, const char *text, size_t length);

/* ---- Ctrl-C. In the interactive shell it ends one command, and anywhere else the process ---- */

/* Starts to catch Ctrl-C, and forgets any earlier one. After one has gone unheeded for a second, the next is fatal. */
void interrupt_arm(void);
bool interrupt_is_pending(void);
/* On the monotonic clock. */
int64_t now_ms(void);

/* ---- The whole screen, for a live display. A signal that ends or stops the process first puts it back ---- */

void screen_enter(void);
void screen_leave(void);
/* Shows as much of the text as fits, and changes it. A line that starts with a form feed is a heading. */
void screen_show(char *text);
/* Waits for a key, the timeout, or a signal such as that of a new size. Returns whether the key was q. */
bool screen_await_quit(int64_t timeout_ms);

/* ---- A bar on standard error for a long load or save, if that is a terminal. It leaves no trace ---- */

typedef struct {
    const char *verb;
    int64_t start_ms, drawn_ms;
    bool is_drawn;
} progress;

/* With a NULL verb nothing is drawn, but the shell's Ctrl-C still ends the work. */
formats_progress progress_init(progress *p, const char *verb);
void progress_deinit(progress *p);

/* Prints "[####    ]". */
void print_bar(FILE *to, uint64_t part, uint64_t whole, size_t n_columns);

#endif
