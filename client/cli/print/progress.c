#include "client/cli/print/progress.h"

#include "client/cli/print/terminal.h"
#include "proto/text.h"

#include <unistd.h>

#define ERASE_LINE "\r\033[K"

/* Work that is both small and quick would only flicker. */
enum { LARGE_BYTES = 32 << 20, SLOW_MS = 200, FRAME_MS = 100, TEXT_COLUMNS = 56, MOST_BAR_COLUMNS = 40 };

void print_bar(FILE *to, uint64_t part, uint64_t whole, size_t n_columns) {
    const double n_full = whole ? (double)part / (double)whole * (double)n_columns : 0;
    fputc('[', to);
    for (size_t i = 0; i < n_columns; i++)
        fputc((double)i + 0.5 <= n_full ? '#' : ' ', to);
    fputc(']', to);
}

static void draw(const progress *p, uint64_t done_bytes, uint64_t total_bytes) {
    const size_t n_columns = terminal_measure(stderr).n_columns;
    char line[TEXT_COLUMNS + MOST_BAR_COLUMNS + 32] = "";
    FILE *to = fmemopen(line, sizeof line - 1, "w");
    if (!to)
        return;
    fprintf(to, "%s ", p->verb);
    if (total_bytes && n_columns > TEXT_COLUMNS) {
        const size_t room = n_columns - TEXT_COLUMNS;
        print_bar(to, done_bytes, total_bytes, room < MOST_BAR_COLUMNS ? room : MOST_BAR_COLUMNS);
    }
    if (total_bytes)
        fprintf(to, " %3d%%  %s of %s", (int)(100 * (double)done_bytes / (double)total_bytes), TD_SIZE_TEXT(done_bytes),
                TD_SIZE_TEXT(total_bytes));
    else
        fputs(TD_SIZE_TEXT(done_bytes), to);
    if (p->drawn_ms - p->start_ms >= FRAME_MS)
        fprintf(to, ", %s/s", TD_SIZE_TEXT(done_bytes / (uint64_t)(p->drawn_ms - p->start_ms) * 1000));
    fclose(to);
    fprintf(stderr, "\r%.*s\033[K", (int)n_columns - 1, line);
}

static bool report(void *context, uint64_t done_bytes, uint64_t total_bytes) {
    progress *p = context;
    const int64_t now = now_ms();
    const bool is_due =
        p->is_drawn ? now - p->drawn_ms >= FRAME_MS : now - p->start_ms >= SLOW_MS || total_bytes >= LARGE_BYTES;
    /* A job in the background leaves the terminal to others. */
    const pid_t foreground = p->verb && is_due ? tcgetpgrp(STDERR_FILENO) : 0;
    if (foreground < 0 || foreground == getpgrp()) {
        p->is_drawn = true;
        p->drawn_ms = now;
        draw(p, done_bytes, total_bytes);
    }
    return !interrupt_is_pending();
}

formats_progress progress_init(progress *p, const char *verb) {
    *p = (progress){.verb = terminal_is_capable(stderr) ? verb : NULL, .start_ms = now_ms()};
    return (formats_progress){report, p};
}

void progress_deinit(progress *p) {
    if (p->is_drawn)
        fputs(ERASE_LINE, stderr);
}
