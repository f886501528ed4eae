/* The verbs that move data: between a client and the daemon, and between devices. */
#include "daemon/objects/mapped_range.h"
#include "daemon/verbs/array.h"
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
        if (!(c->reply.piece.data = op_alloc(&c->op, range.size_bytes, uint8_t)))
            return td_fail_memory(st, "a tensor's bytes");
        TD_TRY(plan_download(&c->plan, c->reply.piece.data, t, range, st));
    } else if (t->buffer) {
        c->reply.piece.data = (uint8_t *)t->buffer->memory.base + range.offset_bytes;
    }
    return op_return(&c->op, 0, t);
}

td_code verb_fetch(call *c, td_status *st) {
    input *in = arg_input(&c->op, "tensor");
    if (!c->session->lessee || arg_has(&c->op, "offset") ||
        tensor_wire_range(input_tensor(in)).size_bytes <= c->service->config->inline_bytes)
        return fetch_piece(c, input_tensor(in), st);
    mapped_range *view;
    TD_TRY(call_bring(c, in, c->plan.host, st));
    TD_TRY(view_new(&view, input_tensor(in), c->session->lessee, st));
    return call_return_new(c, &view->object, st);
}

static bool has_aggregating_array(session *s) {
    if (!s->may_hold_sums)
        return false;
    table_for_each(entry, &s->handles) {
        const object *o = container_of(entry, handle, entry)->object;
        if (o && o->kind == OBJECT_ARRAY && array_of(o)->options.aggregate && !array_of(o)->closed)
            return true;
    }
    return s->may_hold_sums = false;
}

/* Waits until the draft can no longer keep a sum from ending, and so from freeing more (docs/daemon.md has the rules).
 * *promise is what it will hold for the sum that it is to begin. */
static td_code await_room_for_draft(size_t *promise, call *c, size_t size_bytes, size_t spare_bytes, td_status *st) {
    device *host = c->plan.host;
    const input *target = arg_input(&c->op, "handle");
    const array *a = target ? array_of(target->object) : NULL;
    const size_t left_bytes = host->limit_bytes - size_bytes - spare_bytes;
    size_t reserve_bytes = host->promised_bytes;
    if (a && array_has_begun(a, arg_int(&c->op, "index", -1))) {
        const array_slot *slot = array_slot_at(a, arg_int(&c->op, "index", -1));
        const size_t own_bytes = array_widening_bytes(a, slot, size_bytes);
        /* What is promised is for the earliest float32 sum. A later one would keep it until it had been read too. */
        const bool is_later = !slot->wide_sum && a->n_wide_sums && reserve_bytes + own_bytes <= left_bytes;
        *promise = is_later ? own_bytes : 0;
        reserve_bytes = (is_later ? reserve_bytes : 0) + own_bytes;
    } else if (a && (!a->device || a->device == host)) {
        *promise = array_promise_bytes(a, size_bytes) <= left_bytes ? array_promise_bytes(a, size_bytes) : 0;
        reserve_bytes += *promise;
    } else if (!a && host->in_use_bytes + size_bytes + reserve_bytes > left_bytes &&
               has_aggregating_array(c->session)) {
        /* This may be the very term that was promised room. But if it is added while still held, that takes a buffer.
         */
        reserve_bytes = size_bytes <= left_bytes ? size_bytes : 0;
    }
    return room_await(c, host, size_bytes, spare_bytes + (reserve_bytes <= left_bytes ? reserve_bytes : left_bytes),
                      st);
}

td_code verb_allocate(call *c, td_status *st) {
    device *host = c->plan.host;
    int64_t size, spare;
    TD_TRY(arg_int_within(&size, &c->op, "size_bytes", 1, INT64_MAX, 0, st));
    TD_TRY(arg_int_within(&spare, &c->op, "spare_bytes", 0, INT64_MAX, 0, st));
    const size_t size_bytes = (size_t)size, total_bytes = size_bytes + (size_t)spare;
    if (arg_int(&c->op, "ahead", false))
        return prefetch_plan(c, size_bytes, st);
    if (spare && total_bytes > host->limit_bytes)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "no room for %s on cpu: the whole budget (--memory) is %s",
                       TD_SIZE_TEXT(total_bytes), TD_SIZE_TEXT(host->limit_bytes));
    size_t promise = 0;
    if (total_bytes <= host->limit_bytes && arg_has(&c->op, "timeout_ms"))
        TD_TRY(await_room_for_draft(&promise, c, size_bytes, (size_t)spare, st));
    mapped_range *draft;
    if (draft_new(&draft, size_bytes, host, c->session->lessee, st) != TD_OK) {
        /* Buffers that share pages with free space can leave less room than the bytes in use suggest. */
        c->plan.full = host;
        return size_bytes <= host->limit_bytes && host->in_use_bytes ? room_wait(c, st) : st->code;
    }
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
    TD_TRY(session_check_shared_memory(s, st));
    size_t size_bytes;
    TD_TRY(s->transport->check_room_for_descriptor(s, st));
    TD_TRY(lessee_share(&c->reply.descriptor, &size_bytes, s->lessee, (uint64_t)arg_int(&c->op, "segment", 0),
                        arg_int(&c->op, "writable", false), st));
    c->reply.message.number = size_bytes;
    return TD_OK;
}
