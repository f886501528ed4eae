#include "client/cli/print/terminal.h"

#include "proto/text.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

bool terminal_is_capable(FILE *stream) {
    const char *kind = getenv("TERM");
    return kind && *kind && strcmp(kind, "dumb") != 0 && fileno(stream) >= 0 && isatty(fileno(stream));
}

const char *terminal_style(FILE *stream, style s) {
    static const char *const sequences[] = {
        [STYLE_PLAIN] = "\033[0m", [STYLE_HEADING] = "\033[1m", [STYLE_ERROR] = "\033[1;31m"};
    const char *refusal = getenv("NO_COLOR");
    return (refusal && *refusal) || !terminal_is_capable(stream) ? "" : sequences[s];
}

terminal_size terminal_measure(FILE *stream) {
    struct winsize size = {0};
    (void)ioctl(fileno(stream), TIOCGWINSZ, &size);
    return (terminal_size){size.ws_row ? size.ws_row : 24U, size.ws_col ? size.ws_col : 80U};
}

/* Moves past one character, and returns its width. */
static size_t pass_character(const char **at) {
    uint32_t c = '?';
    const size_t n = td_utf8_decode(&c, *at, strnlen(*at, TD_UTF8_MAX_BYTES));
    const int width = wcwidth((wchar_t)c);
    *at += n ? n : 1;
    return width < 0 ? 1 : (size_t)width;
}

size_t text_width(const char *text) {
    size_t width = 0;
    while (*text)
        width += pass_character(&text);
    return width;
}

size_t text_fit(const char *text, size_t n_columns) {
    const char *end = text, *next = text;
    for (size_t width = 0; *next && (width += pass_character(&next)) <= n_columns;)
        end = next;
    return (size_t)(end - text);
}

void print_escaped(FILE *to, const char *text, size_t length) {
    for (size_t at = 0, n; at < length; at += n) {
        char escaped[4 * TD_UTF8_MAX_BYTES + 4];
        n = td_utf8_decode(&(uint32_t){0}, text + at, length - at);
        n += n == 0;
        fputs(td_text_escape(escaped, sizeof escaped, text + at, n), to);
    }
}
