/* The op table. Its rows are in table.def, and an op's function is in the file of its family. */
#ifndef DAEMON_OPS_TABLE_H
#define DAEMON_OPS_TABLE_H

#include "daemon/base/text.h"
#include "daemon/ops/flags.h"
#include "proto/status.h"
#include "proto/tensord.pb-c.h"

typedef struct call call;

/* Checks the arguments, plans the work, and sets the outputs and the record. It changes nothing that anyone can see,
 * and is called again from the top after it has waited. */
typedef td_code op_fn(call *c, td_status *st);

enum { OP_MAX_PARAMETERS = 11, OP_MAX_OUTPUTS = 2 };

typedef struct {
    text name;
    Tensord__Type type;
    bool optional;
    const char *count; /* For a list of outputs: the parameter that says how many. */
} op_parameter;

typedef struct {
    text name;
    op_fn *plan;
    unsigned flags;
    const char *summary;
    const op_parameter *parameters, *outputs;
    size_t n_parameters, n_outputs;
} op;

extern const op op_table[];
extern const size_t op_table_size;

td_code op_find(const op **out, text name, td_status *st);
/* n_parameters if the op has none of this name. */
size_t op_find_parameter(const op *o, text name);

#define OP(name, function, ...) op_fn op_##function;
#include "daemon/ops/table.def"
#undef OP

#endif
