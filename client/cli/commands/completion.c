/* completion: prints the scripts of client/cli/completion, for an installation that has not put them in place. */
#include "client/cli/cli.h"
#include "client/cli/print/json.h"

#include <stdio.h>

static const char bash[] = {
#include "client/cli/completion/tensorctl.bash.inc"
    0};
static const char zsh[] = {
#include "client/cli/completion/tensorctl.zsh.inc"
    0};

static td_code completion(const invocation *in, td_status *st) {
    const char *name = in->words[0], *script = strcmp(name, "bash") == 0 ? bash : strcmp(name, "zsh") == 0 ? zsh : NULL;
    if (!script)
        return td_fail(st, CLI_USAGE, "expected bash or zsh, got '%s'", TD_QUOTED(name));
    if (in->json)
        json_text("script", script);
    else
        fputs(script, stdout);
    return TD_OK;
}

const command command_completion = {
    .name = "completion",
    .usage = "bash|zsh",
    .summary = "Print the script that completes commands, flags and names",
    .details = "A package installs it. Otherwise put this in ~/.bashrc, or its like in ~/.zshrc:\n\n"
               "  eval \"$(tensorctl completion bash)\"\n",
    .kinds = {WORD_SHELL},
    .offline = true,
    .place = NOT_IN_SHELL,
    .run = completion,
};
