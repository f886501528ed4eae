/* ops and op. The daemon's op table is all that tensorctl knows of any op. */
#include "client/cli/operand.h"
#include "client/cli/print/describe.h"
#include "client/cli/print/json.h"
#include "client/cli/print/table.h"
#include "client/cli/result.h"
#include "client/formats/cleanup.h"
#include "proto/protocol.h"

#include <inttypes.h>
#include <search.h>
#include <stdio.h>

/* ---- ops ---- */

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

/* Calls `use` with the op's row of the daemon's table. */
static td_code ops_with(const invocation *in, const char *name,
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

static td_code ops_print_help(const invocation *in, const td_op *op, td_status *st) {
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
    table_add_row(((table **)tables)[op->raw], (const char *[]){op->name, op->summary});
}

static td_code ops(const invocation *in, td_status *st) {
    if (in->n_words)
        return ops_with(in, in->words[0], ops_print_help, st);
    if (in->json) {
        json_open("ops", '[');
        TD_TRY(td_ops(in->client, op_json, NULL, st));
        json_close(']');
        return TD_OK;
    }
    __attribute__((cleanup(table_deinit))) table verbs = {.n_columns = 2, .indent = 2}, raw = verbs;
    TD_TRY(td_ops(in->client, op_row, (table *[]){&verbs, &raw}, st));
    puts("Ops, as in tf.raw_ops:");
    TD_TRY(table_print(&raw, stdout, st));
    puts("\nThe daemon's own verbs:");
    return table_print(&verbs, stdout, st);
}

const command command_ops = {
    .name = "ops",
    .usage = "[OP]",
    .summary = "List the daemon's ops, or show one's arguments",
    .kinds = {WORD_OP},
    .last_is_optional = true,
    .run = ops,
};

/* ---- op ---- */

typedef struct {
    size_t n;
    td_handle **handles;
    char *names; /* From --as, each ending in a NUL. */
} outputs;

static void outputs_deinit(outputs *o) {
    for (size_t i = 0; o->handles && i < o->n; i++)
        td_release(o->handles[i]);
    free(o->handles);
    free(o->names);
}

/* A count that is missing or out of range gives 0, and the daemon then says what is wrong with it. */
static size_t count_of(const invocation *in, const td_parameter *output) {
    int64_t n = 1;
    const char *text = output->count ? argument_find(in, output->count) : "1";
    return text && parse_integer(&n, text, NULL) == TD_OK && n > 0 && n <= TD_MAX_OUTPUTS ? (size_t)n : 0;
}

static const char *next_name(const char *name) { return name + strlen(name) + 1; }
static int compare_names(const void *a, const void *b) { return strcmp(a, b); }
static void keep_name(void *name) { (void)name; }

static td_code check_names(const invocation *in, const char *name, size_t n, td_status *st) {
    void *seen = NULL;
    td_code code = TD_OK;
    for (; n > 0 && code == TD_OK; n--, name = next_name(name)) {
        const char *const *first = tsearch(name, &seen, compare_names);
        if (!first)
            code = td_fail_memory(st, "names");
        else if (*first != name)
            code = td_fail(st, TD_INVALID_ARGUMENT, "--as has '%s' twice", TD_QUOTED(name));
        else
            code = result_check_word(in, name, st);
    }
    tdestroy(seen, keep_name);
    return code;
}

/* The names are checked before the op runs, since it may consume something. */
static td_code outputs_init(outputs *o, const invocation *in, const td_op *op, td_status *st) {
    for (size_t i = 0; i < op->n_outputs; i++)
        o->n += count_of(in, op->outputs[i]);
    const char *as = in->flags[FLAG_AS];
    o->handles = cleanup_alloc(o->n, sizeof *o->handles);
    o->names = as ? cleanup_alloc(strlen(as), 1) : NULL;
    if (!o->handles || (as && !o->names))
        return td_fail_memory(st, "the outputs");
    size_t n_names = 0;
    for (char *rest = as ? memcpy(o->names, as, strlen(as)) : NULL; strsep(&rest, ",");)
        n_names++;
    const bool count_is_in_doubt = o->n == 0 && op->n_outputs > 0;
    if (o->names && n_names != o->n && !count_is_in_doubt)
        return td_fail(st, TD_INVALID_ARGUMENT, "%s has %zu output%s, but --as names %zu", op->name, o->n, PLURAL(o->n),
                       n_names);
    if (in->flags[FLAG_OUTPUT] && o->n != 1 && !count_is_in_doubt)
        return td_fail(st, TD_INVALID_ARGUMENT, "%s has %zu outputs, but --output saves one", op->name, o->n);
    return check_names(in, o->names, n_names, st);
}

static td_code print_outputs(const outputs *o, const invocation *in, const td_op *op, td_status *st) {
    td_handle **handle = o->handles;
    for (size_t k = 0; k < op->n_outputs; k++) {
        const td_parameter *output = op->outputs[k];
        for (size_t i = 0, n = count_of(in, output); i < n; i++, handle++) {
            char label[96];
            snprintf(label, sizeof label, output->count ? "%s[%zu]" : "%s", output->name, i);
            const td_info *info;
            TD_TRY(td_handle_info(&info, *handle, st));
            if (!in->json && o->n > 1 && info->kind == TD_KIND_TENSOR)
                describe_entry(label, info, false);
            TD_TRY(result_show(in, *handle, label, st));
        }
    }
    return TD_OK;
}

static td_code deliver(const outputs *o, uint64_t number, const invocation *in, const td_op *op, td_status *st) {
    if (in->json) {
        json_number("number", number);
        json_open("outputs", '[');
    } else if (o->n == 0 && !op->raw) {
        printf("%" PRIu64 "\n", number);
    }
    if (!o->names)
        TD_TRY(print_outputs(o, in, op, st));
    const char *name = o->names;
    for (size_t i = 0; name && i < o->n; i++, name = next_name(name))
        TD_TRY(result_keep(in, &o->handles[i], name, st));
    if (in->json)
        json_close(']');
    /* Outputs that are published or saved have arrived, even if printing their entries fails. */
    return o->names || in->flags[FLAG_OUTPUT] ? TD_OK : output_flush(st);
}

/* These verbs answer with something other than outputs or a number. */
static td_code check_is_printable(const td_op *op, td_status *st) {
    static const struct {
        const char *verb, *advice;
    } verbs[] = {{"List", "use 'tensorctl ls'"},           {"ListOps", "use 'tensorctl ops'"},
                 {"ListDevices", "use 'tensorctl stats'"}, {"ListHolders", "use 'tensorctl clients'"},
                 {"Stats", "use 'tensorctl stats'"},       {"Export", "pass a name instead of a ticket"},
                 {"Fork", "it is for client libraries"}};
    for (size_t i = 0; i < sizeof verbs / sizeof *verbs; i++)
        if (strcmp(op->name, verbs[i].verb) == 0)
            return td_fail(st, TD_INVALID_ARGUMENT, "op cannot show the answer to %s; %s", op->name, verbs[i].advice);
    return TD_OK;
}

static td_code run(const invocation *in, const td_op *op, td_status *st) {
    TD_TRY(check_is_printable(op, st));
    if (in->flags[FLAG_TIMEOUT] && !op->waits)
        return td_fail(st, TD_INVALID_ARGUMENT, "%s never waits, so it does not take --timeout", op->name);
    __attribute__((cleanup(outputs_deinit))) outputs o = {0};
    __attribute__((cleanup(cleanup_request))) td_request *r = td_request_new(in->client, op->name);
    __attribute__((cleanup(cleanup_operation))) td_operation *operation = NULL;
    TD_TRY(argument_add_all(r, in, op, st));
    TD_TRY(outputs_init(&o, in, op, st));
    TD_TRY(request_await(&operation, &r, in, invocation_number(in, FLAG_TIMEOUT, TD_NO_WAIT), o.handles, o.n, st));
    /* The result is taken last, so that an item which cannot be delivered goes back to its queue or slot. */
    TD_TRY(deliver(&o, td_operation_number(operation), in, op, st));
    return td_operation_wait(operation, st);
}

static td_code op(const invocation *in, td_status *st) {
    return ops_with(in, in->words[0], in->flags[FLAG_HELP] ? ops_print_help : run, st);
}

const command command_op = {
    .name = "op",
    .usage = "OP [ARGUMENT=VALUE]...",
    .summary = "Run an op, and print, save or publish its outputs",
    .details = "@ marks a name, and other values are literals, which take --dtype. --as needs\n"
               "a name for each output. 'tensorctl ops OP' shows an op's arguments.\n\n"
               "  tensorctl op Split value=@x axis=0 num_split=2 --as top,bottom\n"
               "  tensorctl op AddN inputs=@top,@bottom\n",
    .flags = RESULT_FLAGS | FLAG(DTYPE) | FLAG(TIMEOUT),
    .kinds = {WORD_OP, WORD_ARGUMENT},
    .last_is_optional = true,
    .last_repeats = true,
    .run = op,
};
