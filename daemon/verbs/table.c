#include "daemon/verbs/verbs.h"

verb_fn *const verb_table[OP_N_ROWS] = {
#define PURE(function) NULL
#define VERB(function) verb_##function
#define OP(name, function, ...) function,
#include "daemon/ops/table.def"
};
