/* From words to a command, and running it. Flags may come anywhere before "--", and are never abbreviated. */
#include "client/cli/cli.h"
#include "client/cli/print/json.h"
#include "client/cli/print/terminal.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

/* ---- Parsing ---- */

/* What other tools call our commands. */
static const char *const synonyms[][2] = {
    {"list", "ls"},   {"keys", "ls"},   {"delete", "rm"},  {"del", "rm"},     {"remove", "rm"},    {"set", "put"},
    {"load", "put"},  {"push", "put"},  {"put", "write"},  {"save", "get"},   {"cat", "get"},      {"pop", "get"},
    {"get", "read"},  {"show", "info"}, {"ps", "clients"}, {"new", "create"}, {"open", "create"},  {"size", "length"},
    {"quit", "exit"}, {"cp", "put"},    {"repl", "shell"}, {"start", "run"},  {"gather", "stack"}, {"publish", "put"},
};

static td_code fail_unknown_command(const invocation *in, const char *word, td_status *st) {
    const command *group = in->command;
    suggestion s = {.typed = word};
    for (size_t i = 0; i < sizeof synonyms / sizeof *synonyms; i++)
        if (strcmp(word, synonyms[i][0]) == 0 && command_find(group, synonyms[i][1]))
            s.typed = synonyms[i][1];
    for (const command *const *c = group->members; *c; c++)
        if (command_is_offered(*c, in->variables))
            suggestion_consider(&s, command_word(*c));
    td_status_set(st, CLI_USAGE, "unknown command '%s%s%s'", group->name, *group->name ? " " : "", TD_QUOTED(word));
    char advice[48];
    snprintf(advice, sizeof advice, "'tensorctl help%s%s' lists them", *group->name ? " " : "", group->name);
    return suggestion_offer(&s, advice, st);
}

static td_code fail_unknown_flag(const invocation *in, const char *word, td_status *st) {
    char typed[64];
    snprintf(typed, sizeof typed, "%.*s", (int)strcspn(word, "="), word);
    suggestion s = {.typed = typed};
    for (flag f = 0; f < N_FLAGS; f++)
        if (flag_is_in(f, in->command->flags | COMMON_FLAGS))
            suggestion_consider(&s, flag_rows[f].name);
    td_status_set(st, CLI_USAGE, "unknown flag '%s'", TD_QUOTED(typed));
    return suggestion_offer(&s, "--help lists them", st);
}

/* Moves *at to the flag's last argument. */
static td_code take_flag(invocation *in, char ***at, td_status *st) {
    const char *word = **at;
    const flag f = flag_find(word);
    if (f == N_FLAGS)
        return fail_unknown_flag(in, word, st);
    const flag_row *row = &flag_rows[f];
    const char *attached = flag_attached_value(word);
    if (row->kind == VALUE_NONE) {
        in->flags[f] = "";
        return attached ? td_fail(st, CLI_USAGE, "%s takes no value", row->name) : TD_OK;
    }
    const char *value = attached ? attached : (*at)[1] ? *++*at : "";
    if (!*value)
        return td_fail(st, CLI_USAGE, "expected %s after %s", row->placeholder, row->name);
    /* A shell alias may have set the socket already. */
    if (in->flags[f] && f != FLAG_SOCKET)
        return td_fail(st, CLI_USAGE, "%s is given twice", row->name);
    in->flags[f] = value;
    if (flag_convert(&in->numbers[f], f, value, st) != TD_OK)
        return td_fail(st, CLI_USAGE, "%s: %s", row->name, st->message);
    return TD_OK;
}

static td_code take_word(invocation *in, char *word, td_status *st) {
    if (!in->command->members) {
        in->words[in->n_words++] = word;
    } else if (strcmp(word, "help") == 0) {
        in->flags[FLAG_HELP] = "";
    } else if (strcmp(word, "version") == 0) {
        in->flags[FLAG_VERSION] = "";
    } else {
        const command *c = command_find(in->command, in->variables && strcmp(word, "quit") == 0 ? "exit" : word);
        if (!c)
            return fail_unknown_command(in, word, st);
        in->command = c;
    }
    return TD_OK;
}

/* Goes on after a mistake, to learn whether to report it in JSON. */
static td_code separate(invocation *in, char **arguments, td_status *st) {
    td_code first = TD_OK;
    bool only_words = false;
    for (char **at = in->words = arguments; *at; at++) {
        td_status later, *report = first == TD_OK ? st : &later;
        td_code code = TD_OK;
        const bool is_ours = flag_find(*at) != N_FLAGS && flag_is_in(flag_find(*at), COMMON_FLAGS);
        if (only_words || !flag_is_meant(*at) || (in->command->passes_rest && !is_ours)) {
            only_words |= in->command->passes_rest && (strcmp(*at, "--") == 0 || (!in->n_words && **at != '-'));
            code = take_word(in, *at, report);
        } else if (strcmp(*at, "--") == 0) {
            only_words = true;
        } else {
            code = take_flag(in, &at, report);
        }
        first = first == TD_OK ? code : first;
    }
    in->words[in->n_words] = NULL;
    in->json |= in->flags[FLAG_JSON] != NULL;
    return first;
}

