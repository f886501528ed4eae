/* stats: the daemon's counters, its devices, and the calls of each op. */
#include "client/cli/listing.h"
#include "client/cli/print/json.h"
#include "client/cli/print/table.h"
#include "client/cli/result.h"

#include <inttypes.h>

static void counters_json(const td_counter *counters, size_t n) {
    for (size_t i = 0; i < n; i++)
        json_number(counters[i].name, counters[i].value);
}

void stats_json(const listing *s) {
    counters_json(s->counters, s->n_counters);
    json_open("devices", '[');
    for (const td_device *device = s->devices; device < s->devices + s->n_devices; device++) {
        json_open(NULL, '{');
        json_text("name", device->name);
        json_bool("available", device->available);
        json_text("description", device->description);
        json_open("counters", '{');
        counters_json(device->counters, device->n_counters);
        json_close('}');
        json_close('}');
    }
    json_close(']');
    json_open("ops", '[');
    for (const td_op *op = s->ops; op < s->ops + s->n_ops; op++) {
        json_open(NULL, '{');
        json_text("name", op->name);
        json_number("calls", op->n_calls);
        json_number("failures", op->n_failures);
        json_number("total_ns", op->total_ns);
        json_number("p50_ns", latency_quantile_ns(op, 0.5));
        json_number("p99_ns", latency_quantile_ns(op, 0.99));
        json_number("max_ns", op->max_ns);
        json_close('}');
    }
    json_close(']');
}

static void print_counters(int indent, const td_counter *counters, size_t n) {
    for (const td_counter *c = counters; c < counters + n; c++) {
        printf("%*s%-*s %14" PRIu64, indent, "", 26 - indent, TD_QUOTED(c->name), c->value);
        if (strstr(c->name, "bytes") && c->value >= 1024)
            printf("  (%s)", TD_SIZE_TEXT(c->value));
        putchar('\n');
    }
}

static td_code print_text(const listing *s, td_status *st) {
    print_counters(0, s->counters, s->n_counters);
    for (const td_device *d = s->devices; d < s->devices + s->n_devices; d++) {
        printf("\n%s: %s", TD_QUOTED(d->name), d->available ? "" : "unavailable: ");
        print_escaped(stdout, d->description, strlen(d->description));
        putchar('\n');
        print_counters(2, d->counters, d->n_counters);
    }
    __attribute__((cleanup(table_deinit))) table t = table_with_headings("OP >CALLS >FAILED >MEAN >P50 >P99 >MAX");
    for (const td_op *op = s->ops; op < s->ops + s->n_ops; op++) {
        table_add(&t, op->name);
        table_add_format(&t, "%" PRIu64, op->n_calls);
        table_add_format(&t, "%" PRIu64, op->n_failures);
        table_add_latency(&t, op->total_ns / op->n_calls);
        table_add_latency(&t, latency_quantile_ns(op, 0.5));
        table_add_latency(&t, latency_quantile_ns(op, 0.99));
        table_add_latency(&t, op->max_ns);
    }
    putchar('\n');
    return table_print(&t, stdout, st);
}

static td_code print_one(listing *s, const invocation *in, td_status *st) {
    if (in->flags[FLAG_PROMETHEUS])
        return td_fail(st, CLI_USAGE, "expected a counter or --prometheus, got both");
    TD_TRY(listing_fetch_counters(s, in->client, st));
    suggestion nearest = {.typed = in->words[0]};
    for (const td_counter *c = s->counters; c < s->counters + s->n_counters; c++) {
        if (strcmp(c->name, nearest.typed) == 0) {
            result_print_number(in, c->name, c->value);
            return TD_OK;
        }
        suggestion_consider(&nearest, c->name);
    }
    td_status_set(st, TD_NOT_FOUND, "no counter is named '%s'", TD_QUOTED(in->words[0]));
    return suggestion_offer(&nearest, "'tensorctl stats' lists them", st);
}

static td_code stats(const invocation *in, td_status *st) {
    __attribute__((cleanup(listing_deinit))) listing s = {0};
    if (in->n_words)
        return print_one(&s, in, st);
    TD_TRY(listing_fetch_statistics(&s, in->client, st));
    if (in->flags[FLAG_PROMETHEUS]) {
        TD_TRY(listing_fetch_holders(&s, in->client, st));
        prometheus_print(&s);
    } else if (in->json) {
        stats_json(&s);
    } else {
        return print_text(&s, st);
    }
    return TD_OK;
}

const command command_stats = {
    .name = "stats",
    .usage = "[COUNTER]",
    .summary = "Show counters, devices, and the calls and latency of each op",
    .details = "A latency runs from a request's start in the daemon to its reply, and includes\n"
               "waits. P50 and P99 are rounded up, by at most a factor of two.\n\n"
               "  tensorctl stats bytes_in_use\n",
    .flags = FLAG(PROMETHEUS),
    .kinds = {WORD_COUNTER},
    .last_is_optional = true,
    .run = stats,
};
