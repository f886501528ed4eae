#include "daemon/memory/sums.h"

#include "daemon/registry/handle.h"

/* The room that beginning a sum promises to the rest of it: all the other parts, or else one term at a time. */
static size_t promise_of(const array *a, size_t term_bytes) {
    if (a->options.writers)
        return (a->options.writers - 1) * term_bytes;
    const size_t add_bytes = array_finishing_bytes(a, term_bytes);
    return a->options.aggregate && add_bytes > a->promised_bytes ? add_bytes - a->promised_bytes : 0;
}

static size_t left_after(const room_need *need) {
    return need->device->limit_bytes - need->size_bytes - need->spare_bytes;
}

/* A margin that the whole budget could not hold is not waited for. */
static void leave_free(room_need *need, size_t size_bytes) {
    need->spare_bytes += size_bytes < left_after(need) ? size_bytes : left_after(need);
}

size_t sums_leave_room_for_term(room_need *need, const array *a, int64_t index) {
    const device *host = need->device;
    const array_slot *slot = array_find_slot(a, index);
    need->adds_to_sum = a->options.aggregate && slot && slot->n_writes;
    if (need->adds_to_sum) {
        const size_t own_bytes = array_widening_bytes(a, slot, need->size_bytes);
        /* What is promised is for the earliest float32 sum. A later one would keep it until it had been read too. */
        const bool is_later = !slot->wide_sum && a->n_wide_sums && host->promised_bytes + own_bytes <= left_after(need);
        leave_free(need, (is_later ? host->promised_bytes : 0) + own_bytes);
        return is_later ? own_bytes : 0;
    }
    const size_t wanted_bytes = !a->device || a->device == host ? promise_of(a, need->size_bytes) : 0;
    const size_t promise_bytes = wanted_bytes <= left_after(need) ? wanted_bytes : 0;
    leave_free(need, host->promised_bytes + promise_bytes);
    return promise_bytes;
}

static bool has_aggregating_array(const table *handles) {
    table_for_each(entry, handles) {
        const object *o = container_of(entry, handle, entry)->object;
        if (o && o->kind == OBJECT_ARRAY && array_of(o)->options.aggregate && !array_of(o)->closed)
            return true;
    }
    return false;
}

void sums_leave_room_for_put(room_need *need, const table *handles, bool *may_hold_sums) {
    const device *host = need->device;
    const bool is_tight = host->in_use_bytes + need->size_bytes + host->promised_bytes > left_after(need);
    if (is_tight && *may_hold_sums)
        *may_hold_sums = has_aggregating_array(handles);
    /* The draft may be the very term that was promised room. But adding it while it is still held takes a buffer. */
    if (is_tight && *may_hold_sums)
        leave_free(need, need->size_bytes <= left_after(need) ? need->size_bytes : 0);
    else
        leave_free(need, host->promised_bytes);
}
