/* The verbs that move data: between a client and the daemon, and between devices. */
#include "daemon/objects/array.h"
#include "daemon/verbs/verbs.h"
#include "proto/protocol.h"

#include <inttypes.h>

static td_code find_device(device **out, call *c, text name, td_status *st) {
    devices *set = &c->service->devices;
    device_kind *kind = devices_kind_of(set, name.bytes, name.length);
    list *searching = kind ? devices_search(kind, c->start_ns) : NULL;
    return searching ? call_block(c, searching) : devices_find(out, set, name.bytes, name.length, st);
}

td_code verb_put(call *c, td_status *st) {
    input *in = arg_input(&c->op, "value");
    device *to = input_tensor(in)->dtype == TD_STRING ? c->plan.host : c->service->devices.preferred;
    if (arg_has(&c->op, "device"))
        TD_TRY(find_device(&to, c, arg_text(&c->op, "device"), st));
    TD_TRY(call_bring(c, in, to, st));
    return op_return(&c->op, 0, input_tensor(in));
}

static td_code check_offset(size_t *out, const call *c, size_t last, td_status *st) {
    const int64_t offset = arg_int(&c->op, "offset", 0);
    if (offset < 0 || (size_t)offset > last)
        return td_fail(st, TD_OUT_OF_RANGE, "expected offset to be from 0 to %zu, got %" PRId64, last, offset);
    *out = (size_t)offset;
    return TD_OK;
}

static td_code fetch_piece(call *c, tensor *t, td_status *st) {
    tensor_range range = tensor_wire_range(t);
    size_t offset;
    TD_TRY(check_offset(&offset, c, range.size_bytes, st));
    range.offset_bytes += offset;
    range.size_bytes = range.size_bytes - offset < TD_MAX_PIECE_BYTES ? range.size_bytes - offset : TD_MAX_PIECE_BYTES;
    c->reply.has_piece = true;
    c->reply.piece.len = range.size_bytes;
    if (t->device != c->plan.host) {
        c->reply.piece.data = TRY_ALLOC(&c->plan, range.size_bytes, uint8_t, st);
        TD_TRY(plan_download(&c->plan, c->reply.piece.data, t, range, st));
    } else if (t->buffer) {
        c->reply.piece.data = (uint8_t *)t->buffer->memory.base + range.offset_bytes;
    }
    return op_return(&c->op, 0, t);
}

td_code verb_fetch(call *c, td_status *st) {
    input *in = arg_input(&c->op, "tensor");
    if (!c->session->client_memory || arg_has(&c->op, "offset") ||
        tensor_wire_range(input_tensor(in)).size_bytes <= c->service->config->inline_bytes)
        return fetch_piece(c, input_tensor(in), st);
    mapped_range *view;
    TD_TRY(call_bring(c, in, c->plan.host, st));
    TD_TRY(view_new(&view, input_tensor(in), c->session->client_memory, st));
    return call_return_new(c, &view->object, st);
}

static td_code check_shared_memory(const session *s, td_status *st) {
    if (!s->client_memory)
        return td_fail(st, TD_FAILED_PRECONDITION, "this connection did not ask for shared_memory in Hello");
    return TD_OK;
}

/* Prefetching takes two passes, since the token can be written only once the draft has its pages. */
static td_code plan_prefetch(call *c, size_t size_bytes, td_status *st) {
    const uint64_t token = c->reply.message.number;
    if (token) {
        room_add_prefetched(&c->service->room, mapped_range_of(c->op.outputs[0]), token, &c->session->handles);
        return TD_OK;
    }
    TD_TRY(check_shared_memory(c->session, st));
    if (size_bytes < sizeof(uint64_t) || size_bytes > TD_MAX_PREFETCH_BYTES)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected from %zu to %d bytes ahead of need, got %zu",
                       sizeof(uint64_t), TD_MAX_PREFETCH_BYTES, size_bytes);
    if (!room_can_prefetch(&c->service->room, size_bytes))
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "there is no memory to spare ahead of need");
    mapped_range *draft;
    TD_TRY(draft_new(&draft, size_bytes, c->plan.host, c->session->client_memory, st));
    c->plan.host->buffers_allocated--; /* A prefetched draft counts only once it is claimed. */
    TD_TRY(call_return_new(c, &draft->object, st));
    TD_TRY(plan_fresh(&c->plan, draft->tensor->buffer, st));
    /* The token is scrambled, so that no tensor which lies here later starts with it. */
    c->reply.message.number = (c->service->epoch + c->turn.arrival) * UINT64_C(0x9e3779b97f4a7c15) | 1;
    return OP_AGAIN;
}

/* ---- Finishing a sum frees memory, so a writer that waits for room must not take what a begun sum still needs.
 * docs/daemon.md has the rules. Each need here is within the host's budget ---- */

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

