/* top: memory, its holders, and the busiest ops, again and again. */
#include "client/cli/listing.h"
#include "client/cli/print/describe.h"
#include "client/cli/print/terminal.h"
#include "client/formats/cleanup.h"

#include <inttypes.h>
#include <time.h>

enum { DEFAULT_INTERVAL_MS = 1000, BAR_COLUMNS = 30, WIDE_COLUMNS = 120, PLAIN_ROWS = 40, NAME_COLUMNS = 36 };

typedef struct {
    const invocation *in;
    bool is_live; /* The display has the whole screen. */
    listing now, before;
    int64_t now_ms, before_ms; /* The second is 0 until there is an earlier listing. */
} monitor;

static void monitor_deinit(monitor *m) {
    if (m->is_live)
        screen_leave();
    listing_deinit(&m->now);
    listing_deinit(&m->before);
}

static td_code update(monitor *m, td_status *st) {
    listing_deinit(&m->before);
    m->before = m->now;
    m->before_ms = m->now_ms;
    m->now = (listing){0};
    m->now_ms = now_ms();
    TD_TRY(listing_fetch_statistics(&m->now, m->in->client, st));
    TD_TRY(listing_fetch_holders(&m->now, m->in->client, st));
    return m->in->json ? TD_OK : listing_fetch_names(&m->now, m->in->client, NULL, NULL, BY_SIZE, st);
}

static uint64_t counter(const listing *s, const char *name) { return counters_value(s->counters, s->n_counters, name); }

/* A count that has fallen began again in a new daemon. */
static uint64_t growth(uint64_t now, uint64_t before) { return now >= before ? now - before : now; }

static double per_second(const monitor *m, uint64_t n) {
    return (double)n * 1000 / (double)(m->now_ms > m->before_ms ? m->now_ms - m->before_ms : 1);
}

/* Returns the number of lines. */
static size_t print_summary(const monitor *m, FILE *to) {
    const listing *s = &m->now;
    size_t n_lines = 2;
    fprintf(to, "tensord at %s%s\n", TD_QUOTED(td_client_address(m->in->client)), m->is_live ? "   (q quits)" : "");
    static const char *const nouns[][2] = {
        {"connections", "connection"}, {"names", "name"}, {"handles", "handle"}, {"waiters", "waiter"}};
    for (size_t i = 0; i < sizeof nouns / sizeof *nouns; i++)
        fprintf(to, "%s%" PRIu64 " %s", i ? ", " : "", counter(s, nouns[i][0]), nouns[i][counter(s, nouns[i][0]) == 1]);
    if (m->before_ms)
        fprintf(to, ", %.0f requests/s",
                per_second(m, growth(counter(s, "requests"), counter(&m->before, "requests"))));
    fputc('\n', to);
    for (const td_device *d = s->devices; d < s->devices + s->n_devices; d++) {
        const uint64_t used = counters_value(d->counters, d->n_counters, "bytes_in_use");
        const uint64_t limit = counters_value(d->counters, d->n_counters, "bytes_limit");
        if (!d->available || (d != s->devices && !counters_value(d->counters, d->n_counters, "buffers_allocated")))
            continue;
        fprintf(to, "%-9s", TD_QUOTED(d->name));
        print_bar(to, used, limit, BAR_COLUMNS);
        fprintf(to, " %s of %s\n", TD_SIZE_TEXT(used), TD_SIZE_TEXT(limit));
        n_lines++;
    }
    return n_lines;
}

static void start_table(const monitor *m, FILE *to) { fputs(m->is_live ? "\n\f" : "\n", to); }

static td_code print_names(const monitor *m, size_t n, FILE *to, td_status *st) {
    __attribute__((cleanup(table_deinit))) table t = table_with_headings("NAME KIND >SIZE >AGE");
    for (const td_entry *e = m->now.names; e < m->now.names + n; e++) {
        table_add_clipped(&t, e->name, NAME_COLUMNS);
        table_add(&t, describe_kind(e->info->kind));
        table_add(&t, TD_SIZE_TEXT(e->info->size_bytes));
        table_add_duration(&t, e->age_ms);
    }
    start_table(m, to);
    return table_print(&t, to, st);
}

typedef struct {
    const td_op *op;
    uint64_t n_calls, total_ns; /* Since the last update. */
} activity;

static int by_calls(const void *a, const void *b) {
    const activity *x = a, *y = b;
    if (x->n_calls != y->n_calls)
        return x->n_calls < y->n_calls ? 1 : -1;
    return x->op->n_calls != y->op->n_calls ? (x->op->n_calls < y->op->n_calls ? 1 : -1)
                                            : (x->op > y->op) - (x->op < y->op);
}

/* The listings are mostly this display's own doing. */
static bool is_listing(const td_op *op) {
    return strncmp(op->name, "List", strlen("List")) == 0 || strcmp(op->name, "Stats") == 0;
}

static size_t find_activity(activity *out, const monitor *m) {
    size_t n = 0;
    for (const td_op *op = m->now.ops; op < m->now.ops + m->now.n_ops; op++) {
        out[n] = (activity){op, op->n_calls, op->total_ns};
        for (size_t i = 0; i < m->before.n_ops; i++)
            if (strcmp(m->before.ops[i].name, op->name) == 0)
                out[n] = (activity){op, growth(op->n_calls, m->before.ops[i].n_calls),
                                    growth(op->total_ns, m->before.ops[i].total_ns)};
        n += !is_listing(op);
    }
    qsort(out, n, sizeof *out, by_calls);
    return n;
}

