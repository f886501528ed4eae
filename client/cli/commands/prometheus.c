/* Statistics in Prometheus's text format, version 0.0.4. */
#include "client/cli/listing.h"

#include <ctype.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdlib.h>

enum { METRIC_BYTES = 128 };

/* A counter that a later daemon adds is untyped. */
static const struct {
    const char *name, *type, *help;
} known[] = {
    {"bytes_in_use", "gauge", "Memory that buffers are charged."},
    {"bytes_limit", "gauge", "The memory budget."},
    {"bytes_resident", "gauge", "Pages that the daemon holds, warm ones included."},
    {"bytes_leased", "gauge", "Memory that only the views of closed clients and forked children keep."},
    {"bytes_uploaded", "counter", "Data copied to the device."},
    {"bytes_downloaded", "counter", "Data copied from the device."},
    {"segments", "gauge", "Shared memory files."},
    {"connections", "gauge", "Open connections."},
    {"handles", "gauge", "Handles of all connections."},
    {"names", "gauge", "Published names."},
    {"names_recovered", "gauge", "Names that this daemon took over from the one before."},
    {"bookkeeping_bytes", "gauge", "What counts against --max-bookkeeping."},
    {"journal_bytes", "gauge", "The size of the journal."},
    {"in_transit", "gauge", "Tickets that keep an object and have not been imported."},
    {"waiters", "gauge", "Requests that are waiting."},
    {"requests", "counter", "Requests received."},
    {"buffers_allocated", "counter", "New buffers."},
    {"buffers_forwarded", "counter", "Results that took over an input's buffer."},
    {"jobs_run", "counter", "Kernel jobs."},
    {"jobs_threaded", "counter", "Kernel jobs that went to the host's workers."},
};

static void print_help_and_type(const char *metric, const char *type, const char *help) {
    printf("# HELP %s %s\n# TYPE %s %s\n", metric, help, metric, type);
}

/* Prints a counter's HELP and TYPE. Units go last in Prometheus, so bytes_limit becomes limit_bytes. */
static void start_counter(char metric[METRIC_BYTES], const char *scope, const char *name) {
    const char *type = "untyped", *help = "One of the daemon's counters.";
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        if (strcmp(name, known[i].name) == 0) {
            type = known[i].type;
            help = known[i].help;
        }
    }
    const bool is_size = strncmp(name, "bytes_", strlen("bytes_")) == 0;
    snprintf(metric, METRIC_BYTES, "tensord_%s%.64s%s%s", scope, name + (is_size ? strlen("bytes_") : 0),
             is_size ? "_bytes" : "", strcmp(type, "counter") == 0 ? "_total" : "");
    for (char *at = metric; *at; at++)
        *at = (char)(isascii(*at) && isalnum(*at) ? *at : '_');
    print_help_and_type(metric, type, help);
}

/* Prints `metric{label="text"`, with the text as a terminal would be shown it. */
static void start_sample(const char *metric, const char *label, const char *text) {
    char escaped[1024];
    printf("%s{%s=\"", metric, label);
    for (const char *at = td_text_escape(escaped, sizeof escaped, text, strlen(text)); *at; at++)
        printf("%s%c", *at == '\\' || *at == '"' ? "\\" : "", *at);
    putchar('"');
}

static void print_sample(const char *metric, const char *label, const char *text, uint64_t value) {
    start_sample(metric, label, text);
    printf("} %" PRIu64 "\n", value);
}

static void print_devices(const listing *s) {
    const td_device *end = s->devices + s->n_devices;
    print_help_and_type("tensord_device_available", "gauge", "Whether the device can be used.");
    for (const td_device *d = s->devices; d < end; d++)
        print_sample("tensord_device_available", "device", d->name, d->available);
    /* Every device that is there has the counters of the first, which is the host. */
    for (size_t i = 0; s->n_devices && i < s->devices->n_counters; i++) {
        const char *name = s->devices->counters[i].name;
        char metric[METRIC_BYTES];
        start_counter(metric, "device_", name);
        for (const td_device *d = s->devices; d < end; d++)
            if (d->n_counters)
                print_sample(metric, "device", d->name, counters_value(d->counters, d->n_counters, name));
    }
}

static void print_histogram(const td_op *op) {
    uint64_t n_within = 0;
    for (size_t i = 0; i + 1 < op->n_latencies; i++) {
        n_within += op->latencies[i];
        start_sample("tensord_op_duration_seconds_bucket", "op", op->name);
        printf(",le=\"%.9g\"} %" PRIu64 "\n", (double)latency_bound_ns(i) / 1e9, n_within);
    }
    start_sample("tensord_op_duration_seconds_bucket", "op", op->name);
    printf(",le=\"+Inf\"} %" PRIu64 "\n", op->n_calls);
    start_sample("tensord_op_duration_seconds_sum", "op", op->name);
    printf("} %.9f\n", (double)op->total_ns / 1e9);
    print_sample("tensord_op_duration_seconds_count", "op", op->name, op->n_calls);
}

static void print_ops(const listing *s) {
    print_help_and_type("tensord_op_failures_total", "counter", "Requests that ended in an error.");
    for (size_t i = 0; i < s->n_ops; i++)
        print_sample("tensord_op_failures_total", "op", s->ops[i].name, s->ops[i].n_failures);
    print_help_and_type("tensord_op_duration_seconds", "histogram",
                        "From a request's start to its reply, waits included.");
    for (size_t i = 0; i < s->n_ops; i++)
        print_histogram(&s->ops[i]);
}

static int by_label(const void *a, const void *b) {
    return strcmp(((const td_holder *)a)->label, ((const td_holder *)b)->label);
}

/* By label rather than by process, which would make a new series for every run of a program. */
static void print_sums(const char *metric, const char *help, const listing *s, bool only_unnamed) {
    print_help_and_type(metric, "gauge", help);
    uint64_t sum = 0;
    for (const td_holder *h = s->holders, *end = h + s->n_clients; h < end; h++) {
        sum += only_unnamed ? h->unnamed_bytes : h->size_bytes;
        if (h + 1 == end || by_label(h, h + 1) != 0) {
            print_sample(metric, "label", h->label, sum);
            sum = 0;
        }
    }
}

void prometheus_print(listing *s) {
    for (size_t i = 0; i < s->n_counters; i++) {
        char metric[METRIC_BYTES];
        start_counter(metric, "", s->counters[i].name);
        printf("%s %" PRIu64 "\n", metric, s->counters[i].value);
    }
    print_devices(s);
    print_ops(s);
    qsort(s->holders, s->n_clients, sizeof *s->holders, by_label);
    print_sums("tensord_client_held_bytes", "Memory that each client keeps alive, summed by label.", s, false);
    print_sums("tensord_client_unnamed_bytes", "The part of that memory which no name holds.", s, true);
}
