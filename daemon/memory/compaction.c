#include "daemon/memory/compaction.h"

#include "daemon/base/chore.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* A store that is quite full has no room for the copies that would empty it, so they may take this share more. */
    OVERDRAFT_SHARE = 8,
    ROUND_SLICES = 1 << 14, /* A round takes no more buffers once it has this many, which bounds its plan. */
};

typedef struct {
    tensor *slice;
    buffer *to;
    size_t offset_bytes;
} move;

/* Returns where a slice goes in a buffer whose first *end_bytes are taken, and advances that. */
static size_t slices_place(size_t *end_bytes, const tensor *t) {
    enum { CACHE_LINE_BYTES = 64, LEAST_PADDED_BYTES = 16 * CACHE_LINE_BYTES };
    const size_t alignment = t->size_bytes < LEAST_PADDED_BYTES ? tensor_element_bytes(t->dtype) : CACHE_LINE_BYTES;
    const size_t offset_bytes = (*end_bytes + alignment - 1) / alignment * alignment;
    *end_bytes = offset_bytes + tensor_used_bytes(t);
    return offset_bytes;
}

/* Padding and strings are left out of a long list, which only a round has the time to walk. */
static bool is_sparse(const slices *all) {
    buffer *b = all->buffer;
    if (b->refs != all->n_tensors || 2 * all->size_bytes >= b->memory.size)
        return false;
    size_t end_bytes = 0;
    const tensor *t;
    if (!chore_is_needed(all->n_tensors))
        LIST_FOREACH(t, &all->tensors, slice_link) { slices_place(&end_bytes, t); }
    return 2 * end_bytes < b->memory.size && !buffer_is_mapped(b);
}

/* The next buffer of the device whose only holders are slices that fill under half of it. NULL starts and ends. */
static slices *slices_next_sparse(const slices *after, const device *d) {
    slices *next = after ? LIST_NEXT(after, link) : LIST_FIRST(&sliced_buffers);
    while (next && !(next->buffer->device == d && is_sparse(next)))
        next = LIST_NEXT(next, link);
    return next;
}

void compaction_init(compaction *k) {
    *k = (compaction){0};
    list_init(&k->waiters);
    list_init(&k->running);
    list_init(&k->readers);
}

bool compaction_may_help(const compaction *k, const device *d) {
    return compaction_is_under_way(k) || slices_next_sparse(NULL, d);
}

/* A cell points at its string, so the strings cannot be moved by a job. */
static td_code copy_strings(void *context, td_status *st) {
    (void)st;
    const move *m = context;
    const string_cell *from = tensor_elements(m->slice);
    string_cell *cells = (void *)((char *)m->to->memory.base + m->offset_bytes);
    const char *strings = memcpy((char *)cells + m->slice->size_bytes, from[0], tensor_wire_range(m->slice).size_bytes);
    for (size_t i = 0; i < m->slice->size_bytes / sizeof *cells; i++)
        cells[i] = strings + (from[i] - from[0]);
    return TD_OK;
}

static td_code plan_move(plan *p, move m) {
    if (m.slice->dtype != TD_STRING)
        return plan_copy(p, TD_UINT8, (job_operand){&m.to->memory, m.offset_bytes}, plan_operand(m.slice, 0),
                         &(job_axis){(int64_t)m.slice->size_bytes, 1, 1}, 1, NULL);
    move *kept = TRY_ALLOC(p, 1, move, NULL);
    *kept = m;
    return plan_callback(p, (host_callback){copy_strings, kept, tensor_used_bytes(m.slice)}, NULL);
}

/* Adds a move for each slice, as yet to nowhere. The plan holds the slices, so they stay listed through a pause. */
static td_code list_moves(size_t *end_bytes, compaction *k, plan *p, const slices *all) {
    for (tensor *t = LIST_FIRST(&all->tensors); t; t = LIST_NEXT(t, slice_link)) {
        plan_hold(p, &t->object);
        move *m = p->lacks_memory ? NULL : plan_append(p, &k->moves, sizeof *m);
        if (!m)
            return TD_RESOURCE_EXHAUSTED;
        *m = (move){t, NULL, slices_place(end_bytes, t)};
        chore_pause();
    }
    return TD_OK;
}

/* Packs one buffer's slices into a new buffer. Succeeds without planning anything if that gains little or cannot fit.
 */
static td_code plan_buffer_of(compaction *k, plan *p, const slices *all) {
    const size_t n_earlier = k->moves.n;
    size_t end_bytes = 0;
    TD_TRY(list_moves(&end_bytes, k, p, all));
    tensor *packed = NULL;
    td_status refusal;
    p->full = NULL;
    p->device->overdraft_bytes = p->device->limit_bytes / OVERDRAFT_SHARE;
    const td_code code = 2 * end_bytes < all->buffer->memory.size
                             ? plan_tensor(&packed, p, TD_UINT8, &(td_shape){1, {(int64_t)end_bytes}}, &refusal)
                             : TD_OK;
    p->device->overdraft_bytes = 0;
    if (!packed) {
        k->moves.n = n_earlier;
        return p->full ? TD_OK : code;
    }
    for (move *m = (move *)k->moves.items + n_earlier; m < (move *)k->moves.items + k->moves.n; m++, chore_pause()) {
        m->to = packed->buffer;
        TD_TRY(plan_move(p, *m));
    }
    return TD_OK;
}

static void end_round(compaction *k) {
    while (k->n_vacated)
        buffer_unref(k->vacated[--k->n_vacated]);
    free(k->vacated);
    k->vacated = NULL;
    k->copier = NULL;
    waiters_wake(&k->waiters);
}

bool compaction_plan(compaction *k, plan *p, device *d) {
    td_code code = TD_OK;
    k->moves = (plan_list){0};
    k->copier = p;
    p->device = d;
    for (const slices *all = NULL; code == TD_OK && k->moves.n < ROUND_SLICES && (all = slices_next_sparse(all, d));)
        code = plan_buffer_of(k, p, all);
    if (code != TD_OK || k->moves.n == 0)
        end_round(k);
    return k->copier != NULL;
}

/* Each move stands alone in the journal, so a round that the journal has no room for ends early. */
td_code compaction_commit(compaction *k, td_status *st) {
    TD_TRY(journal_reserve(0, st));
    if (!(k->vacated = calloc(k->moves.n, sizeof *k->vacated)))
        return td_fail_memory(st, "a compaction");
    const move *moves = k->moves.items;
    for (const move *m = moves; m < moves + k->moves.n && journal_reserve(0, NULL) == TD_OK; m++, chore_pause()) {
        if (m == moves || m->to != m[-1].to)
            k->vacated[k->n_vacated++] = buffer_ref(m->slice->buffer);
        tensor_move(m->slice, m->to, m->offset_bytes);
    }
    k->copier = NULL;
    list_splice(&k->readers, &k->running);
    if (list_is_empty(&k->readers))
        end_round(k);
    return TD_OK;
}

void compaction_add_reader(compaction *k, list *link) {
    if (list_is_empty(link))
        list_append(&k->running, link);
}

void compaction_drop_reader(compaction *k, list *link) {
    list_remove(link);
    if (k->vacated && !k->copier && list_is_empty(&k->readers))
        end_round(k);
}

void compaction_abandon(compaction *k, const plan *p) {
    if (k->copier == p)
        end_round(k);
}
