/* ops: the daemon's op table, which is all that tensorctl knows of any op. */
#include "client/cli/commands/ops.h"

#include "client/cli/print/json.h"
#include "client/cli/print/table.h"
#include "client/cli/suggestion.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    const invocation *in;
    td_code (*use)(const invocation *in, const td_op *op, td_status *st);
    td_code code;
    td_status *st;
    bool found;
    suggestion name;
} search;

static void consider(void *context, const td_op *op) {
    search *s = context;
    if (strcmp(op->name, s->name.typed) == 0) {
        s->found = true;
        s->code = s->use(s->in, op, s->st);
    } else {
        suggestion_consider(&s->name, op->name);
    }
}

td_code ops_with(const invocation *in, const char *name,
                 td_code (*use)(const invocation *in, const td_op *op, td_status *st), td_status *st) {
    search s = {.in = in, .name.typed = name, .use = use, .st = st};
    TD_TRY(td_ops(in->client, consider, &s, st));
    if (s.found)
        return s.code;
    td_status_set(st, TD_NOT_FOUND, "no op is named '%s'", TD_QUOTED(name));
    return suggestion_offer(&s.name, "'tensorctl ops' lists them", st);
}

static void parameters_json(const char *key, const td_parameter *const *parameters, size_t n) {
    json_open(key, '[');
    for (size_t i = 0; i < n; i++) {
        json_open(NULL, '{');
        json_text("name", parameters[i]->name);
        json_text("type", parameters[i]->type);
        json_bool("optional", parameters[i]->optional);
        json_text("count", parameters[i]->count);
        json_close('}');
    }
    json_close(']');
}

static void op_json(void *context, const td_op *op) {
    (void)context;
    json_open(NULL, '{');
    json_text("name", op->name);
    json_text("summary", op->summary);
    parameters_json("parameters", op->parameters, op->n_parameters);
    parameters_json("outputs", op->outputs, op->n_outputs);
    json_bool("mutates", op->mutates);
    json_bool("waits", op->waits);
    json_bool("raw", op->raw);
    json_close('}');
}

static td_code print_parameters(const char *heading, const td_parameter *const *parameters, size_t n, td_status *st) {
    __attribute__((cleanup(table_deinit))) table t = {.n_columns = 3, .indent = 2};
    for (size_t i = 0; i < n; i++) {
        const td_parameter *p = parameters[i];
        char note[96];
        snprintf(note, sizeof note, "%s%s", p->count ? "as many as " : "",
                 p->count      ? p->count
                 : p->optional ? "optional"
                               : "");
        table_add_row(&t, (const char *[]){p->name, p->type, note});
    }
    if (n)
        printf("\n%s:\n", heading);
    return table_print(&t, stdout, st);
}

td_code ops_print_help(const invocation *in, const td_op *op, td_status *st) {
    if (in->json) {
        op_json(NULL, op);
        return TD_OK;
    }
    printf("%s: ", TD_QUOTED(op->name));
    print_escaped(stdout, op->summary, strlen(op->summary));
    putchar('\n');
    TD_TRY(print_parameters("Arguments", op->parameters, op->n_parameters, st));
    return print_parameters("Outputs", op->outputs, op->n_outputs, st);
}

/* tables[0] is for the daemon's own verbs, and tables[1] for the raw ops. */
static void op_row(void *tables, const td_op *op) {
    table_add_row((table *)tables + op->raw, (const char *[]){op->name, op->summary});
}

static td_code print_ops(td_client *client, table tables[2], td_status *st) {
    TD_TRY(td_ops(client, op_row, tables, st));
    puts("Ops, as in tf.raw_ops:");
    TD_TRY(table_print(&tables[1], stdout, st));
    puts("\nThe daemon's own verbs:");
    return table_print(&tables[0], stdout, st);
}

static td_code ops(const invocation *in, td_status *st) {
    if (in->n_words)
        return ops_with(in, in->words[0], ops_print_help, st);
    if (in->json) {
        json_open(NULL, '{');
        json_open("ops", '[');
        TD_TRY(td_ops(in->client, op_json, NULL, st));
        json_close(']');
        json_close('}');
        return TD_OK;
    }
    table tables[2] = {{.n_columns = 2, .indent = 2}, {.n_columns = 2, .indent = 2}};
    const td_code code = print_ops(in->client, tables, st);
    table_deinit(&tables[0]);
    table_deinit(&tables[1]);
    return code;
}

const command command_ops = {
    .name = "ops",
    .usage = "[OP]",
    .summary = "List the daemon's ops, or show one's arguments",
    .max_words = 1,
    .kinds = {WORD_OP},
    .run = ops,
};
