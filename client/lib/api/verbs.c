/* The blocking calls that are each one operation. */
#include "client/lib/api/api.h"
#include "client/lib/base/options.h"

static td_request *request_on(td_handle *subject, const char *op, const char *name) {
    td_request *r = td_request_new(subject->client, op);
    td_request_add_handle(r, name, subject);
    return r;
}

static void add_unless_zero(td_request *r, const char *name, int64_t value) {
    if (value)
        td_request_add_int(r, name, value);
}

static td_code run_waiting(td_handle **out, td_request *r, int64_t timeout_ms, td_status *st) {
    if (timeout_ms != TD_NO_WAIT)
        td_request_add_int(r, "timeout_ms", timeout_ms);
    return td_request_run(r, out, out != NULL, st);
}

static td_code run_for_number(td_request *r, uint64_t *number, td_status *st) {
    return td_operation_run(td_operation_new(r, 0, TD_NO_WAIT), NULL, number, st);
}

/* ---- Writing ---- */

/* Runs a request whose "value" is the data. As in options, a timeout of 0 means not to wait for room. */
static td_code write_value(td_handle **out, uint64_t *number, td_request *r, const td_data *value, int64_t timeout_ms,
                           td_status *st) {
    const int64_t room_ms = timeout_ms ? timeout_ms : TD_NO_WAIT;
    if (room_ms != TD_NO_WAIT)
        td_request_add_int(r, "timeout_ms", room_ms);
    td_operation *op = td_operation_new(r, out != NULL, room_ms);
    td_operation_add_data(op, "value", &(td_source){.data = *value});
    return td_operation_run(op, out, number, st);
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
    td_request *r = new_put(&known, client, options);
    return write_value(out, NULL, r, data, known.timeout_ms, st);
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
    return run_waiting(out, r, known.timeout_ms ? known.timeout_ms : TD_NO_WAIT, st);
}

static td_span span_of(const char *text) { return (td_span){text, text ? strlen(text) : 0}; }

td_code td_bundle_new(td_handle **out, td_client *client, const char *const *keys, td_handle *const *tensors,
                      size_t n_tensors, const td_pair *metadata, size_t n_metadata, td_status *st) {
    for (size_t i = 0; i < n_metadata; i++)
        if (!metadata[i].key || !metadata[i].value)
            return td_fail(st, TD_INVALID_ARGUMENT, "expected a key and a value in metadata[%zu], got NULL", i);
    for (size_t i = 0; i < n_tensors; i++)
        if (!tensors[i])
            return td_fail(st, TD_INVALID_ARGUMENT, "argument 'values' is a NULL handle");
    td_operation *op = td_operation_new_bundle(client, TD_NO_WAIT);
    for (size_t i = 0; i < n_tensors; i++)
        td_operation_add_item(op, span_of(keys[i]), &(td_source){.tensor = tensors[i]});
    for (size_t i = 0; i < n_metadata; i++)
        td_operation_add_metadata(op, span_of(metadata[i].key), span_of(metadata[i].value));
    return td_operation_run(op, out, NULL, st);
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
    return run_for_number(r, version, st);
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
    return run_for_number(r, n_deleted, st);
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
    return run_for_number(r, out, st);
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
    return run_for_number(r, n_dropped, st);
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
    return write_value(NULL, NULL, r, value, known.timeout_ms, st);
}

td_code td_array_append(uint64_t *index, td_handle *array, const td_data *value, const td_write_options *options,
                        td_status *st) {
    td_write_options known;
    TD_TRY(td_options_copy(&known, sizeof known, options, st));
    if (known.ranked || known.rank)
        return td_fail(st, TD_INVALID_ARGUMENT, "an append has no rank");
    return write_value(NULL, index, request_on(array, "ArrayAppend", "handle"), value, known.timeout_ms, st);
}

td_code td_array_read(td_handle **out, td_handle *array, int64_t index, int64_t n_writes, int64_t timeout_ms,
                      td_status *st) {
    td_request *r = request_on(array, "TensorArrayReadV3", "handle");
    td_request_add_int(r, "index", index);
    add_unless_zero(r, "writes", n_writes);
    return run_waiting(out, r, timeout_ms, st);
}
