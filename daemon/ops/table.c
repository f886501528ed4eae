#include "daemon/ops/table.h"

#include <strings.h>

/* Every list starts with an unused entry, because C has no empty arrays. */
// clang-format off
#define NAME(name) {#name, sizeof #name - 1}
#define ARG(name, type) {NAME(name), TENSORD__TYPE__TYPE_##type, false, NULL}
#define OPT(name, type) {NAME(name), TENSORD__TYPE__TYPE_##type, true, NULL}
#define MANY(name, count) {NAME(name), TENSORD__TYPE__TYPE_TENSORS, false, #count}
#define NONE
#define LIST(...) ((const op_parameter[]){{.optional = false}, __VA_ARGS__})
#define LENGTH(...) (sizeof LIST(__VA_ARGS__) / sizeof(op_parameter) - 1)
// clang-format on

#define OP(name, function, flags, summary, parameters, outputs)                                                        \
    _Static_assert(LENGTH parameters <= OP_MAX_PARAMETERS && LENGTH outputs <= OP_MAX_OUTPUTS, #name " is too long");
#include "daemon/ops/table.def"
#undef OP

const op op_table[] = {
#define OP(name, function, flags, summary, parameters, outputs)                                                        \
    {NAME(name),       op_##function,     flags,         summary, &LIST parameters[1],                                 \
     &LIST outputs[1], LENGTH parameters, LENGTH outputs},
#include "daemon/ops/table.def" // NOLINT(readability-duplicate-include)
#undef OP
};
const size_t op_table_size = sizeof op_table / sizeof *op_table;

/* Names are short, and most differ at once, so a call to memcmp would cost more. */
static inline bool is_named(text name, text wanted) {
    if (name.length != wanted.length)
        return false;
    for (size_t i = 0; i < name.length; i++)
        if (name.bytes[i] != wanted.bytes[i])
            return false;
    return true;
}

td_code op_find(const op **out, text name, td_status *st) {
    static const op *recent[256];
    const op **guess =
        &recent[name.length ? (uint8_t)(name.bytes[0] + 5 * name.bytes[name.length / 2] + 16 * (int)name.length) : 0];
    if (*guess && text_equal((*guess)->name, name)) {
        *out = *guess;
        return TD_OK;
    }
    for (const op *o = op_table; o < op_table + op_table_size; o++) {
        if (text_equal(o->name, name)) {
            *out = *guess = o;
            return TD_OK;
        }
    }
    /* People leave out the capitals, and the V2 or V3. */
    for (const op *o = op_table; o < op_table + op_table_size; o++)
        if (name.length <= o->name.length && name.length + 2 >= o->name.length &&
            strncasecmp(o->name.bytes, name.bytes, name.length) == 0)
            return td_fail(st, TD_NOT_FOUND, "expected the name of an op, got '%s'; did you mean %s?", ESCAPED(name),
                           o->name.bytes);
    return td_fail(st, TD_NOT_FOUND, "expected the name of an op, got '%s'; tensorctl ops lists them", ESCAPED(name));
}

size_t op_find_parameter(const op *o, text name) {
    size_t i = 0;
    while (i < o->n_parameters && !is_named(o->parameters[i].name, name))
        i++;
    return i;
}
