/* shell, and the commands that only it has. */
#include "client/cli/line.h"
#include "client/cli/operand.h"
#include "client/cli/print/describe.h"
#include "client/cli/print/json.h"
#include "client/cli/print/terminal.h"

#include <errno.h>
#include <unistd.h>

/* Enough for any literal that belongs on a line, and soon reached in a file that is no script. */
enum { MAX_LINE_BYTES = 16 << 20 };

typedef struct {
    invocation *outer; /* The shell's own, with the connection and the variables. */
    invocation line;   /* The command of the latest line. */
    FILE *input;
    td_stream text;
    bool has_ended;
} shell;

static td_code run_line(shell *s, const char *text, td_status *st) {
    const invocation *outer = s->outer;
    s->line = (invocation){.json = outer->json,
                           .client = outer->client,
                           .variables = outer->variables,
                           .input_is_script = outer->input_is_script};
    const uint8_t bad_byte = (uint8_t)text[td_text_valid_bytes(text, strlen(text))];
    if (bad_byte)
        return td_fail(st, TD_INVALID_ARGUMENT, TD_NOT_UTF8, bad_byte);
    __attribute__((cleanup(line_deinit))) line l = {0};
    TD_TRY(line_split(&l, text, st));
    if (l.unclosed)
        return td_fail(st, CLI_USAGE, "the line ends %s %c", l.unclosed == '\\' ? "with" : "before closing its",
                       l.unclosed);
    /* A leading "tensorctl" is skipped, so that a line from the manual can be pasted. */
    const bool has_program = l.n_words && strcmp(*l.words, "tensorctl") == 0;
    if (l.n_words == 0)
        return TD_OK;
    const td_code code = invocation_run(&s->line, l.words + has_program, st);
    variables_settle(outer->variables, false);
    s->has_ended = code == TD_OK && s->line.command == &command_exit && !s->line.flags[FLAG_HELP];
    return code;
}

/* *out is NULL at the end of the input. */
static td_code read_line(const char **out, shell *s, td_status *st) {
    int c = 0;
    for (s->text.end = 0; c != '\n' && (c = getc(s->input)) != EOF;) {
        if (c == '\0')
            return td_fail(st, TD_INVALID_ARGUMENT, TD_NOT_UTF8, 0);
        if (s->text.end == MAX_LINE_BYTES)
            return td_fail(st, TD_INVALID_ARGUMENT, "expected a line of at most %s", TD_SIZE_TEXT(MAX_LINE_BYTES));
        if (!td_stream_reserve(&s->text, 2))
            return td_fail_memory(st, "a line");
        s->text.data[s->text.end++] = (uint8_t)c;
        s->text.data[s->text.end] = '\0';
        c = c == '\r' && ungetc(getc(s->input), s->input) != '\n' ? '\n' : c;
    }
    if (ferror(s->input))
        return td_fail(st, TD_UNKNOWN, "cannot read: %s", strerror(errno));
    *out = s->text.end ? (const char *)s->text.data : NULL;
    while (s->text.end && strchr("\r\n", s->text.data[s->text.end - 1]))
        s->text.data[--s->text.end] = '\0';
    return TD_OK;
}

static td_code run_script(shell *s, const char *title, td_status *st) {
    for (size_t number = 1; !s->has_ended; number++) {
        const char *text = NULL;
        td_code code = read_line(&text, s, st);
        if (code == TD_OK && !text)
            break;
        if (code == TD_OK)
            code = run_line(s, text + (number == 1 ? td_text_bom_bytes(text) : 0), st);
        if (code != TD_OK) {
            const bool outcome_unknown = st->outcome_unknown;
            td_status_set(st, code, "%s:%zu: %s", TD_QUOTED(title), number, st->message);
            st->outcome_unknown = outcome_unknown;
            return code;
        }
    }
    return TD_OK;
}

