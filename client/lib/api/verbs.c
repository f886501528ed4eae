/* The blocking calls that are each one request, or two if they wait for room. */
#include "client/lib/base/deadline.h"
#include "client/lib/base/options.h"
#include "client/lib/state/draft.h"
#include "client/lib/state/handle.h"
#include "client/lib/state/request.h"

#include <stdio.h>

static td_request *request_on(td_handle *subject, const char *op, const char *name) {
    td_request *r = td_request_new(subject->client, op);
    td_request_add_handle(r, name, subject);
    return r;
}

static void add_unless_zero(td_request *r, const char *name, int64_t value) {
    if (value)
        td_request_add_int(r, name, value);
}

/* The daemon times the wait. The deadline that this returns is for a daemon that is stopped. */
static int64_t add_timeout(td_request *r, int64_t timeout_ms) {
    if (timeout_ms != TD_NO_WAIT)
        td_request_add_int(r, "timeout_ms", timeout_ms);
    return timeout_ms < 0 ? TD_NEVER : td_deadline(timeout_ms, TD_GRACE_MS);
}

static td_code run_waiting(td_handle **out, td_request *r, int64_t timeout_ms, td_status *st) {
    return td_request_run_until(r, out, out != NULL, NULL, add_timeout(r, timeout_ms), st);
}

/* ---- Writing ---- */

/* In options, 0 is the default, which is not to wait. */
static int64_t room_timeout(int64_t timeout_ms) { return timeout_ms ? timeout_ms : TD_NO_WAIT; }

/* Adds the "value" argument, once there is room for it. Naming the slot that it is for, if `array` is not NULL, lets
 * the daemon admit a write that completes a sum first. Returns what is left of the timeout. */
static int64_t add_value(td_request *r, const td_data *value, int64_t timeout_ms, td_handle *array, int64_t index) {
    if (!r || timeout_ms == TD_NO_WAIT || value->size_bytes == 0) {
        td_request_add_data(r, "value", value);
        return timeout_ms;
    }
    const int64_t deadline = td_deadline(timeout_ms, 0);
    td_request *allocate = td_request_new(r->client, "Allocate");
    if (array) {
        td_request_add_handle(allocate, "handle", array);
        td_request_add_int(allocate, "index", index);
    }
    td_draft *draft;
    td_status problem;
    if (td_draft_allocate(&draft, allocate, value->size_bytes, add_timeout(allocate, timeout_ms), &problem) == TD_OK)
        td_draft_fill_and_add(r, "value", draft, value);
    else
        td_request_spoil(r, &problem);
    return td_left_ms(deadline);
}

static td_request *new_put(td_put_options *known, td_client *client, const td_put_options *options) {
    td_request *r = td_request_new(client, "Put");
    td_status problem;
    if (td_options_copy(known, sizeof *known, options, &problem) != TD_OK)
        td_request_spoil(r, &problem);
    td_request_add_string(r, "device", known->device);
    return r;
}

td_code td_put(td_handle **out, td_client *client, const td_data *data, const td_put_options *options, td_status *st) {
    td_put_options known;
    TD_TRY(td_options_copy(&known, sizeof known, options, st));
    const int64_t deadline = td_deadline(known.timeout_ms, 0);
    /* A crash can take the copy with it, but the caller still has the original. */
    for (int n_tries = 1;; n_tries++) {
        td_request *r = new_put(&known, client, options);
        const int64_t timeout_ms = known.timeout_ms > 0 ? td_left_ms(deadline) : room_timeout(known.timeout_ms);
        const td_code code = run_waiting(out, r, add_value(r, data, timeout_ms, NULL, 0), st);
        if (code != TD_DATA_LOSS || n_tries == TD_MAX_CRASHES)
            return code;
    }
}

td_code td_draft_commit(td_handle **out, td_draft *draft, td_dtype dtype, const int64_t *shape, size_t rank,
                        const td_put_options *options, td_status *st) {
    if (td_draft_is_shared(draft)) {
        const td_data data = {dtype, rank, shape, td_draft_bytes(draft), draft->size_bytes};
        const td_code code = td_put(out, draft->client, &data, options, st);
        td_draft_abort(draft);
        return code;
    }
    td_put_options known;
    td_request *r = new_put(&known, draft->client, options);
    td_request_add_draft(r, "value", draft, dtype, shape, rank);
    return run_waiting(out, r, room_timeout(known.timeout_ms), st);
}

/* ---- Names ---- */

td_code td_publish(uint64_t *version, td_handle *handle, const char *name, const td_publish_options *options,
                   td_status *st) {
    td_publish_options known;
    TD_TRY(td_options_copy(&known, sizeof known, options, st));
    td_request *r = request_on(handle, "Publish", "value");
    td_request_add_string(r, "name", name);
    /* A version that is given is meant, with or without the flag. */
    if (known.conditional || known.if_version)
        td_request_add_int(r, "if_version", (int64_t)known.if_version);
    add_unless_zero(r, "ttl_ms", known.ttl_ms);
    return td_request_run_until(r, NULL, 0, version, TD_NEVER, st);
}

td_code td_get_newer(td_handle **out, td_client *client, const char *name, uint64_t version, int64_t timeout_ms,
                     td_status *st) {
    td_request *r = td_request_new(client, "Get");
    td_request_add_string(r, "name", name);
    add_unless_zero(r, "newer_than", version > INT64_MAX ? INT64_MAX : (int64_t)version);
    return run_waiting(out, r, timeout_ms, st);
}