static td_code check_flags(const invocation *in, td_status *st) {
    static const flag rivals[][2] = {{FLAG_AS, FLAG_OUTPUT},
                                     {FLAG_FULL, FLAG_OUTPUT},
                                     {FLAG_FULL, FLAG_AS},
                                     {FLAG_PROMETHEUS, FLAG_JSON},
                                     {FLAG_QUIET, FLAG_JSON}};
    const char *output = in->flags[FLAG_OUTPUT];
    for (flag f = 0; f < N_FLAGS; f++)
        if (in->flags[f] && !flag_is_in(f, in->command->flags | COMMON_FLAGS))
            return td_fail(st, CLI_USAGE, "%s does not take %s", in->command->name, flag_rows[f].name);
    for (size_t i = 0; i < sizeof rivals / sizeof *rivals; i++)
        if (in->flags[rivals[i][0]] && in->flags[rivals[i][1]])
            return td_fail(st, CLI_USAGE, "expected %s or %s, got both", flag_rows[rivals[i][0]].name,
                           flag_rows[rivals[i][1]].name);
    if (in->json && output && strcmp(output, "-") == 0)
        return td_fail(st, CLI_USAGE, "--json and --output - both want standard output");
    if (in->flags[FLAG_FORMAT] && !output)
        return td_fail(st, CLI_USAGE, "--format needs --output; '-o -' is standard output");
    if (in->flags[FLAG_TTL] && flag_is_in(FLAG_AS, in->command->flags) && !in->flags[FLAG_AS])
        return td_fail(st, CLI_USAGE, "--ttl needs --as");
    if (in->variables && in->flags[FLAG_SOCKET])
        return td_fail(st, CLI_USAGE, "the shell keeps one connection, so it does not take --socket");
    return TD_OK;
}

td_code invocation_parse(invocation *in, char **arguments, td_status *st) {
    in->command = &command_root;
    TD_TRY(separate(in, arguments, st));
    const command *c = in->command;
    const char *program = in->variables ? "" : "tensorctl ";
    if (in->flags[FLAG_HELP] || in->flags[FLAG_VERSION] || c->members)
        return TD_OK;
    if (!command_is_offered(c, in->variables))
        return td_fail(st, CLI_USAGE, "%s works only %s 'tensorctl shell'", c->name,
                       in->variables ? "outside" : "inside");
    TD_TRY(check_flags(in, st));
    const size_t n = command_count_kinds(c);
    const bool has_its_words = in->n_words + c->last_is_optional >= n && (in->n_words <= n || c->last_repeats);
    /* A prefix stands in for the names. */
    if (in->flags[FLAG_PREFIX] ? in->n_words > 0 : !has_its_words)
        return td_fail(st, CLI_USAGE, "usage: %s%s%s%s; see '%shelp %s'", program, c->name, c->usage ? " " : "",
                       c->usage ? c->usage : "", program, c->name);
    return TD_OK;
}

/* ---- Running ---- */

td_code output_flush(td_status *st) {
    json_end();
    if (fflush(stdout) != 0 || ferror(stdout))
        return td_fail(st, TD_UNKNOWN, "standard output: cannot write: %s", strerror(errno));
    return TD_OK;
}

void invocation_report(const invocation *in, const td_status *st) {
    fflush(stdout);
    fprintf(stderr, "%s%s:%s %s\n", terminal_style(stderr, STYLE_ERROR), in->variables ? "error" : "tensorctl",
            terminal_style(stderr, STYLE_PLAIN), st->message);
    json_discard();
    if (!in->json)
        return;
    json_open("error", '{');
    json_text("code", td_code_name(st->code == CLI_USAGE ? TD_INVALID_ARGUMENT : st->code));
    json_text("message", st->message);
    json_bool("outcome_unknown", st->outcome_unknown);
    json_close('}');
    json_end();
}

static td_code run_connected(invocation *in, td_status *st) {
    /* A timeout holds for a daemon that is stopped too. An answer_ms of 0 would mean the default. */
    const int64_t timeout_ms = in->numbers[FLAG_TIMEOUT];
    char label[32];
    snprintf(label, sizeof label, "tensorctl %s", in->command->name);
    td_connect_options options = {.size = sizeof options,
                                  .address = in->flags[FLAG_SOCKET],
                                  .label = label,
                                  .answer_ms = in->flags[FLAG_TIMEOUT] && !timeout_ms ? 1 : timeout_ms};
    if (in->command->adjust_connection)
        in->command->adjust_connection(in, &options);
    TD_TRY(td_connect(&in->client, &options, st));
    const td_code code = in->command->run(in, st);
    td_close(in->client);
    return code;
}

static td_code fail_incomplete(const invocation *in, td_status *st) {
    const char *group = in->command->name;
    if (in->json || !isatty(STDOUT_FILENO))
        return td_fail(st, CLI_USAGE, "expected a command; see 'tensorctl help%s%s'", *group ? " " : "", group);
    command_print_help(in->command, in->variables);
    return td_fail(st, CLI_USAGE, "expected one of these commands");
}

td_code invocation_run(invocation *in, char **arguments, td_status *st) {
    TD_TRY(invocation_parse(in, arguments, st));
    /* Help on one op comes from the daemon. */
    const bool asks_daemon = in->command == &command_op && in->n_words;
    if (in->flags[FLAG_VERSION] && in->json)
        json_text("version", td_version());
    else if (in->flags[FLAG_VERSION])
        printf("tensorctl %s\n", td_version());
    else if (in->flags[FLAG_HELP] && !asks_daemon)
        command_print_help(in->command, in->variables);
    else if (in->command->members)
        return fail_incomplete(in, st);
    else
        TD_TRY(in->client || in->command->offline ? in->command->run(in, st) : run_connected(in, st));
    return output_flush(st);
}
