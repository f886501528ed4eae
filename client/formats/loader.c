#include "client/formats/loader.h"

#include "client/formats/cleanup.h"
#include "client/formats/fail.h"
#include "proto/protocol.h"

#include <stdio.h>

/* ---- Room ---- */

typedef struct {
    const char *device;
    uint64_t limit_bytes, in_use_bytes, leased_bytes;
} budget;

static void note_counter(void *context, const td_counter *counter) {
    budget *b = context;
    if (strcmp(counter->name, "bytes_limit") == 0)
        b->limit_bytes = counter->value;
    else if (strcmp(counter->name, "bytes_in_use") == 0)
        b->in_use_bytes = counter->value;
    else if (strcmp(counter->name, "bytes_leased") == 0)
        b->leased_bytes = counter->value;
}

static void note_device(void *context, const td_device *device) {
    for (size_t i = 0; strcmp(device->name, ((budget *)context)->device) == 0 && i < device->n_counters; i++)
        note_counter(context, &device->counters[i]);
}

/* Leased bytes may be free by now, which the daemon finds out when it needs them. */
static uint64_t room_in(const budget *b) {
    const uint64_t held_bytes = b->in_use_bytes - b->leased_bytes;
    return held_bytes < b->limit_bytes ? b->limit_bytes - held_bytes : 0;
}

static td_code check_room(uint64_t size_bytes, const char *device, uint64_t room_bytes, td_status *st) {
    if (size_bytes > room_bytes)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "no room for %s on %s: the daemon's budget has %s free",
                       TD_SIZE_TEXT(size_bytes), device, TD_SIZE_TEXT(room_bytes));
    return TD_OK;
}

static bool is_for_host(const loader *l) { return strcmp(l->device, "cpu") == 0; }

static uint64_t saturating_sum(uint64_t a, uint64_t b) { return a + b < a ? UINT64_MAX : a + b; }

td_code loader_expect(loader *l, const loader_need *need, td_status *st) {
    const uint64_t host_bytes = saturating_sum(need->string_bytes, is_for_host(l) ? need->device_bytes : 0);
    TD_TRY(check_room(host_bytes, "cpu", l->room_bytes, st));
    if (!is_for_host(l)) {
        budget b = {.device = l->device, .limit_bytes = UINT64_MAX};
        TD_TRY(td_devices(l->client, note_device, &b, st));
        TD_TRY(check_room(need->device_bytes, l->device, room_in(&b), st));
    }
    return meter_start(&l->meter, need->file_bytes, st);
}

/* An empty tensor shows whether the device is there, and which one the daemon's default is. */
static td_code find_device(loader *l, td_status *st) {
    const td_data empty = {.dtype = TD_UINT8, .rank = 1, .shape = (int64_t[]){0}, .bytes = ""};
    const td_put_options options = {.size = sizeof options, .device = l->options.device};
    __attribute__((cleanup(cleanup_handle))) td_handle *probe = NULL;
    const td_info *info;
    TD_TRY(td_put(&probe, l->client, &empty, &options, st));
    TD_TRY(td_handle_info(&info, probe, st));
    snprintf(l->device, sizeof l->device, "%s", info->device);
    return TD_OK;
}

td_code loader_init(loader *l, td_client *client, const formats_load_options *options, td_status *st) {
    *l = (loader){.client = client, .options = options ? *options : (formats_load_options){0}};
    l->meter.progress = l->options.progress;
    budget host = {0};
    TD_TRY(find_device(l, st));
    TD_TRY(td_stats(client, note_counter, &host, st));
    l->room_bytes = room_in(&host);
    return TD_OK;
}

void loader_deinit(loader *l) {
    td_operation_free(l->ahead);
    for (size_t i = 0; i < l->n_tensors; i++) {
        free(l->keys[i]);
        td_release(l->tensors[i]);
    }
    free(l->keys);
    free(l->tensors);
}

/* ---- Tensors ---- */

static td_dtype final_dtype(const loader *l, td_dtype stored) {
    const td_dtype wanted = l->options.dtype;
    return (wanted == TD_QINT8 && stored == TD_INT8) || (wanted == TD_QUINT8 && stored == TD_UINT8) ? wanted : stored;
}

td_code loader_plan(loader_need *need, const loader *l, const char *key, const stored_tensor *t, td_status *st) {
    if (key && strlen(key) > TD_MAX_NAME_BYTES)
        return fail_invalid(st, "expected a key of at most %d bytes, got %zu", TD_MAX_NAME_BYTES, strlen(key));
    if (l->options.dtype && l->options.dtype != final_dtype(l, t->dtype))
        return fail_invalid(st, "it holds %s, not %s; only JSON is converted", td_dtype_name(t->dtype),
                            td_dtype_name(l->options.dtype));
    size_t file_bytes, least_bytes;
    TD_TRY(stored_measure(&file_bytes, &least_bytes, t, st));
    uint64_t *sum = t->dtype == TD_STRING ? &need->string_bytes : &need->device_bytes;
    *sum = saturating_sum(*sum, least_bytes);
    need->file_bytes = saturating_sum(need->file_bytes, file_bytes);
    return TD_OK;
}