static td_code print_ops(const monitor *m, size_t most, FILE *to, td_status *st) {
    FREED activity *ops = cleanup_alloc(m->now.n_ops, sizeof *ops);
    if (!ops)
        return td_fail_memory(st, "the ops");
    const size_t n = find_activity(ops, m);
    __attribute__((cleanup(table_deinit))) table t = table_with_headings("OP >CALLS/S >MEAN >CALLS >FAILED");
    for (const activity *a = ops; a < ops + n && a < ops + most; a++) {
        table_add(&t, a->op->name);
        table_add_format(&t, m->before_ms ? "%.0f" : "-", per_second(m, a->n_calls));
        if (a->n_calls)
            table_add_latency(&t, a->total_ns / a->n_calls);
        else
            table_add(&t, "-");
        table_add_format(&t, "%" PRIu64, a->op->n_calls);
        table_add_format(&t, "%" PRIu64, a->op->n_failures);
    }
    start_table(m, to);
    return table_print(&t, to, st);
}

/* Takes a table's two opening lines and its rows, up to a share of what is left, and returns how many rows. */
static size_t allot_rows(size_t *n_left, size_t n_wanted, size_t divisor) {
    const size_t room = *n_left / divisor > 2 ? *n_left / divisor - 2 : 0, n = n_wanted < room ? n_wanted : room;
    *n_left -= n ? n + 2 : 0;
    return n;
}

static td_code print_frame(const monitor *m, terminal_size size, FILE *to, td_status *st) {
    const size_t n_clients = m->now.n_clients;
    size_t n_fixed = print_summary(m, to);
    for (size_t i = n_clients; i < m->now.n_holders; i++)
        n_fixed += m->now.holders[i].size_bytes > 0;
    size_t n_left = size.n_rows > n_fixed ? size.n_rows - n_fixed : 0;
    size_t n_ops = allot_rows(&n_left, m->now.n_ops, 3);
    size_t most_clients = allot_rows(&n_left, n_clients, m->now.n_names && n_left > 8 ? 2 : 1);
    const size_t n_names = allot_rows(&n_left, m->now.n_names, 1);
    /* Any rows that are left go to the clients, and then to the ops. */
    most_clients += n_left;
    n_ops += n_ops && most_clients > n_clients ? most_clients - n_clients : 0;
    start_table(m, to);
    TD_TRY(clients_print(&m->now, most_clients, size.n_columns < WIDE_COLUMNS, to, st));
    if (n_names)
        TD_TRY(print_names(m, n_names, to, st));
    return n_ops ? print_ops(m, n_ops, to, st) : TD_OK;
}

static td_code show_live(const monitor *m, td_status *st) {
    FREED char *text = NULL;
    size_t length;
    FILE *frame = open_memstream(&text, &length);
    if (!frame)
        return td_fail_memory(st, "the display");
    const td_code code = print_frame(m, terminal_measure(stdout), frame, st);
    if (fclose(frame) != 0)
        return td_fail_memory(st, "the display");
    if (code == TD_OK)
        screen_show(text);
    return code;
}

static td_code show(const monitor *m, td_status *st) {
    if (m->is_live)
        return show_live(m, st);
    if (m->in->json) {
        stats_json(&m->now);
        clients_json(&m->now);
    } else {
        fputs(m->before_ms ? "\n" : "", stdout);
        TD_TRY(print_frame(m, (terminal_size){PLAIN_ROWS, WIDE_COLUMNS}, stdout, st));
    }
    return output_flush(st);
}

/* False if the user has had enough. Any other key, or a new size, ends the pause early. */
static bool pause_between_updates(const monitor *m) {
    const int64_t ms = invocation_number(m->in, FLAG_INTERVAL, DEFAULT_INTERVAL_MS);
    if (!m->is_live && !interrupt_is_pending())
        nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
    return !interrupt_is_pending() && (!m->is_live || !screen_await_quit(ms)) && !interrupt_is_pending();
}

static td_code top(const invocation *in, td_status *st) {
    /* What --count asks for should still be there to read afterwards. */
    __attribute__((cleanup(monitor_deinit)))
    monitor m = {.in = in, .is_live = !in->json && !in->flags[FLAG_COUNT] && terminal_is_capable(stdout)};
    if (m.is_live)
        screen_enter();
    int64_t n_shown = 0;
    do {
        TD_TRY(update(&m, st));
        TD_TRY(show(&m, st));
    } while (++n_shown != in->numbers[FLAG_COUNT] && pause_between_updates(&m));
    return TD_OK;
}

const command command_top = {
    .name = "top",
    .summary = "Watch the memory, its holders and the busiest ops",
    .details = "q quits. With --count or without a terminal, each update follows the last, and\n"
               "with --json each is one line. 'tensorctl help clients' explains the columns.\n",
    .flags = FLAG(INTERVAL) | FLAG(COUNT),
    .run = top,
};
