/* put, get, rm and ls. */
#include "client/cli/listing.h"
#include "client/cli/operand.h"
#include "client/cli/print/describe.h"
#include "client/cli/print/json.h"
#include "client/cli/result.h"
#include "proto/protocol.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

/* ---- put ---- */

/* A ticket is the one way to a second handle for every kind of value. */
static td_code take_own_handle(operand *o, const invocation *in, td_status *st) {
    td_ticket ticket;
    TD_TRY(td_export(&ticket, o->handle, st));
    TD_TRY(td_import(&o->handle, in->client, ticket.text, st));
    o->borrowed = false;
    return TD_OK;
}

/* A source that is missing may not have been meant as a file. */
static td_code advise(const invocation *in, td_status *st) {
    const char *source = in->words[1];
    if (st->code != TD_NOT_FOUND || operand_is_reference(in, source) || access(source, F_OK) == 0)
        return st->code;
    if (access(in->words[0], F_OK) == 0)
        td_status_set(st, st->code, "%s; the name comes first, and then the file", st->message);
    else if (isalpha((unsigned char)*source) && !strpbrk(source, "./"))
        td_status_set(st, st->code, "%s; a name is written @NAME, and a string '\"text\"'", st->message);
    return st->code;
}

static td_code put(const invocation *in, td_status *st) {
    const char *name = in->words[0];
    __attribute__((cleanup(operand_deinit))) operand value = {0};
    TD_TRY(result_check_word(in, name, st));
    if (operand_load(&value, in, in->words[1], (td_dtype)in->numbers[FLAG_DTYPE], st) != TD_OK)
        return advise(in, st);
    TD_TRY(operand_pick_key(&value, in, st));
    if (value.borrowed && variable_is_meant(in, name))
        TD_TRY(take_own_handle(&value, in, st));
    TD_TRY(result_keep(in, &value.handle, name, st));
    variables_settle(in->variables, true);
    return TD_OK;
}

const command command_put = {
    .name = "put",
    .usage = "NAME SOURCE",
    .summary = "Publish a file, standard input or a literal under a name",
    .details = "SOURCE is a .npy, .npz, safetensors or JSON file, a checkpoint's folder, - for\n"
               "standard input, a literal, or @NAME to share what another name has. A file of\n"
               "several tensors becomes a bundle. --dtype converts only literals and JSON.\n\n"
               "  tensorctl put x '[[1,2],[3,4]]' --dtype float32\n"
               "  tensorctl put gpt model.safetensors --ttl 2h\n",
    .flags = FLAG(KEY) | FLAG(DTYPE) | FLAG(DEVICE) | FLAG(TTL) | FLAG(IF_VERSION),
    .kinds = {WORD_NAME, WORD_SOURCE},
    .run = put,
};

/* ---- get ---- */

static td_code get(const invocation *in, td_status *st) {
    __attribute__((cleanup(operand_deinit))) operand value = {0};
    TD_TRY(operand_find(&value, in, in->words[0], true, st));
    TD_TRY(operand_pick_key(&value, in, st));
    return result_show(in, value.handle, in->flags[FLAG_KEY] ? in->flags[FLAG_KEY] : in->words[0], st);
}

const command command_get = {
    .name = "get",
    .usage = "NAME",
    .summary = "Print a tensor or a bundle, or save it to a file",
    .details = "It prints as NumPy would. With --timeout, it waits for the name to appear.\n\n"
               "  tensorctl get gpt --key wte.weight -o embedding.npy\n",
    .flags = PRINT_FLAGS | FLAG(KEY) | FLAG(NEWER_THAN) | FLAG(TIMEOUT),
    .kinds = {WORD_NAME},
    .run = get,
};

/* ---- rm ---- */

static td_code drop_in_transit(uint64_t *n_dropped, const invocation *in, const char *by, const char *id,
                               td_status *st) {
    __attribute__((cleanup(cleanup_request))) td_request *r = td_request_new(in->client, "Delete");
    td_request_add_text(r, by, id, strlen(id));
    td_request_add_int(r, "tickets", true);
    return request_run(&r, in, TD_NO_WAIT, NULL, n_dropped, st);
}