static td_code run_file(shell *s, const char *path, td_status *st) {
    if (!(s->input = fopen(path, "re"))) {
        const td_code code = errno == ENOENT ? TD_NOT_FOUND : errno == EACCES ? TD_PERMISSION_DENIED : TD_UNKNOWN;
        return td_fail(st, code, "%s: cannot open: %s", TD_QUOTED(path), strerror(errno));
    }
    const td_code code = run_script(s, path, st);
    fclose(s->input);
    return code;
}

static const char *prompt_plainly(shell *s) {
    const char *text = NULL;
    fputs(PROMPT, stderr);
    clearerr(s->input);
    (void)read_line(&text, s, NULL);
    return text;
}

static void run_interactively(shell *s) {
    td_status st;
    const bool has_screen = isatty(STDOUT_FILENO), has_editor = has_screen && editor_open(s->outer, &st) == TD_OK;
    if (has_screen && !has_editor)
        fprintf(stderr, "tensorctl: no history or completion: %s\n", st.message);
    fprintf(stderr, "Connected to %s. Try 'help'; Tab completes, and Ctrl-D leaves.\n",
            TD_QUOTED(td_client_address(s->outer->client)));
    while (!s->has_ended) {
        interrupt_arm();
        const char *text = has_editor ? editor_read() : prompt_plainly(s);
        if (!text) {
            fputc('\n', stderr);
            s->has_ended = !interrupt_is_pending();
            continue;
        }
        interrupt_arm();
        if (run_line(s, text, &st) != TD_OK) {
            /* The terminal has echoed ^C. */
            fputs(interrupt_is_pending() ? "\n" : "", stderr);
            invocation_report(&s->line, &st);
            clearerr(stdout);
        }
    }
    if (has_editor)
        editor_close();
}

static td_code run(const invocation *in, td_status *st) {
    __attribute__((cleanup(variables_deinit))) variable_list variables = {0};
    invocation outer = *in;
    shell s = {.outer = &outer, .input = stdin};
    const bool has_file = in->n_words && strcmp(in->words[0], "-") != 0,
               is_interactive = !has_file && isatty(STDIN_FILENO);
    outer.variables = &variables;
    outer.input_is_script = !has_file && !is_interactive;
    td_code code = TD_OK;
    if (is_interactive)
        run_interactively(&s);
    else
        code = has_file ? run_file(&s, in->words[0], st) : run_script(&s, "standard input", st);
    td_stream_deinit(&s.text);
    return code;
}

const command command_shell = {
    .name = "shell",
    .usage = "[SCRIPT]",
    .summary = "Run commands on one connection, by hand or from a script",
    .details = "A line is a command without 'tensorctl'. %NAME is a handle, which lasts until\n"
               "the shell ends, and move(%NAME) gives one up so that an op can reuse its memory.\n"
               "A script, which may be standard input, stops at its first failure.\n\n"
               "  put %a [[1, 2], [3, 4]]\n"
               "  op Snapshot input=move(%a) --as %b\n"
               "  stats buffers_forwarded\n",
    .kinds = {WORD_FILE},
    .last_is_optional = true,
    .place = NOT_IN_SHELL,
    .run = run,
};

static td_code list_handles(const invocation *in, td_status *st) {
    __attribute__((cleanup(table_deinit))) table t = table_with_headings("HANDLE KIND DTYPE SHAPE >SIZE DEVICE");
    if (in->json)
        json_open("entries", '[');
    for (const variable *v = in->variables->first; v; v = v->next) {
        const td_info *info;
        TD_TRY(td_handle_info(&info, v->handle, st));
        if (in->json)
            describe_entry(v->word, info, true);
        else
            describe_row(&t, v->word, info);
    }
    if (in->json)
        json_close(']');
    return !in->json && in->variables->first ? table_print(&t, stdout, st) : TD_OK;
}

const command command_handles = {
    .name = "handles",
    .summary = "List this connection's handles; rm releases one",
    .place = ONLY_IN_SHELL,
    .run = list_handles,
};

static td_code leave(const invocation *in, td_status *st) {
    (void)in, (void)st;
    return TD_OK;
}

const command command_exit = {
    .name = "exit",
    .summary = "Leave the shell, which ends its handles",
    .place = ONLY_IN_SHELL,
    .run = leave,
};
