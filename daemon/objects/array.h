/* A TensorArray: numbered slots of tensors. Ops check what they ask against its state; it changes only through the
 * functions at the end, which registry_commit calls. */
#ifndef DAEMON_OBJECTS_ARRAY_H
#define DAEMON_OBJECTS_ARRAY_H

#include "daemon/base/table.h"
#include "daemon/base/text.h"
#include "daemon/base/waiter.h"
#include "daemon/objects/tensor.h"

enum { ARRAY_MAX_SLOTS = 1 << 24, ARRAY_MAX_WRITERS = 4096 };

typedef struct {
    td_dtype dtype;
    int64_t size;
    bool dynamic_size, aggregate, identical_element_shapes;
    uint32_t clear_after_reads; /* 0 for never. */
    uint32_t writers;           /* If not 0, a slot is the sum of one write from each of this many ranks. */
    int64_t keep_last;          /* 0 for all. */
    bool forgets;               /* Cleared slots at the front are dropped, with their shapes. */
    td_shape element_shape;     /* Partial. */
} array_options;

typedef struct {
    tensor *value;    /* NULL if unwritten. Blank for a gradient's zeros, and once cleared, to keep the shape. */
    tensor **parts;   /* By rank, from the first ranked write that is planned until the last gives the value. */
    tensor *wide_sum; /* The float32 sum that `value` is rounded from, until a read. See array_sums_wide. */
    uint64_t n_writes;
    uint32_t n_reads;       /* Goes no higher than clear_after_reads, or than 1 without it. */
    uint32_t n_provisional; /* Reads that may yet be undone. */
    bool is_open;           /* An unranked sum that has been written, and not read. */
    uint32_t scratch;       /* An op's scratch while it plans. Otherwise 0. */
    journal_key saved;
} array_slot;

typedef struct {
    object object;
    array_options options; /* As it was made. */
    fair_lock lock;        /* Held by a request from its plan to its commit. */

    device *device;         /* That of the first write, or NULL. */
    td_shape element_shape; /* What is known of it by now. */
    bool grows, closed, is_gradient;
    bool awaited;        /* A read has waited on it. */
    int64_t first, size; /* The live slots are those from first up to size. */
    int64_t capacity;    /* Of the ring that holds them: a power of two. */
    int64_t split_size;  /* The slots that a Split wrote, into this array or a gradient's forward array; or -1. */
    size_t n_open, promised_bytes; /* While any slot is open, the array is promised room for one term. */
    size_t n_wide_sums;
    array_slot *slots;
    tensor *last_blank;
    table gradients;
    uint64_t usage; /* The last one that walked it. */
} array;

typedef struct {
    table_entry entry;
    array *array;
    text source;
    journal_key saved;
} array_gradient;

static inline array *array_of(const object *o) { return container_of(o, array, object); }

/* Whether the array adds 16-bit floats one at a time, and so keeps each sum in float32 too. A gradient array rounds
 * after each term, as TensorFlow's does. */
static inline bool array_sums_wide(const array *a) {
    const array_options *o = &a->options;
    return o->aggregate && !o->writers && !a->is_gradient && (o->dtype == TD_FLOAT16 || o->dtype == TD_BFLOAT16);
}

/* Terms are converted to float32 in pieces of this size, which stay in the cache. */
enum { ARRAY_WIDENING_BYTES = 2 << 20 };

/* The room that adding a term to this slot takes, beyond the term itself. The journal's sum is never overwritten. */
static inline size_t array_widening_bytes(const array *a, const array_slot *slot, size_t term_bytes) {
    const size_t wide_bytes = array_sums_wide(a) ? 2 * term_bytes : 0;
    const bool is_in_place = slot->wide_sum && !slot->wide_sum->object.saved;
    return (is_in_place ? 0 : wide_bytes) + (wide_bytes < ARRAY_WIDENING_BYTES ? wide_bytes : ARRAY_WIDENING_BYTES);
}

/* The most room that a slot with one term needs to take all its others. */
static inline size_t array_finishing_bytes(const array *a, size_t term_bytes) {
    const size_t earlier_sum_bytes = array_sums_wide(a) && a->object.saved ? 2 * term_bytes : 0;
    return term_bytes + array_widening_bytes(a, &(array_slot){0}, term_bytes) + earlier_sum_bytes;
}

td_code array_new(array **out, const array_options *options, td_status *st);
/* Its slots are blank, in the shapes of the forward array's with `prefix` in front. */
td_code array_new_gradient(array **out, const array *forward, const td_shape *prefix, td_status *st);
array_gradient *array_find_gradient(const array *forward, text source);

/* Makes array_slot_at good for this index, which is not below `first`, without changing the size. */
td_code array_reserve(array *a, int64_t index, td_status *st);
static inline array_slot *array_slot_at(const array *a, int64_t index) { return &a->slots[index & (a->capacity - 1)]; }
/* One of a slot's ranked writes so far, or NULL. */
tensor *array_any_part(const array *a, const array_slot *slot);

/* Slots, all reserved, and what a request does to them. */
typedef struct {
    const int64_t *indices;
    size_t n;
    tensor *const *values;         /* Of a write: what each slot now holds, or a rank's part until the last. */
    tensor *const *wide_sums;      /* Of a write, if array_sums_wide: each slot's new one, or NULL for a first term. */
    const td_shape *element_shape; /* What the array has learnt, or NULL. */
    uint32_t rank;
    bool is_split;
} array_change;

void array_write(array *a, const array_change *what);
void array_read(array *a, const array_change *what, bool provisional);
/* Makes a provisional read final, or undoes it. */
void array_settle(array *a, const array_change *read, bool keep);
void array_close(array *a);
td_code array_add_gradient(array *forward, text source, array *gradient, td_status *st);

/* For recovery: takes a reference to each tensor of the saved slot, and its list of parts. */
void array_restore_slot(array *a, int64_t index, const array_slot *saved);

#endif
