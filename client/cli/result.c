#include "client/cli/result.h"

#include "client/cli/operand.h"
#include "client/cli/print/describe.h"
#include "client/cli/print/json.h"
#include "client/cli/print/terminal.h"
#include "client/formats/cleanup.h"

#include <inttypes.h>
#include <unistd.h>

td_code result_check_word(const invocation *in, const char *word, td_status *st) {
    if (!variable_is_meant(in, word))
        return name_check(word, st);
    if (in->flags[FLAG_TTL] || in->flags[FLAG_IF_VERSION])
        return td_fail(st, CLI_USAGE, "--ttl and --if-version are for names, and %s is a handle", TD_QUOTED(word));
    return variable_check_word(word, st);
}

td_code result_keep(const invocation *in, td_handle **handle, const char *word, td_status *st) {
    const td_info *info;
    TD_TRY(td_handle_info(&info, *handle, st));
    td_info kept = *info;
    const td_publish_options options = {.size = sizeof options,
                                        .conditional = in->flags[FLAG_IF_VERSION],
                                        .if_version = (uint64_t)in->numbers[FLAG_IF_VERSION],
                                        .ttl_ms = in->numbers[FLAG_TTL]};
    TD_TRY(variable_is_meant(in, word) ? variables_set(in->variables, word, handle, st)
                                       : td_publish(&kept.version, *handle, word, &options, st));
    describe_entry(word, &kept, in->json);
    return TD_OK;
}

static td_code save(const invocation *in, td_handle *handle, const char *label, td_status *st) {
    const char *path = in->flags[FLAG_OUTPUT], *format = in->flags[FLAG_FORMAT];
    const bool is_output = strcmp(path, "-") == 0, is_on_screen = is_output && isatty(STDOUT_FILENO);
    if (is_on_screen && !(format && strcmp(format, "json") == 0))
        return td_fail(st, TD_INVALID_ARGUMENT, "standard output is a terminal, and only --format json is text");
    __attribute__((cleanup(progress_deinit))) progress bar;
    const formats_save_options options = {.format = format,
                                          .key = label + variable_is_meant(in, label),
                                          .progress = progress_init(&bar, is_on_screen ? NULL : "Saving")};
    return formats_save(is_output ? NULL : path, handle, &options, st);
}

td_code result_show(const invocation *in, td_handle *handle, const char *label, td_status *st) {
    if (!in->flags[FLAG_OUTPUT])
        return describe_contents(label, handle, in->json, in->flags[FLAG_FULL], st);
    const td_info *info;
    TD_TRY(td_handle_info(&info, handle, st));
    TD_TRY(save(in, handle, label, st));
    if (in->json)
        describe_entry(label, info, true);
    return TD_OK;
}

td_code result_of_request(td_request **r, const invocation *in, int64_t timeout_ms, const char *label, td_status *st) {
    const char *word = in->flags[FLAG_AS];
    __attribute__((cleanup(cleanup_handle))) td_handle *output = NULL;
    if (word)
        TD_TRY(result_check_word(in, word, st));
    __attribute__((cleanup(cleanup_operation))) td_operation *op = NULL;
    TD_TRY(request_await(&op, r, in, timeout_ms, &output, 1, st));
    TD_TRY(word ? result_keep(in, &output, word, st) : result_show(in, output, label, st));
    /* A result that is published or saved has arrived, even if printing its entry fails. */
    if (!word && !in->flags[FLAG_OUTPUT])
        TD_TRY(output_flush(st));
    return td_operation_wait(op, st);
}

void result_print_number(const invocation *in, const char *key, uint64_t number) {
    if (in->json)
        json_number(key, number);
    else
        printf("%" PRIu64 "\n", number);
}

void result_print_nothing(const invocation *in) {
    if (in->json)
        json_open(NULL, '{');
}
