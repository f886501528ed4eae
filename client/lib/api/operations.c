/* Building operations, and driving them: by blocking, or a step at a time. */
#include "client/lib/api/api.h"

static void spoil(td_operation *op) {
    if (op && !op->failure)
        op->failure = td_failure_new(TD_RESOURCE_EXHAUSTED, "out of memory for a request");
}

td_operation *td_operation_new(td_request *request, size_t n_outputs, int64_t room_ms) {
    if (!request)
        return NULL;
    TD_LOCK(request->client);
    return td_operation_make(request->client, request, n_outputs, room_ms);
}

td_operation *td_operation_new_bundle(td_client *client, int64_t room_ms) {
    TD_LOCK(client);
    td_request *r = td_request_make(client, "MakeBundle");
    td_operation *op = r ? td_operation_make(client, r, 1, room_ms) : NULL;
    if (op)
        op->is_bundle = true;
    return op;
}

td_operation *td_operation_new_draft(td_client *client, size_t size_bytes, int64_t room_ms) {
    TD_LOCK(client);
    td_operation *op = td_operation_make(client, NULL, 0, room_ms);
    if (op)
        td_upload_add(op, &(td_source){.data.size_bytes = size_bytes}, true);
    return op;
}

bool td_operation_add_data(td_operation *op, const char *name, const td_source *source) {
    if (!op || !td_request_is_building(op->first))
        return false;
    if (!td_upload_is_needed(op, source, td_request_fits_inline(op->first, source->data.size_bytes))) {
        td_request_add_inline(op->first, name, &source->data);
        return false;
    }
    td_input *in = td_upload_add(op, source, true);
    if (in)
        in->argument = td_request_add_literal(op->first, name, &source->data);
    return true;
}

void td_operation_add_item(td_operation *op, td_span key, const td_source *source) {
    if (!op || (source->tensor && !td_request_admits(op->first, "values", source->tensor)))
        return;
    const bool fits_inline = source->data.size_bytes <= op->client->inline_bytes;
    td_input *in = td_upload_add(op, source, td_upload_is_needed(op, source, fits_inline));
    if (in)
        in->key = key;
    if (in && source->tensor) {
        TD_LOCK(op->client);
        source->tensor->refs++;
    }
}

void td_operation_add_metadata(td_operation *op, td_span key, td_span value) {
    if (op && !td_stream_append(&op->metadata, (td_span[]){key, value}, sizeof(td_span[2])))
        spoil(op);
}

void td_operation_follow_with(td_operation *op, td_request *request) {
    if (op && request) {
        op->second = request;
        op->value = td_request_add_unbound(request, "value");
    } else if (request) {
        TD_LOCK(request->client);
        td_request_abandon(request);
    } else {
        spoil(op);
    }
}

void td_operation_keep_order(td_operation *op) {
    if (op)
        op->keeps_order = true;
}

/* ---- Driving ---- */

/* Fills the drafts, and lets go of the client's lock while it does. */
static void copy(td_operation *op) {
    pthread_mutex_unlock(&op->client->lock);
    const bool is_copied = td_upload_copy(op, td_interrupt_check);
    td_client_lock(op->client);
    if (!is_copied)
        td_operation_stop(op);
    else if (op->stage == TD_STAGE_COPYING)
        op->stage = TD_STAGE_SENDING;
}

/* An interrupt is not heard while an acknowledgement is on its way, since the caller would lose what was consumed. So
 * where there are interrupts, that wait is short. */
static td_code await_step(td_operation *op, td_status *st) {
    td_client *c = op->client;
    if (op->is_cancelled)
        td_pump_wait(c, td_operation_can_step, op, op->overdue_from);
    else if (!td_request_is_acknowledging(op->awaited))
        return td_wait(c, td_operation_can_step, op, op->overdue_from, st);
    else if (!td_pump_wait(c, td_operation_can_step, op,
                           td_interrupt_check ? td_deadline(TD_GRACE_MS / 2, 0) : TD_NEVER))
        td_operation_stop(op);
    return TD_OK;
}

static void interrupt(td_operation *op) {
    op->is_interrupted = true;
    td_operation_stop(op);
}

static td_code drive(td_operation *op, bool acknowledges, td_status *st) {
    const bool was_detached = op->is_detached;
    for (td_progress progress; (progress = td_operation_step(op, acknowledges)) != TD_OPERATION_HAS_ENDED;) {
        if (op->is_detached && !was_detached)
            return TD_OK;
        if (progress == TD_OPERATION_MUST_COPY)
            copy(op);
        else if (op->is_detached)
            TD_TRY(await_step(op, st));
        else if (await_step(op, NULL) != TD_OK)
            interrupt(op);
    }
    return td_failure_report(op->failure, st);
}

