/* A call's arguments, checked against its row of the table. An op asks for them by the names in that row. */
#ifndef DAEMON_PLAN_CONTEXT_H
#define DAEMON_PLAN_CONTEXT_H

#include "daemon/objects/array.h"
#include "daemon/ops/table.h"
#include "daemon/registry/handle.h"

/* An argument that is a handle or a literal. */
typedef struct {
    const op_parameter *parameter;
    handle *handle; /* Of a literal: its draft's, if it has one. */
    bool moved;
    const Tensord__Literal *literal;
    object *object; /* Borrowed from the handle or the plan, once the input is staged. */
} input;

typedef struct {
    const Tensord__Argument *wire; /* The first of this name, or NULL. */
    input *inputs;
    size_t n_inputs;
    const int64_t *indices; /* Read from its tensor once, however often the op plans. */
} argument;

/* On arrival: matches the arguments to the parameters, and takes references to the handles. */
td_code arguments_bind(call *c, td_status *st);
/* Once every handle has its object: checks their kinds, and plans a host tensor for each literal. */
td_code arguments_stage(call *c, td_status *st);

/* NULL if the op has no such parameter. */
const argument *call_argument(const call *c, const char *name);
bool call_has(const call *c, const char *name);
/* An int, a bool or a dtype. */
int64_t call_int(const call *c, const char *name, int64_t otherwise);
td_code call_int_within(int64_t *out, const call *c, const char *name, int64_t least, int64_t most, int64_t otherwise,
                        td_status *st);
/* Empty if absent. */
text call_text(const call *c, const char *name);

typedef struct {
    const text *values;
    size_t n;
} texts;

td_code call_texts(texts *out, call *c, const char *name, td_status *st);
/* A partial shape, of unknown rank if absent. */
td_shape call_shape(const call *c, const char *name);

/* The array or queue that the op works on, or NULL. */
const input *call_target(const call *c);
static inline input *call_input(const call *c, const char *name) { return call_argument(c, name)->inputs; }
static inline tensor *input_tensor(const input *in) { return tensor_of(in->object); }
static inline tensor *call_tensor(const call *c, const char *name) { return input_tensor(call_input(c, name)); }
/* Whether the op may overwrite the input's tensor and return it. An op that does so says call_forward. */
bool input_can_forward(const input *in);
/* Checks that a list has at least `least` tensors, all of one dtype and, if asked, of one shape. */
td_code call_tensors(const argument **out, const call *c, const char *name, size_t least, bool one_shape,
                     td_status *st);

/* What TensorFlow accepts as indices varies from op to op. Dtypes bind only tensors that are passed by handle. */
enum {
    INDICES_SCALAR = 1 << 0,
    INDICES_VECTOR = 1 << 1,
    INDICES_ANY_RANK = 1 << 2,
    INDICES_SINGLE = 1 << 3, /* Exactly one element. */
    INDICES_INT8 = 1 << 4,
    INDICES_INT16 = 1 << 5,
    INDICES_INT32 = 1 << 6,
    INDICES_INT64 = 1 << 7,
    INDICES_32_OR_64 = INDICES_INT32 | INDICES_INT64,
};

typedef struct {
    const int64_t *values; /* The daemon's own copy. */
    size_t n;
    td_dtype dtype; /* TD_DTYPE_NONE unless passed by handle. */
} indices;

td_code call_indices(indices *out, call *c, const char *name, unsigned accepted, td_status *st);
/* One index, where a scalar is always accepted. */
td_code call_index(int64_t *out, call *c, const char *name, unsigned accepted, td_status *st);
/* Turns an axis in [-rank, rank) into one in [0, rank). */
td_code axis_resolve(int *out, int64_t axis, int rank, td_status *st);

#endif