static td_code remove_one(const invocation *in, const char *word, td_status *st) {
    if (in->flags[FLAG_TRANSIT])
        return drop_in_transit(&(uint64_t){0}, in, "name", word, st);
    return variable_is_meant(in, word) ? variables_release(in->variables, word, st) : td_delete(in->client, word, st);
}

/* Like rm(1), this goes on after a failure. The first failure is the one reported, unless a later one may have deleted.
 */
static td_code remove_all(uint64_t *n_deleted, const invocation *in, td_status *st) {
    const char *failed = NULL;
    for (char **word = in->words; *word; word++) {
        td_status failure;
        const td_code code = remove_one(in, *word, &failure);
        *n_deleted += code == TD_OK;
        if (code == TD_OK || (code == TD_NOT_FOUND && in->flags[FLAG_FORCE]))
            continue;
        if (!failed || (failure.outcome_unknown && !st->outcome_unknown)) {
            failed = *word;
            *st = failure;
        }
    }
    if (failed && st->code == TD_NOT_FOUND && strchr(failed, '*'))
        return td_fail(st, TD_NOT_FOUND, "%s; rm takes no patterns, but has --prefix", st->message);
    if (!failed)
        return TD_OK;
    return variable_is_meant(in, failed) || in->flags[FLAG_TRANSIT] ? st->code : name_suggest(in->client, failed, st);
}

static td_code rm(const invocation *in, td_status *st) {
    const char *prefix = in->flags[FLAG_PREFIX];
    uint64_t n_deleted = 0;
    const bool in_transit = in->flags[FLAG_TRANSIT];
    if (prefix && in_transit)
        TD_TRY(drop_in_transit(&n_deleted, in, "prefix", prefix, st));
    else
        TD_TRY(prefix ? td_delete_prefix(&n_deleted, in->client, prefix, st) : remove_all(&n_deleted, in, st));
    if (in->json)
        result_print_number(in, "deleted", n_deleted);
    else if (prefix)
        printf("deleted %" PRIu64 " %s%s\n", n_deleted, in_transit ? "reference" : "name", PLURAL(n_deleted));
    return TD_OK;
}

const command command_rm = {
    .name = "rm",
    .usage = "NAME... | --prefix PREFIX",
    .summary = "Delete names, or references in transit",
    .details = "Processes that hold one of the tensors keep it; 'tensorctl clients' shows them.\n\n"
               "  tensorctl ls --transit -q | xargs -r tensorctl rm --transit -f\n",
    .flags = FLAG(PREFIX) | FLAG(FORCE) | FLAG(TRANSIT),
    .kinds = {WORD_NAME},
    .last_repeats = true,
    .run = rm,
};

/* ---- ls ---- */

static td_code print_table(const td_entry *entries, size_t n, bool in_transit, td_status *st) {
    __attribute__((cleanup(table_deinit))) table t =
        table_with_headings(in_transit ? "ID KIND DTYPE SHAPE >SIZE DEVICE >AGE >EXPIRES"
                                       : "NAME KIND DTYPE SHAPE >SIZE DEVICE >AGE >EXPIRES");
    for (const td_entry *e = entries; e < entries + n; e++) {
        describe_row(&t, e->name, e->info);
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
    json_open("entries", '[');
    for (const td_entry *e = entries; e < entries + n; e++) {
        json_open(NULL, '{');
        describe_listed_json(e);
        json_close('}');
    }
    json_close(']');
}

static td_code ls(const invocation *in, td_status *st) {
    const char *word = in->n_words ? in->words[0] : "";
    const bool is_pattern = strpbrk(word, "*?[");
    char prefix[TD_MAX_NAME_BYTES + 2];
    snprintf(prefix, sizeof prefix, "%.*s", (int)strcspn(word, is_pattern ? "*?[\\" : ""), word);
    __attribute__((cleanup(listing_deinit))) listing s = {.in_transit = in->flags[FLAG_TRANSIT]};
    TD_TRY(
        listing_fetch_names(&s, in->client, prefix, is_pattern ? word : NULL, (name_order)in->numbers[FLAG_SORT], st));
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
    .kinds = {WORD_NAME},
    .last_is_optional = true,
    .run = ls,
};
