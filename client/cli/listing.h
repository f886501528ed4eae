/* Copies of the daemon's listings, for commands that sort them or go over them more than once. */
#ifndef CLI_LISTING_H
#define CLI_LISTING_H

#include "client/cli/cli.h"
#include "proto/frame.h"

#include <stdio.h>

/* All zeros is empty. Each listing is taken at most once. */
typedef struct {
    bool in_transit; /* The caller sets this to get the references in transit in place of the names. */
    const td_entry *names;
    const td_counter *counters;
    const td_device *devices;
    const td_op *ops;   /* The ops that have been called, without their parameters. */
    td_holder *holders; /* Clients first, and of those the largest first. */
    size_t n_names, n_counters, n_devices, n_ops, n_holders, n_clients;

    td_stream gathered;
    const char *pattern;
    td_arena arena;
    bool out_of_memory;
} listing;

/* In the order of the choices of --sort. */
typedef enum { BY_NAME, BY_SIZE, BY_AGE } name_order;

/* The pattern may be NULL. */
td_code listing_fetch_names(listing *s, td_client *client, const char *prefix, const char *pattern, name_order order,
                            td_status *st);
td_code listing_fetch_counters(listing *s, td_client *client, td_status *st);
/* The counters, the devices and the ops. */
td_code listing_fetch_statistics(listing *s, td_client *client, td_status *st);
td_code listing_fetch_holders(listing *s, td_client *client, td_status *st);
void listing_deinit(listing *s);

/* 0 if there is no such counter. */
uint64_t counters_value(const td_counter *counters, size_t n, const char *name);

/* The top of one of an op's buckets of latency, other than the last. */
static inline uint64_t latency_bound_ns(size_t bucket) { return UINT64_C(1000) << (bucket < 50 ? bucket : 50); }
/* A time that at least this share of the op's calls stayed within. It is at most twice the least such time. */
uint64_t latency_quantile_ns(const td_op *op, double share);

/* ---- Printing, which stats, clients and top share ---- */

/* These add members to the JSON document. */
void stats_json(const listing *s);
void clients_json(const listing *s);

/* Lists the largest clients, and then the other holders. `brief` leaves columns out, for a narrow screen. */
td_code clients_print(const listing *s, size_t most_clients, bool brief, FILE *to, td_status *st);

/* The listing has the statistics and the holders. This reorders its clients. */
void prometheus_print(listing *s);

#endif
