/* Drafts for an operation's inputs: the one place where a client sets shared memory aside, and waits for room. */
#include "client/lib/base/copy.h"
#include "client/lib/base/deadline.h"
#include "client/lib/operations/operation.h"
#include "client/lib/session/prefetch.h"

enum {
    PAGE_BYTES = 4096,
    SLICE_BYTES = 256 << 20, /* A copy can be interrupted this often. */
};

static bool waits_for_room(const td_operation *op) { return op->room_ms != TD_NO_WAIT; }

/* Only an Allocate waits for room on the host, so an input that is to wait needs a draft, however small it is. */
bool td_upload_is_needed(const td_operation *op, const td_source *source, bool fits_inline) {
    return source->data.size_bytes > 0 && (!fits_inline || source->fill || waits_for_room(op));
}

td_input *td_upload_add(td_operation *op, const td_source *source, bool needs_draft) {
    const td_data *data = &source->data;
    int64_t *shape = data->rank ? td_arena_alloc(&op->shapes, data->rank, sizeof *shape) : NULL;
    td_status st;
    if (data->size_bytes > INT64_MAX) {
        td_status_set(&st, TD_INVALID_ARGUMENT, "expected a draft of under 2^63 bytes, got %zu", data->size_bytes);
    } else if ((data->rank && !shape) || !td_stream_reserve(&op->inputs, sizeof(td_input))) {
        (void)td_fail_memory(&st, "a request's arguments");
    } else {
        td_input *in = td_operation_inputs(op) + td_operation_n_inputs(op);
        op->inputs.end += sizeof *in;
        *in = (td_input){.source = *source, .needs_draft = needs_draft};
        in->source.data.shape = shape ? memcpy(shape, data->shape, data->rank * sizeof *shape) : NULL;
        return in;
    }
    if (!op->failure)
        op->failure = td_failure_from(&st);
    return NULL;
}

void td_upload_drop(td_operation *op) {
    td_input *inputs = td_operation_inputs(op);
    for (size_t i = 0; i < td_operation_n_inputs(op); i++) {
        if (inputs[i].argument)
            td_argument_unbind(op->first, inputs[i].argument);
        td_draft_free(inputs[i].draft);
        inputs[i].draft = NULL;
    }
    op->n_reserved = 0;
}

/* ---- Reserving ----
 *
 * Of several drafts only the first is waited for, along with room for the rest, so that two writers never each hold
 * half of what they need. If a later one is refused all the same, the operation gives all back and asks for more. */

static bool is_first_draft(const td_operation *op, const td_input *in) {
    const td_input *earlier = in;
    while (earlier > td_operation_inputs(op) && !earlier[-1].needs_draft)
        earlier--;
    return earlier == td_operation_inputs(op);
}

static size_t bytes_after(const td_operation *op, const td_input *in) {
    size_t total_bytes = 0;
    while (++in < td_operation_inputs(op) + td_operation_n_inputs(op))
        total_bytes += in->needs_draft ? in->source.data.size_bytes : 0;
    return total_bytes;
}

/* Returns whether there is a point in asking again. The daemon rounds each draft by at most two pages. */
static bool widen_margin(td_operation *op) {
    const size_t most_bytes = 2 * (size_t)PAGE_BYTES * td_operation_n_inputs(op);
    const size_t wider_bytes = 2 * op->margin_bytes + PAGE_BYTES;
    if (op->margin_bytes == most_bytes && td_left_ms(op->deadline) == 0)
        return false;
    op->margin_bytes = wider_bytes < most_bytes ? wider_bytes : most_bytes;
    return true;
}

static td_code take_draft(td_input *in, td_client *c, td_handle *allocated, td_status *st) {
    const size_t size_bytes = in->source.data.size_bytes;
    if (allocated->description->info.size_bytes != size_bytes)
        return td_fail(st, TD_INTERNAL, "the daemon's draft is not of the %zu bytes asked for", size_bytes);
    return td_draft_make(&in->draft, c, allocated, st);
}

