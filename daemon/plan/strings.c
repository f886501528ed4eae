#include "daemon/base/chore.h"
#include "daemon/plan/plan.h"

#include <string.h>

enum {
    LENGTH_BYTES = sizeof(uint32_t),
    CELL_COST = 8, /* Following a cell to its string takes about as long as copying the cell this many times. */
};

struct strings_packing {
    tensor *tensor;
    const void *source; /* Cells, or a literal's bytes. */
    size_t wire_bytes;
};

static size_t count_of(const tensor *t) { return t->size_bytes / sizeof(string_cell); }
static char *strings_of(const tensor *t) { return (char *)tensor_elements(t) + t->size_bytes; }

/* Replaces the tensor's buffer with one that has room for the strings too. */
static td_code plan_filling(plan *p, strings_packing *packing, td_code (*fill)(void *, td_status *), td_status *st) {
    tensor *t = packing->tensor;
    size_t size_bytes;
    if (__builtin_add_overflow(t->size_bytes, packing->wire_bytes, &size_bytes) || size_bytes > INT64_MAX)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "the size of these strings overflows 64 bits");
    t->buffer = buffer_unref(t->buffer);
    TD_TRY(plan_buffer(&t->buffer, p, p->host, size_bytes, st));
    return plan_callback(p, (host_callback){fill, packing, size_bytes + t->size_bytes * CELL_COST}, st);
}

static td_code fail_length(size_t count, size_t wire_bytes, const char *problem, td_status *st) {
    return td_fail(st, TD_INVALID_ARGUMENT, "expected %zu strings, each after its 4-byte length, but the %zu bytes %s",
                   count, wire_bytes, problem);
}

static td_code unpack_literal(void *context, td_status *st) {
    const strings_packing *packing = context;
    const size_t count = count_of(packing->tensor);
    string_cell *cells = tensor_elements(packing->tensor);
    const char *next = memcpy(strings_of(packing->tensor), packing->source, packing->wire_bytes);
    size_t left_bytes = packing->wire_bytes;
    for (size_t i = 0; i < count; i++) {
        if (left_bytes < LENGTH_BYTES || string_wire_bytes(next) > left_bytes)
            return fail_length(count, packing->wire_bytes, "end too soon", st);
        cells[i] = next;
        left_bytes -= string_wire_bytes(next);
        next += string_wire_bytes(next);
    }
    return left_bytes ? fail_length(count, packing->wire_bytes, "go on after them", st) : TD_OK;
}

td_code strings_plan_literal(tensor **out, plan *p, const td_shape *shape, const void *bytes, size_t size_bytes,
                             td_status *st) {
    TD_TRY(tensor_new(out, TD_STRING, shape, p->host, st));
    TD_TRY(plan_keep(p, &(*out)->object, st));
    const size_t count = count_of(*out);
    if (count > size_bytes / LENGTH_BYTES)
        return fail_length(count, size_bytes, "end too soon", st);
    if (count == 0)
        return size_bytes ? fail_length(count, size_bytes, "go on after them", st) : TD_OK;
    strings_packing *packing = TRY_ALLOC(p, 1, strings_packing, st);
    *packing = (strings_packing){*out, bytes, size_bytes};
    return plan_filling(p, packing, unpack_literal, st);
}

static string_cell or_empty(string_cell cell) {
    static const char empty[LENGTH_BYTES];
    return cell ? cell : empty;
}

static td_code measure(void *context, td_status *st) {
    (void)st;
    strings_packing *packing = context;
    const string_cell *cells = packing->source;
    for (size_t i = 0; i < count_of(packing->tensor) && packing->wire_bytes <= INT64_MAX; i++)
        packing->wire_bytes += string_wire_bytes(or_empty(cells[i]));
    return TD_OK;
}

static td_code pack(void *context, td_status *st) {
    (void)st;
    const strings_packing *packing = context;
    const string_cell *from = packing->source;
    string_cell *cells = tensor_elements(packing->tensor);
    char *next = strings_of(packing->tensor);
    for (size_t i = 0; i < count_of(packing->tensor); i++) {
        cells[i] = next;
        next = mempcpy(next, or_empty(from[i]), string_wire_bytes(or_empty(from[i])));
    }
    return TD_OK;
}

td_code strings_plan_measuring(strings_packing **out, plan *p, td_status *st) {
    tensor **loose = p->loose_strings.items;
    strings_packing *packings = TRY_ALLOC(p, p->loose_strings.n, strings_packing, st);
    for (size_t i = 0; i < p->loose_strings.n; i++) {
        tensor *cells; /* This view keeps the cells when the tensor gets its new buffer. */
        TD_TRY(plan_view(&cells, p, loose[i], 0, &loose[i]->shape, st));
        packings[i] = (strings_packing){loose[i], tensor_elements(cells), 0};
        TD_TRY(plan_callback(p, (host_callback){measure, &packings[i], cells->size_bytes * CELL_COST}, st));
        chore_pause_at(i);
    }
    *out = packings;
    return TD_OK;
}

td_code strings_plan_packing(strings_packing *measured, plan *p, td_status *st) {
    for (size_t i = 0; i < p->loose_strings.n; i++) {
        TD_TRY(plan_filling(p, &measured[i], pack, st));
        chore_pause_at(i);
    }
    return TD_OK;
}
