/* clients: who holds the memory. */
#include "client/cli/listing.h"
#include "client/cli/print/json.h"
#include "client/cli/print/table.h"

#include <inttypes.h>
#include <pwd.h>
#include <unistd.h>

enum { PROGRAM_BYTES = 32, LABEL_COLUMNS = 24 };

static const struct {
    const char *kind, *title;
} others[] = {{"names", "(names)"},
              {"tickets", "(references in transit)"},
              {"absent", "(not reconnected)"},
              {"leases", "(closed or forked)"}};
enum { N_OTHERS = sizeof others / sizeof *others };

static const td_holder *find_other(const listing *s, const char *kind) {
    static const td_holder nobody;
    for (size_t i = s->n_clients; i < s->n_holders; i++)
        if (strcmp(s->holders[i].kind, kind) == 0)
            return &s->holders[i];
    return &nobody;
}

/* In another container, the daemon's numbers for processes and users are not ours. */
static bool shares_numbers(const listing *s) {
    for (const td_holder *h = s->holders; h < s->holders + s->n_clients; h++)
        if (h->pid == getpid() && h->uid == geteuid())
            return true;
    return false;
}

/* Returns the name of a process's program, or NULL if /proc does not give it. */
static const char *find_program(char out[PROGRAM_BYTES], int64_t pid) {
    char path[48];
    snprintf(path, sizeof path, "/proc/%" PRId64 "/comm", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    const size_t length = fread(out, 1, PROGRAM_BYTES, file);
    fclose(file);
    if (length == 0)
        return NULL;
    out[length - 1] = '\0';
    return out;
}

static const char *find_user(int64_t uid) {
    const struct passwd *entry = getpwuid((uid_t)uid);
    return entry ? entry->pw_name : NULL;
}

static void holdings_json(const td_holder *h) {
    json_number("held_bytes", h->size_bytes);
    json_number("unnamed_bytes", h->unnamed_bytes);
    json_number("gpu_bytes", h->gpu_bytes);
}

void clients_json(const listing *s) {
    const bool is_local = shares_numbers(s);
    json_open("clients", '[');
    for (const td_holder *h = s->holders; h < s->holders + s->n_clients; h++) {
        json_open(NULL, '{');
        json_number("pid", (uint64_t)h->pid);
        json_number("uid", (uint64_t)h->uid);
        json_text("user", is_local ? find_user(h->uid) : NULL);
        json_text("program", is_local ? find_program((char[PROGRAM_BYTES]){0}, h->pid) : NULL);
        json_text("label", h->label);
        json_bool("read_only", h->read_only);
        json_number("handles", h->n_handles);
        json_number("waiters", h->n_waiters);
        json_number("requests", h->n_requests);
        holdings_json(h);
        json_number("view_bytes", h->view_bytes);
        json_number("draft_bytes", h->draft_bytes);
        json_number("handle_bytes", h->size_bytes - h->view_bytes - h->draft_bytes);
        json_close('}');
    }
    json_close(']');
    json_open("other_holders", '{');
    for (size_t i = 0; i < N_OTHERS; i++) {
        json_open(others[i].kind, '{');
        holdings_json(find_other(s, others[i].kind));
        json_close('}');
    }
    json_close('}');
}

static void add_bytes(table *t, uint64_t bytes) { table_add(t, bytes ? TD_SIZE_TEXT(bytes) : "-"); }

/* `title` is NULL for a client. */
static void add_holder(table *t, const td_holder *h, const char *title, bool is_local, bool brief) {
    char name[PROGRAM_BYTES];
    const char *program = !title && is_local ? find_program(name, h->pid) : NULL;
    const char *label = title ? title : *h->label ? h->label : "-";
    table_add_format(t, title ? "-" : "%" PRId64, h->pid);
    if (!brief && !title && is_local && find_user(h->uid))
        table_add(t, find_user(h->uid));
    else if (!brief)
        table_add_format(t, title ? "-" : "%" PRId64, h->uid);
    table_add(t, program ? program : "-");
    table_add_clipped(t, label, brief ? LABEL_COLUMNS : SIZE_MAX);
    table_add(t, TD_SIZE_TEXT(h->size_bytes));
    add_bytes(t, h->unnamed_bytes);
    add_bytes(t, h->view_bytes);
    if (brief)
        return;
    add_bytes(t, h->draft_bytes);
    add_bytes(t, title ? 0 : h->size_bytes - h->view_bytes - h->draft_bytes);
    add_bytes(t, h->gpu_bytes);
    table_add_format(t, h->n_waiters ? "%" PRIu64 : "-", h->n_waiters);
}

td_code clients_print(const listing *s, size_t most_clients, bool brief, FILE *to, td_status *st) {
    __attribute__((cleanup(table_deinit))) table t =
        table_with_headings(brief ? ">PID PROGRAM LABEL >HELD >UNNAMED >VIEWS"
                                  : ">PID USER PROGRAM LABEL >HELD >UNNAMED >VIEWS >DRAFTS >HANDLES >GPU >WAITS");
    const bool is_local = shares_numbers(s);
    for (size_t i = 0; i < s->n_clients && i < most_clients; i++)
        add_holder(&t, &s->holders[i], NULL, is_local, brief);
    for (size_t i = 0; i < N_OTHERS; i++)
        if (find_other(s, others[i].kind)->size_bytes)
            add_holder(&t, find_other(s, others[i].kind), others[i].title, is_local, brief);
    return table_print(&t, to, st);
}

static td_code clients(const invocation *in, td_status *st) {
    __attribute__((cleanup(listing_deinit))) listing s = {0};
    TD_TRY(listing_fetch_holders(&s, in->client, st));
    if (!in->json)
        return clients_print(&s, SIZE_MAX, false, stdout, st);
    clients_json(&s);
    return TD_OK;
}

const command command_clients = {
    .name = "clients",
    .summary = "Show who holds the memory, by process and label",
    .details = "HELD is what a client keeps alive, through VIEWS that it can read, DRAFTS that\n"
               "it is filling, and otherwise HANDLES. Memory that several share counts for each.\n"
               "UNNAMED is the part that no name holds, such as a deleted tensor that is still\n"
               "viewed. The row (closed or forked) is views that outlive their connection.\n",
    .run = clients,
};
