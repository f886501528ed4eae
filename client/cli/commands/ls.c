/* ls. */
#include "client/cli/print/describe.h"
#include "client/cli/print/json.h"
#include "client/cli/survey.h"
#include "proto/protocol.h"

#include <unistd.h>

static td_code print_table(const td_entry *entries, size_t n, bool in_transit, td_status *st) {
    __attribute__((cleanup(table_deinit))) table t =
        table_with_headings(in_transit ? "ID KIND DTYPE SHAPE >SIZE DEVICE >AGE >EXPIRES"
                                       : "NAME KIND DTYPE SHAPE >SIZE DEVICE >AGE >EXPIRES");
    for (const td_entry *e = entries; e < entries + n; e++) {
        describe_cells(&t, e->name, e->info);
        table_add_duration(&t, e->age_ms);
        if (e->ttl_ms)
            table_add_duration(&t, e->ttl_ms);
        else
            table_add(&t, "-");
    }
    if (n == 0 && isatty(STDOUT_FILENO))
        puts(in_transit ? "No references in transit." : "No names.");
    return n ? table_print(&t, stdout, st) : TD_OK;
}

static void print_json(const td_entry *entries, size_t n) {
    json_open(NULL, '{');
    json_open("entries", '[');
    for (const td_entry *e = entries; e < entries + n; e++) {
        json_open(NULL, '{');
        describe_listed_json(e);
        json_close('}');
    }
    json_close(']');
    json_close('}');
}

static td_code ls(const invocation *in, td_status *st) {
    const char *word = in->n_words ? in->words[0] : "";
    const bool is_pattern = strpbrk(word, "*?[");
    char prefix[TD_MAX_NAME_BYTES + 2];
    snprintf(prefix, sizeof prefix, "%.*s", (int)strcspn(word, is_pattern ? "*?[\\" : ""), word);
    __attribute__((cleanup(survey_deinit))) survey s = {.in_transit = in->flags[FLAG_TRANSIT]};
    TD_TRY(survey_names(&s, in->client, prefix, is_pattern ? word : NULL, (name_order)in->numbers[FLAG_SORT], st));
    if (in->json)
        print_json(s.names, s.n_names);
    else if (!in->flags[FLAG_QUIET])
        return print_table(s.names, s.n_names, s.in_transit, st);
    for (size_t i = 0; !in->json && i < s.n_names; i++) {
        print_escaped(stdout, s.names[i].name, strlen(s.names[i].name));
        putchar('\n');
    }
    return TD_OK;
}

const command command_ls = {
    .name = "ls",
    .usage = "[PREFIX|PATTERN]",
    .summary = "List names, with their sizes, devices, ages and expiry",
    .details = "A word with *, ? or [ in it is a shell pattern for the whole name.\n"
               "A reference is in transit from its sending until a process loads it.\n\n"
               "  tensorctl ls 'run-*/loss' --sort size\n",
    .flags = FLAG(SORT) | FLAG(QUIET) | FLAG(TRANSIT),
    .max_words = 1,
    .kinds = {WORD_NAME},
    .run = ls,
};
