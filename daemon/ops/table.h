/* The op table, whose rows are in table.def, and how often each op has been called. For the loop thread. */
#ifndef DAEMON_OPS_TABLE_H
#define DAEMON_OPS_TABLE_H

#include "daemon/ops/flags.h"
#include "daemon/plan/context.h"

enum {
#define OP(name, ...) OP_ROW_##name,
#include "daemon/ops/table.def"
#undef OP
    OP_N_ROWS
};

extern const op op_table[OP_N_ROWS];

td_code op_find(const op **out, text name, td_status *st);

#define PURE(function) tensor_op_fn op_##function;
#define VERB(function)
#define OP(name, function, ...) function
#include "daemon/ops/table.def" // NOLINT(readability-duplicate-include)
#undef OP
#undef VERB
#undef PURE

/* Bucket i is for calls of up to 2^i microseconds, and the last for all that took longer: over 16 seconds. */
enum { OP_STATS_BUCKETS = 26 };

typedef struct {
    uint64_t n_calls, n_failures, total_ns, max_ns;
    uint64_t buckets[OP_STATS_BUCKETS];
} op_stats;

extern op_stats op_table_stats[OP_N_ROWS];
void op_stats_add(const op *o, uint64_t took_ns, bool failed);

#endif