/* The reply is not awaited for the host, where a put cannot run out of room and the next draft is being made. */
static td_code send_put(td_handle **out, loader *l, td_request *put, td_dtype dtype, td_status *st) {
    if (dtype != TD_STRING)
        td_request_add_text(put, "device", l->device, strlen(l->device));
    if (!is_for_host(l))
        return td_request_run(put, out, 1, st);
    const td_code code = td_request_submit(put, out, 1, st);
    td_request_free(put);
    return code;
}

td_code loader_commit(td_handle **out, loader *l, td_draft **draft, td_dtype dtype, const td_shape *shape,
                      td_status *st) {
    td_request *put = td_request_new(l->client, "Put");
    td_request_add_draft(put, "value", *draft, dtype, shape->dims, (size_t)shape->rank);
    *draft = NULL;
    return send_put(out, l, put, dtype, st);
}

size_t loader_draft_bytes(const loader *l, const stored_tensor *t) {
    const size_t size_bytes = t && t->dtype != TD_STRING ? (size_t)td_shape_count(&t->shape) * t->item_bytes : 0;
    return size_bytes > td_client_inline_bytes(l->client) ? size_bytes : 0;
}

static td_code ask_for_draft(loader *l, size_t size_bytes, td_status *st) {
    if (l->ahead && l->ahead_bytes == size_bytes)
        return TD_OK;
    td_operation_free(l->ahead);
    l->ahead = td_operation_new_draft(l->client, size_bytes, TD_NO_WAIT);
    l->ahead_bytes = size_bytes;
    td_operation_advance(l->ahead);
    return td_poll(l->client, st);
}

static td_code open_draft(td_draft **out, loader *l, size_t size_bytes, td_status *st) {
    TD_TRY(ask_for_draft(l, size_bytes, st));
    TD_TRY(td_operation_wait(l->ahead, st));
    *out = td_operation_take_draft(l->ahead);
    td_operation_free(l->ahead);
    l->ahead = NULL;
    return TD_OK;
}

static td_code read_small(td_handle **out, loader *l, source *from, const stored_tensor *t, td_status *st) {
    const size_t size_bytes = (size_t)td_shape_count(&t->shape) * t->item_bytes;
    FREED char *bytes = cleanup_alloc(size_bytes, 1);
    if (!bytes)
        return td_fail_memory(st, "a tensor");
    TD_TRY(stored_read_numbers(bytes, from, t, st));
    const td_data data = {final_dtype(l, t->dtype), (size_t)t->shape.rank, t->shape.dims, bytes, size_bytes};
    td_request *put = td_request_new(l->client, "Put");
    td_request_add_data(put, "value", &data);
    return send_put(out, l, put, data.dtype, st);
}

td_code loader_read(td_handle **out, loader *l, source *from, const stored_tensor *t, const stored_tensor *next,
                    td_status *st) {
    __attribute__((cleanup(cleanup_draft))) td_draft *draft = NULL;
    if (loader_draft_bytes(l, t))
        TD_TRY(open_draft(&draft, l, loader_draft_bytes(l, t), st));
    /* A load to a GPU needs room on the host for only one tensor at a time. */
    if (loader_draft_bytes(l, next) && is_for_host(l))
        TD_TRY(ask_for_draft(l, loader_draft_bytes(l, next), st));
    if (t->dtype == TD_STRING)
        TD_TRY(stored_read_strings(&draft, l->client, from, t, l->room_bytes, st));
    else if (draft)
        TD_TRY(stored_read_numbers(td_draft_bytes(draft), from, t, st));
    else
        return read_small(out, l, from, t, st);
    return loader_commit(out, l, &draft, final_dtype(l, t->dtype), &t->shape, st);
}

/* ---- The bundle ---- */

td_code loader_add_key(size_t *out, loader *l, const char *key, td_status *st) {
    if (l->n_tensors == l->capacity) {
        const size_t capacity = 2 * l->capacity + 64;
        char **keys = reallocarray(l->keys, capacity, sizeof *keys);
        l->keys = keys ? keys : l->keys;
        td_handle **tensors = keys ? reallocarray(l->tensors, capacity, sizeof *tensors) : NULL;
        if (!tensors)
            return td_fail_memory(st, "a bundle's keys");
        l->tensors = tensors;
        l->capacity = capacity;
    }
    if (!(l->keys[l->n_tensors] = strdup(key)))
        return td_fail_memory(st, "a bundle's keys");
    l->tensors[l->n_tensors] = NULL;
    *out = l->n_tensors++;
    return TD_OK;
}

td_code loader_make_bundle(td_handle **out, loader *l, json_t *metadata, td_status *st) {
    FREED td_pair *pairs = cleanup_alloc(json_object_size(metadata), sizeof *pairs);
    if (!pairs)
        return td_fail_memory(st, "metadata");
    size_t n = 0;
    const char *key;
    const json_t *value;
    json_object_foreach(metadata, key, value) { pairs[n++] = (td_pair){key, json_string_value(value)}; }
    return td_bundle_new(out, l->client, (const char *const *)l->keys, l->tensors, l->n_tensors, pairs, n, st);
}
