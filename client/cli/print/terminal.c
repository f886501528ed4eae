#include "client/cli/print/terminal.h"

#include "client/lib/bindings.h"
#include "proto/text.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <time.h>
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

/* ---- Ctrl-C ---- */

static volatile sig_atomic_t pending;

int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void note(int number) {
    static int64_t first_ms;
    if (!pending) {
        first_ms = now_ms();
    } else if (now_ms() - first_ms >= 1000) {
        signal(number, SIG_DFL);
        raise(number);
    }
    pending = true;
}

void interrupt_arm(void) {
    pending = false;
    td_set_interrupt_check(interrupt_is_pending);
    sigaction(SIGINT, &(struct sigaction){.sa_handler = note}, NULL);
}

bool interrupt_is_pending(void) { return pending; }

/* ---- The whole screen ---- */

#define ENTER "\033[?1049h\033[?25l" /* The alternate screen, without a cursor. */
#define LEAVE "\033[0m\033[?25h\033[?1049l"

static const int signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
enum { N_SIGNALS = sizeof signals / sizeof *signals };

static struct {
    bool has_keyboard;
    struct termios cooked, raw;
    struct sigaction before[N_SIGNALS];
} screen;

/* Safe in a signal handler. */
static void switch_to(const struct termios *mode, const char *sequence) {
    if (screen.has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, mode);
    const ssize_t written = write(STDOUT_FILENO, sequence, strlen(sequence));
    (void)written;
}

/* Lets the signal do what it would have done, with the terminal in order meanwhile. */
static void step_aside(int number) {
    const int error = errno;
    for (size_t i = 0; i < N_SIGNALS && number != SIGWINCH; i++) {
        if (signals[i] != number)
            continue;
        struct sigaction ours;
        switch_to(&screen.cooked, LEAVE);
        sigaction(number, &screen.before[i], &ours);
        raise(number);
        sigaction(number, &ours, NULL);
        switch_to(&screen.raw, ENTER);
    }
    errno = error;
}

void screen_enter(void) {
    fflush(stdout);
    screen.has_keyboard = tcgetattr(STDIN_FILENO, &screen.cooked) == 0;
    screen.raw = screen.cooked;
    screen.raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    screen.raw.c_cc[VMIN] = 1;
    screen.raw.c_cc[VTIME] = 0;
    const struct sigaction ours = {.sa_handler = step_aside, .sa_flags = SA_NODEFER | SA_RESTART};
    for (size_t i = 0; i < N_SIGNALS; i++)
        sigaction(signals[i], &ours, &screen.before[i]);
    switch_to(&screen.raw, ENTER);
}

void screen_leave(void) {
    fflush(stdout);
    switch_to(&screen.cooked, LEAVE);
    for (size_t i = 0; i < N_SIGNALS; i++)
        sigaction(signals[i], &screen.before[i], NULL);
}

void screen_show(char *text) {
    const terminal_size size = terminal_measure(stdout);
    for (size_t row = 1; row <= size.n_rows; row++) {
        const char *line = text ? strsep(&text, "\n") : "";
        const bool is_heading = *line == '\f';
        line += is_heading;
        /* The last column stays empty, since terminals differ in what erasing does once it is filled. */
        printf("\033[%zuH%s%.*s%s\033[K", row, is_heading ? terminal_style(stdout, STYLE_HEADING) : "",
               (int)text_fit(line, size.n_columns - 1), line, is_heading ? terminal_style(stdout, STYLE_PLAIN) : "");
    }
    fflush(stdout);
}

bool screen_await_quit(int64_t timeout_ms) {
    struct pollfd keyboard = {.fd = screen.has_keyboard ? STDIN_FILENO : -1, .events = POLLIN};
    unsigned char key;
    if (poll(&keyboard, 1, timeout_ms < INT_MAX ? (int)timeout_ms : INT_MAX) <= 0)
        return false;
    /* A terminal that has gone is as good as a request to quit. */
    return read(STDIN_FILENO, &key, 1) != 1 || key == 'q';
}

/* ---- Progress ---- */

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
        fputs("\r\033[K", stderr); /* This erases the line. */
}
