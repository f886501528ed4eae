/* A TensorArray: numbered slots of tensors. Verbs check what they ask against its state, and reserve the slots that a
 * change lists as its indices. The details of a CHANGE_WRITE are an array_writes, and those of a CHANGE_READ are the
 * element shape. CHANGE_ATTACH makes its value the gradient for the source in its name.
 *
 * A change that takes turns is made under the lock, and its maker holds the tensors that the slots of a saved array
 * had. Others see the array's length, and a later daemon all of it, as before or as after. */
#ifndef DAEMON_OBJECTS_ARRAY_H
#define DAEMON_OBJECTS_ARRAY_H

#include "daemon/base/table.h"
#include "daemon/base/text.h"
#include "daemon/base/waiter.h"
#include "daemon/objects/tensor.h"

enum { ARRAY_MAX_SLOTS = 1 << 24, ARRAY_MAX_WRITERS = 4096 };
#define ARRAY_IS_CLOSED "the TensorArray has been closed"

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
    bool is_open;           /* The slot is an unranked sum that has been written, and not read. */
    uint32_t scratch;       /* For the use of whoever holds the lock, and otherwise 0. */
    journal_key saved;
} array_slot;

typedef struct {
    object object;
    array_options options; /* As the array was made. */
    fair_lock lock;        /* Held from plan to commit, so that no reader sees a half-finished add. */

    device *device;         /* The device of the first write, or NULL. */
    td_shape element_shape; /* What is known of that shape by now. */
    bool grows, closed, is_gradient, has_been_read;
    bool awaited;        /* Some read has waited for a slot. */
    int64_t first, size; /* The live slots are those from first up to size. */
    int64_t capacity;    /* The size of the ring that holds the slots: a power of two. */
    int64_t split_size;  /* The slots that a Split wrote, into this array or a gradient's forward array; or -1. */
    size_t n_open, promised_bytes; /* While any slot is open, the array is promised room for one term. */
    size_t n_wide_sums;
    struct {
        bool is_changing; /* A change is under way, so the array is described with these bounds. */
        int64_t first, size;
    } before;
    uint64_t n_batches; /* The changes that have been saved in turns. */
    array_slot *slots;
    tensor *last_blank;
    table gradients;
} array;

typedef struct {
    table_entry entry;
    array *array;
    text source;
    journal_key saved;
} array_gradient;

static inline array *array_of(const object *o) { return object_as(o, KIND(ARRAY)); }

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
/* The gradient's slots are blank, in the shapes of the forward array's with `prefix` in front. */
td_code array_new_gradient(array **out, const array *forward, const td_shape *prefix, td_status *st);
array_gradient *array_find_gradient(const array *forward, text source);

/* Makes array_slot_at good for this index, which is not below `first`, without changing the size. This may pause. */
td_code array_reserve(array *a, int64_t index, td_status *st);
static inline array_slot *array_slot_at(const array *a, int64_t index) { return &a->slots[index & (a->capacity - 1)]; }
/* One of a slot's ranked writes so far, or NULL. */
tensor *array_any_part(const array *a, const array_slot *slot);

/* The slot, or NULL unless it is live. */
static inline const array_slot *array_find_slot(const array *a, int64_t index) {
    return index >= a->first && index < a->size ? array_slot_at(a, index) : NULL;
}
/* Where to wait for a slot to be written or to become unwritable. */
list *array_slot_waiters(array *a, int64_t index);

typedef struct {
    tensor **values;        /* For each index: what the slot now holds, or a rank's part until the last. */
    tensor **wide_sums;     /* If array_sums_wide: each slot's new sum, or NULL for a first term. */
    td_shape element_shape; /* With what the array has learnt from these writes. */
    uint32_t rank;
    bool is_split;
} array_writes;

/* ---- Between array.c and array_saved.c ---- */

void array_visit_slot(const array *a, const array_slot *slot, object_visitor *visitor, void *context);
td_code array_add_gradient(array *forward, text source, array *gradient, td_status *st);
/* Takes a reference to each tensor of the saved slot, and takes its list of parts. */
void array_restore_slot(array *a, int64_t index, const array_slot *saved);
/* No request may be adding in place to the array, or to a gradient that is not saved yet. */
void array_save(object *o);
void array_save_change(object *o, const change *what);
td_code array_recover(recovery *v, td_status *st);

#endif