/* For a draft that is for this slot. Returns the room that the draft is to promise to the sum that it begins. */
static size_t leave_room_for_term(room_need *need, const array *a, int64_t index) {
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
    table_for_each(handle, h, handles) {
        const object *o = h->object;
        if (o && o->kind == OBJECT_ARRAY && array_of(o)->options.aggregate && !array_of(o)->closed)
            return true;
    }
    return false;
}

/* For a draft whose use is unknown. */
static void leave_room_for_put(room_need *need, session *s) {
    const device *host = need->device;
    const bool is_tight = host->in_use_bytes + need->size_bytes + host->promised_bytes > left_after(need);
    if (is_tight && s->may_hold_sums)
        s->may_hold_sums = has_aggregating_array(&s->handles);
    /* The draft may be the very term that was promised room. But adding it while it is still held takes a buffer. */
    if (is_tight && s->may_hold_sums)
        leave_free(need, need->size_bytes <= left_after(need) ? need->size_bytes : 0);
    else
        leave_free(need, host->promised_bytes);
}

/* *promise_bytes is the room that the draft is to hold for the sum that it begins. */
static td_code ask_for_draft(size_t *promise_bytes, call *c, room_need need, td_status *st) {
    const input *target = arg_input(&c->op, "handle");
    const size_t own_spare_bytes = need.spare_bytes;
    if (target)
        *promise_bytes = leave_room_for_term(&need, array_of(target->object), arg_int(&c->op, "index", -1));
    if (!arg_has(&c->op, "timeout_ms")) { /* Only a writer that can wait leaves room for sums. */
        *promise_bytes = 0;
        need.spare_bytes = own_spare_bytes;
    } else if (!target) {
        leave_room_for_put(&need, c->session);
    }
    return call_ask_for_room(c, need, st);
}

td_code verb_allocate(call *c, td_status *st) {
    device *host = c->plan.host;
    int64_t size, spare;
    TD_TRY(arg_int_within(&size, &c->op, "size_bytes", 1, INT64_MAX, 0, st));
    TD_TRY(arg_int_within(&spare, &c->op, "spare_bytes", 0, INT64_MAX, 0, st));
    const size_t size_bytes = (size_t)size, total_bytes = size_bytes + (size_t)spare;
    if (arg_int(&c->op, "ahead", false))
        return plan_prefetch(c, size_bytes, st);
    if (spare && total_bytes > host->limit_bytes)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "no room for %s on cpu: the whole budget (--memory) is %s",
                       TD_SIZE_TEXT(total_bytes), TD_SIZE_TEXT(host->limit_bytes));
    size_t promise = 0;
    if (total_bytes <= host->limit_bytes)
        TD_TRY(ask_for_draft(&promise, c, (room_need){host, size_bytes, .spare_bytes = (size_t)spare}, st));
    mapped_range *draft;
    if (draft_new(&draft, size_bytes, host, c->session->client_memory, st) != TD_OK) {
        /* Buffers that share pages with free space can leave less room than the bytes in use suggest. */
        c->plan.full = host;
        c->plan.refused_bytes = size_bytes;
        return size_bytes <= host->limit_bytes && host->in_use_bytes ? call_wait_for_pages(c, host, st) : st->code;
    }
    room_keep_for_bundle(&c->service->room, &c->room, (size_t)spare);
    host->promised_bytes += draft->promised_bytes = promise;
    TD_TRY(call_return_new(c, &draft->object, st));
    return plan_fresh(&c->plan, draft->tensor->buffer, st);
}

td_code verb_fill_draft(call *c, td_status *st) {
    const tensor *draft = mapped_range_of(arg_input(&c->op, "draft")->object)->tensor;
    const text data = arg_text(&c->op, "data");
    size_t offset;
    if (draft->object.refs > 1)
        return td_fail(st, TD_FAILED_PRECONDITION, "the draft has already become a tensor");
    if (data.length > draft->size_bytes)
        return td_fail(st, TD_OUT_OF_RANGE, "expected at most the draft's %zu bytes, got %zu", draft->size_bytes,
                       data.length);
    TD_TRY(check_offset(&offset, c, draft->size_bytes - data.length, st));
    memcpy((char *)tensor_elements(draft) + offset, data.bytes, data.length);
    return TD_OK;
}

td_code verb_map_segment(call *c, td_status *st) {
    session *s = c->session;
    TD_TRY(check_shared_memory(s, st));
    size_t size_bytes;
    TD_TRY(s->transport->check_room_for_descriptor(s, st));
    TD_TRY(client_memory_share(&c->reply.descriptor, &size_bytes, s->client_memory,
                               (uint64_t)arg_int(&c->op, "segment", 0), arg_int(&c->op, "writable", false), st));
    c->reply.message.number = size_bytes;
    return TD_OK;
}