static td_code take_reply(td_operation *op, td_input *in, td_status *st) {
    const td_request *r = op->helper;
    if (in->draft) /* The request was a MapSegment, whose failure does not matter if its connection has ended. */
        return in->draft->extent.handle->is_stale ? TD_OK : td_failure_report(r->failure, st);
    const td_code code = td_failure_report(r->failure, st);
    if (code == TD_OK)
        return take_draft(in, op->client, r->handles[0], st);
    /* Asking again would not help with any other limit, such as that on handles. */
    const bool lacks_room = code == TD_RESOURCE_EXHAUSTED && strncmp(st->message, "no room", strlen("no room")) == 0;
    if (!lacks_room || !waits_for_room(op) || is_first_draft(op, in) || !widen_margin(op))
        return code;
    td_upload_drop(op);
    return TD_OK;
}

static td_code get_draft(td_operation *op, td_input *in, td_status *st) {
    td_client *c = op->client;
    const size_t size_bytes = in->source.data.size_bytes;
    if (size_bytes == 0)
        return td_draft_make(&in->draft, c, NULL, st);
    const bool waits = waits_for_room(op) && is_first_draft(op, in);
    const size_t spare_bytes = waits ? bytes_after(op, in) + op->margin_bytes : 0;
    /* Naming the slot that the draft is for lets the daemon admit a write that completes a sum first. */
    const td_arguments *write =
        waits && op->first && strcmp(op->first->op, "TensorArrayWriteV3") == 0 ? op->first->arguments : NULL;
    td_handle *array = write ? write->array : NULL;

    if (!spare_bytes && !array) {
        if (td_prefetch_is_pending(c, size_bytes))
            td_pump_receive(c);
        td_handle *prefetched = td_prefetch_take(c, size_bytes);
        const td_code code = prefetched ? take_draft(in, c, prefetched, st) : TD_OK;
        td_handle_unref(prefetched);
        if (prefetched)
            return code;
    }
    td_request *r = op->helper = td_request_make_allocate(c, size_bytes);
    if (waits)
        td_request_add_int(r, "timeout_ms", op->room_ms);
    if (spare_bytes)
        td_request_add_int(r, "spare_bytes", (int64_t)spare_bytes);
    if (array)
        td_request_hold_handle(r, "handle", array, false);
    if (array && write->has_index)
        td_request_add_int(r, "index", write->index);
    return r ? TD_OK : td_fail_memory(st, "a request");
}

td_code td_upload_reserve(td_operation *op, td_status *st) {
    if (op->helper) {
        const td_code code = take_reply(op, td_operation_inputs(op) + op->n_reserved, st);
        td_request_release_outputs(op->helper);
        td_request_abandon(op->helper);
        op->helper = NULL;
        TD_TRY(code);
    }
    for (; op->n_reserved < td_operation_n_inputs(op); op->n_reserved++) {
        td_input *in = td_operation_inputs(op) + op->n_reserved;
        if (in->needs_draft && !in->draft)
            TD_TRY(get_draft(op, in, st));
        if (in->draft)
            TD_TRY(td_draft_attach(in->draft, st));
        if (in->draft && !td_draft_is_attached(in->draft) && !(op->helper = td_request_make_map(&in->draft->extent)))
            return td_fail_memory(st, "a request");
        if (op->helper)
            break;
    }
    return TD_OK;
}

/* ---- Copying ---- */

bool td_upload_copy(const td_operation *op, bool (*is_interrupted)(void)) {
    size_t unchecked_bytes = 0;
    for (size_t i = 0; i < td_operation_n_inputs(op); i++) {
        const td_input *in = td_operation_inputs(op) + i;
        if (!in->draft)
            continue;
        char *to = td_draft_bytes(in->draft);
        const char *from = in->source.data.bytes;
        td_extent_populate(&in->draft->extent);
        if (in->source.fill && !in->source.fill(in->source.context, to, in->draft->size_bytes))
            return false;
        for (size_t at = 0, n; from && !in->source.fill && at < in->draft->size_bytes; at += n) {
            n = in->draft->size_bytes - at < SLICE_BYTES ? in->draft->size_bytes - at : SLICE_BYTES;
            if (unchecked_bytes >= SLICE_BYTES && is_interrupted && is_interrupted())
                return false;
            td_copy(to + at, from + at, n);
            unchecked_bytes = unchecked_bytes % SLICE_BYTES + n;
        }
    }
    return true;
}
