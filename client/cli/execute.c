/* Running one command, from the command line or from a line of the shell. */
#include "client/cli/cli.h"
#include "client/cli/print/json.h"
#include "client/cli/print/terminal.h"

#include <errno.h>
#include <unistd.h>

td_code output_flush(td_status *st) {
    json_flush();
    if (fflush(stdout) != 0 || ferror(stdout))
        return td_fail(st, TD_UNKNOWN, "standard output: cannot write: %s", strerror(errno));
    return TD_OK;
}

void invocation_report(const invocation *in, const td_status *st) {
    fflush(stdout);
    fprintf(stderr, "%s%s:%s %s\n", terminal_style(stderr, STYLE_ERROR), in->held ? "error" : "tensorctl",
            terminal_style(stderr, STYLE_PLAIN), st->message);
    json_discard();
    if (!in->json)
        return;
    json_open(NULL, '{');
    json_open("error", '{');
    json_text("code", td_code_name(st->code == CLI_USAGE ? TD_INVALID_ARGUMENT : st->code));
    json_text("message", st->message);
    json_bool("outcome_unknown", st->outcome_unknown);
    json_close('}');
    json_close('}');
    json_flush();
}

static void print_version(const invocation *in) {
    if (in->json) {
        json_open(NULL, '{');
        json_text("version", td_version());
        json_close('}');
    } else {
        printf("tensorctl %s\n", td_version());
    }
}

static td_code run_connected(invocation *in, td_status *st) {
    /* A timeout holds for a daemon that is stopped too. Of the option's values, 0 is the default. */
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
    command_print_help(in->command, in->held);
    return td_fail(st, CLI_USAGE, "expected one of these commands");
}

td_code invocation_run(invocation *in, char **arguments, td_status *st) {
    TD_TRY(invocation_parse(in, arguments, st));
    /* Help on one op comes from the daemon. */
    const bool asks_daemon = in->command == &command_op && in->n_words;
    if (in->flags[FLAG_VERSION])
        print_version(in);
    else if (in->flags[FLAG_HELP] && !asks_daemon)
        command_print_help(in->command, in->held);
    else if (in->command->members)
        return fail_incomplete(in, st);
    else
        TD_TRY(in->client || in->command->offline ? in->command->run(in, st) : run_connected(in, st));
    return output_flush(st);
}