td_code td_get(td_handle **out, td_client *client, const char *name, int64_t timeout_ms, td_status *st) {
    return td_get_newer(out, client, name, 0, timeout_ms, st);
}

td_code td_delete(td_client *client, const char *name, td_status *st) {
    td_request *r = td_request_new(client, "Delete");
    td_request_add_string(r, "name", name);
    return td_request_run(r, NULL, 0, st);
}

td_code td_delete_prefix(uint64_t *n_deleted, td_client *client, const char *prefix, td_status *st) {
    td_request *r = td_request_new(client, "Delete");
    td_request_add_string(r, "prefix", prefix);
    return td_request_run_until(r, NULL, 0, n_deleted, TD_NEVER, st);
}

td_code td_import(td_handle **out, td_client *client, const char *ticket, td_status *st) {
    td_request *r = td_request_new(client, "Import");
    td_request_add_string(r, "ticket", ticket);
    return td_request_run(r, out, 1, st);
}

static td_code keep_first_index(void *out, const Tensord__Reply *reply, int *fd, td_status *st) {
    (void)fd, (void)st;
    *(uint64_t *)out = reply->first_index;
    return TD_OK;
}

td_code td_length(uint64_t *out, uint64_t *first_index, td_handle *handle, td_status *st) {
    td_request *r = request_on(handle, "Length", "value");
    if (first_index)
        td_request_set_hook(r, keep_first_index, first_index);
    return td_request_run_until(r, NULL, 0, out, TD_NEVER, st);
}

/* ---- Queues ---- */

td_code td_queue_open(td_handle **out, td_client *client, const td_queue_options *options, td_status *st) {
    td_queue_options known;
    TD_TRY(td_options_copy(&known, sizeof known, options, st));
    td_request *r = td_request_new(client, "OpenQueue");
    td_request_add_string(r, "name", known.name);
    add_unless_zero(r, "capacity", known.capacity);
    add_unless_zero(r, "ephemeral", known.ephemeral);
    return td_request_run(r, out, 1, st);
}

td_code td_queue_put(td_handle *queue, td_handle *item, int64_t timeout_ms, td_status *st) {
    td_request *r = request_on(queue, "QueuePut", "queue");
    td_request_add_handle(r, "value", item);
    return run_waiting(NULL, r, timeout_ms, st);
}

td_code td_queue_put_dropping(uint64_t *n_dropped, td_handle *queue, td_handle *item, td_status *st) {
    td_request *r = request_on(queue, "QueuePut", "queue");
    td_request_add_handle(r, "value", item);
    td_request_add_int(r, "drop_oldest", true);
    return td_request_run_until(r, NULL, 0, n_dropped, TD_NEVER, st);
}

td_code td_queue_get(td_handle **out, td_handle *queue, int64_t timeout_ms, td_status *st) {
    return run_waiting(out, request_on(queue, "QueueGet", "queue"), timeout_ms, st);
}

td_code td_queue_close(td_handle *queue, td_status *st) {
    return td_request_run(request_on(queue, "QueueClose", "queue"), NULL, 0, st);
}

/* ---- TensorArrays ---- */

td_code td_array_open(td_handle **out, td_client *client, const td_array_options *options, td_status *st) {
    td_array_options known;
    TD_TRY(td_options_copy(&known, sizeof known, options, st));
    td_request *r = td_request_new(client, "OpenArray");
    td_request_add_string(r, "name", known.name);
    td_request_add_int(r, "dtype", known.dtype);
    td_request_add_int(r, "size", known.n_slots);
    td_request_add_int(r, "dynamic_size", known.dynamic_size || known.n_slots == 0);
    add_unless_zero(r, "aggregate", known.aggregate);
    add_unless_zero(r, "clear_after_reads", known.clear_after_reads);
    add_unless_zero(r, "writers", known.n_writers);
    add_unless_zero(r, "keep_last", known.keep_last);
    add_unless_zero(r, "ephemeral", known.ephemeral);
    return td_request_run(r, out, 1, st);
}

td_code td_array_write(td_handle *array, int64_t index, const td_data *value, const td_write_options *options,
                       td_status *st) {
    td_write_options known;
    TD_TRY(td_options_copy(&known, sizeof known, options, st));
    td_request *r = request_on(array, "TensorArrayWriteV3", "handle");
    td_request_add_int(r, "index", index);
    if (known.ranked || known.rank)
        td_request_add_int(r, "rank", known.rank);
    return run_waiting(NULL, r, add_value(r, value, room_timeout(known.timeout_ms), array, index), st);
}

td_code td_array_append(uint64_t *index, td_handle *array, const td_data *value, const td_write_options *options,
                        td_status *st) {
    td_write_options known;
    TD_TRY(td_options_copy(&known, sizeof known, options, st));
    if (known.ranked || known.rank)
        return td_fail(st, TD_INVALID_ARGUMENT, "an append has no rank");
    td_request *r = request_on(array, "ArrayAppend", "handle");
    const int64_t left_ms = add_value(r, value, room_timeout(known.timeout_ms), NULL, 0);
    return td_request_run_until(r, NULL, 0, index, add_timeout(r, left_ms), st);
}

td_code td_array_read(td_handle **out, td_handle *array, int64_t index, int64_t n_writes, int64_t timeout_ms,
                      td_status *st) {
    td_request *r = request_on(array, "TensorArrayReadV3", "handle");
    td_request_add_int(r, "index", index);
    add_unless_zero(r, "writes", n_writes);
    return run_waiting(out, r, timeout_ms, st);
}