static td_code lock_and_drive(td_operation *op, bool acknowledges, td_status *st) {
    if (!op)
        return td_fail_memory(st, "a request");
    TD_LOCK(op->client);
    return drive(op, acknowledges, st);
}

td_code td_operation_wait(td_operation *op, td_status *st) { return lock_and_drive(op, true, st); }
td_code td_operation_wait_provisionally(td_operation *op, td_status *st) { return lock_and_drive(op, false, st); }

td_code td_operation_pipeline(td_operation *op, td_status *st) {
    if (op)
        op->is_pipelined = op->keeps_order = true;
    return td_operation_wait(op, st);
}

td_progress td_operation_advance(td_operation *op) {
    if (!op)
        return TD_OPERATION_HAS_ENDED;
    TD_LOCK(op->client);
    return td_operation_step(op, true);
}

void td_operation_copy(td_operation *op) {
    TD_LOCK(op->client);
    copy(op);
}

static bool is_due(const td_operation *op) {
    return td_operation_can_step(op) || (op->overdue_from && td_now() >= op->overdue_from);
}

bool td_operation_is_due(td_operation *op) {
    TD_LOCK(op->client);
    return is_due(op);
}

bool td_operation_advance_if_due(td_operation *op) {
    TD_LOCK(op->client);
    return is_due(op) && td_operation_step(op, true) == TD_OPERATION_HAS_ENDED;
}

size_t td_take_completions(uintptr_t addresses[TD_MAX_COMPLETIONS], td_client *client) {
    TD_LOCK(client);
    const size_t n = client->requests.n_completions;
    if (n <= TD_MAX_COMPLETIONS)
        memcpy(addresses, client->requests.completions, n * sizeof *addresses);
    client->requests.n_completions = 0;
    return n;
}

void td_operation_cancel(td_operation *op) {
    if (!op)
        return;
    TD_LOCK(op->client);
    td_operation_stop(op);
}

/* ---- Results ---- */

/* The failure of an operation that has ended never changes, so this needs no lock. */
td_code td_operation_outcome(const td_operation *op, td_status *st) {
    if (!op)
        return td_fail_memory(st, "a request");
    return td_failure_report(op->failure, st);
}

/* Nothing else can release the outputs, so this needs no lock. */
void td_operation_take_outputs(td_handle **outputs, td_operation *op) {
    for (size_t i = 0; i < op->n_outputs; i++)
        outputs[i] = op->first->handles[i];
    op->owns_outputs = false;
}

td_draft *td_operation_take_draft(td_operation *op) {
    td_draft *draft = td_operation_inputs(op)->draft;
    td_operation_inputs(op)->draft = NULL;
    return draft;
}

uint64_t td_operation_number(const td_operation *op) { return (op->second ? op->second : op->first)->number; }

void td_operation_free(td_operation *op) {
    if (!op)
        return;
    TD_LOCK(op->client);
    td_operation_destroy(op);
}

/* ---- Running to the end ---- */

static td_code run(td_operation *op, td_handle **outputs, uint64_t *number, td_status *st) {
    if (!op)
        return td_fail_memory(st, "a request");
    const td_code code = drive(op, true, st);
    if (code == TD_OK && outputs)
        td_operation_take_outputs(outputs, op);
    if (code == TD_OK && number)
        *number = td_operation_number(op);
    td_operation_destroy(op);
    return code;
}

td_code td_operation_run(td_operation *op, td_handle **outputs, uint64_t *number, td_status *st) {
    if (!op)
        return td_fail_memory(st, "a request");
    TD_LOCK(op->client);
    return run(op, outputs, number, st);
}

td_code td_request_run(td_request *r, td_handle **outputs, size_t n_outputs, td_status *st) {
    if (!r)
        return td_fail_memory(st, "a request");
    TD_LOCK(r->client);
    return run(td_operation_make(r->client, r, n_outputs, TD_NO_WAIT), outputs, NULL, st);
}

td_code td_request_read(td_request *r, td_code (*read)(void *context, const Tensord__Reply *reply, td_status *st),
                        void *context, td_status *st) {
    td_stream frames = {0};
    if (r)
        r->frames = &frames;
    td_code code = td_request_run(r, NULL, 0, st);
    while (code == TD_OK && td_stream_length(&frames)) {
        td_arena arena;
        td_arena_init(&arena, NULL, 0, SIZE_MAX); /* Each frame has been unpacked under a cap once already. */
        ProtobufCMessage *reply;
        code = td_frame_take(&reply, &frames, &tensord__reply__descriptor, &arena, st);
        if (code == TD_OK)
            code = read(context, (Tensord__Reply *)reply, st);
        td_arena_deinit(&arena);
    }
    td_stream_deinit(&frames);
    return code;
}
