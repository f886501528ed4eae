#include "tests/fuzz/support/stand_in.h"

#include "client/lib/bindings.h"
#include "proto/protocol.h"
#include "proto/shape.h"
#include "proto/text.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

enum { BUDGET_BYTES = 128 << 10, INLINE_BYTES = 24 };

/* A draft, a view, a request and an operation are handles too. */
struct td_handle {
    size_t refs;
    td_info info;
    td_shape shape;
    td_data data;
    td_bundle bundle;
    td_handle **items;
};

static size_t n_objects;
size_t stand_in_count(void) { return n_objects; }

static void *zeros(size_t n, size_t item_bytes) {
    void *memory = calloc(n, item_bytes); /* NOLINT(clang-analyzer-optin.portability.*): ASan watches 0 bytes too. */
    REQUIRE(memory);
    return memory;
}

static td_handle *handle_new(td_kind kind) {
    td_handle *h = zeros(1, sizeof *h);
    *h = (td_handle){.refs = 1, .info = {.kind = kind, .device = "cpu", .shape = h->shape.dims}};
    n_objects++;
    return h;
}

static td_handle *handle_ref(td_handle *h) {
    h->refs++;
    return h;
}

void td_release(td_handle *handle) { /* NOLINT(misc-no-recursion): a bundle holds no bundle. */
    if (!handle || --handle->refs)
        return;
    for (size_t i = 0; i < handle->bundle.n_entries; i++) {
        free((char *)handle->bundle.entries[i]->name);
        free((td_entry *)handle->bundle.entries[i]);
        td_release(handle->items[i]);
    }
    for (size_t i = 0; i < handle->bundle.n_metadata; i++) {
        free((char *)handle->bundle.metadata[i].key);
        free((char *)handle->bundle.metadata[i].value);
    }
    free((void *)handle->bundle.entries);
    free((void *)handle->bundle.metadata);
    free((void *)handle->data.bytes);
    free(handle->items);
    free(handle);
    n_objects--;
}

td_code td_handle_info(const td_info **out, td_handle *handle, td_status *st) {
    (void)st;
    *out = &handle->info;
    return TD_OK;
}

/* ---- The client ---- */

size_t td_client_inline_bytes(const td_client *client) {
    (void)client;
    return INLINE_BYTES;
}

td_code td_poll(td_client *client, td_status *st) {
    (void)client, (void)st;
    return TD_OK;
}

td_code td_stats(td_client *client, void (*visit)(void *, const td_counter *), void *context, td_status *st) {
    (void)client, (void)st;
    visit(context, &(td_counter){"bytes_limit", BUDGET_BYTES});
    return TD_OK;
}

td_code td_devices(td_client *client, void (*visit)(void *, const td_device *), void *context, td_status *st) {
    (void)client, (void)visit, (void)context, (void)st;
    abort();
}

/* ---- Tensors ---- */

static void allocate(td_handle *h, size_t size_bytes) {
    REQUIRE(size_bytes <= BUDGET_BYTES);
    h->data.bytes = zeros(size_bytes, 1);
    h->info.size_bytes = h->data.size_bytes = size_bytes;
}

static void check_elements(const td_data *d, size_t count) {
    const uint8_t *bytes = d->bytes;
    size_t at = count * td_dtype_size(d->dtype);
    for (size_t i = 0; d->dtype == TD_STRING && i < count; i++) {
        uint32_t length;
        REQUIRE(at + sizeof length <= d->size_bytes);
        memcpy(&length, bytes + at, sizeof length);
        at += sizeof length + length;
    }
    REQUIRE(at == d->size_bytes);
    for (size_t i = 0; d->dtype == TD_BOOL && i < count; i++)
        REQUIRE(bytes[i] <= 1);
}

static void set_tensor(td_handle *h, const td_data *data) {
    REQUIRE(td_dtype_name(data->dtype));
    REQUIRE_OK(td_shape_init(&h->shape, data->shape, data->rank, &st));
    REQUIRE_OK(td_shape_bytes(&(size_t){0}, &h->shape,
                              data->dtype == TD_STRING ? sizeof(char *) : td_dtype_size(data->dtype), &st));
    check_elements(data, (size_t)td_shape_count(&h->shape));
    allocate(h, data->size_bytes);
    memcpy((void *)h->data.bytes, data->bytes, data->size_bytes);
    h->info.dtype = h->data.dtype = data->dtype;
    h->info.rank = h->data.rank = data->rank;
    h->data.shape = h->shape.dims;
}

td_code td_put(td_handle **out, td_client *client, const td_data *data, const td_put_options *options, td_status *st) {
    (void)client, (void)options, (void)st;
    set_tensor(*out = handle_new(TD_KIND_TENSOR), data);
    return TD_OK;
}

td_code td_tensor_data(td_view **out, td_handle *tensor, td_status *st) {
    (void)st;
    *out = (td_view *)handle_ref(tensor);
    return TD_OK;
}

const td_data *td_view_data(const td_view *view) { return &((const td_handle *)view)->data; }
void td_view_release(td_view *view) { td_release((td_handle *)view); }

td_code td_draft_new(td_draft **out, td_client *client, size_t size_bytes, td_status *st) {
    (void)client, (void)st;
    td_handle *h = handle_new(TD_KIND_TENSOR);
    allocate(h, size_bytes);
    *out = (td_draft *)h;
    return TD_OK;
}

td_operation *td_operation_new_draft(td_client *client, size_t size_bytes, int64_t room_ms) {
    (void)room_ms;
    td_draft *draft;
    td_draft_new(&draft, client, size_bytes, NULL);
    return (td_operation *)draft;
}

td_progress td_operation_advance(td_operation *op) { return (void)op, TD_OPERATION_HAS_ENDED; }

td_code td_operation_wait(td_operation *op, td_status *st) {
    (void)op, (void)st;
    return TD_OK;
}

td_draft *td_operation_take_draft(td_operation *op) { return (td_draft *)handle_ref((td_handle *)op); }
void td_operation_free(td_operation *op) { td_release((td_handle *)op); }
void *td_draft_bytes(td_draft *draft) { return (void *)((td_handle *)draft)->data.bytes; }
void td_draft_abort(td_draft *draft) { td_release((td_handle *)draft); }

/* ---- Put, which takes effect as its argument is added ---- */

td_request *td_request_new(td_client *client, const char *op) {
    (void)client;
    REQUIRE(strcmp(op, "Put") == 0);
    return (td_request *)handle_new(TD_KIND_TENSOR);
}

void td_request_add_text(td_request *r, const char *name, const char *text, size_t length) {
    (void)r, (void)text, (void)length;
    REQUIRE(strcmp(name, "device") == 0);
}

void td_request_add_data(td_request *r, const char *name, const td_data *data) {
    (void)name;
    set_tensor((td_handle *)r, data);
}

void td_request_add_draft(td_request *r, const char *name, td_draft *draft, td_dtype dtype, const int64_t *shape,
                          size_t rank) {
    const td_data *filled = &((td_handle *)draft)->data;
    td_request_add_data(r, name, &(td_data){dtype, rank, shape, filled->bytes, filled->size_bytes});
    td_draft_abort(draft);
}

td_code td_request_submit(td_request *r, td_handle **outputs, size_t n_outputs, td_status *st) {
    (void)n_outputs, (void)st;
    *outputs = handle_ref((td_handle *)r);
    return TD_OK;
}

td_code td_request_run(td_request *r, td_handle **outputs, size_t n_outputs, td_status *st) {
    (void)n_outputs, (void)st;
    *outputs = (td_handle *)r;
    return TD_OK;
}

void td_request_free(td_request *r) { td_release((td_handle *)r); }

/* ---- Bundles ---- */

static char *copy_text(const char *text, size_t most_bytes) {
    REQUIRE(strlen(text) <= most_bytes && td_text_is_valid(text, strlen(text)));
    return strdup(text);
}

td_code td_bundle_new(td_handle **out, td_client *client, const char *const *keys, td_handle *const *tensors,
                      size_t n_tensors, const td_pair *metadata, size_t n_metadata, td_status *st) {
    (void)client, (void)st;
    td_handle *h = *out = handle_new(TD_KIND_BUNDLE);
    td_entry **entries = zeros(n_tensors, sizeof *entries);
    td_pair *pairs = zeros(n_metadata, sizeof *pairs);
    h->items = zeros(n_tensors, sizeof *h->items);
    for (size_t i = 0; i < n_tensors; i++) {
        for (size_t k = 0; k < i; k++)
            REQUIRE(strcmp(keys[i], keys[k]) != 0);
        h->items[i] = handle_ref(tensors[i]);
        entries[i] = zeros(1, sizeof **entries);
        *entries[i] = (td_entry){.name = copy_text(keys[i], TD_MAX_NAME_BYTES), .info = &tensors[i]->info};
    }
    for (size_t i = 0; i < n_metadata; i++)
        pairs[i] = (td_pair){copy_text(metadata[i].key, TD_MAX_NAME_BYTES),
                             copy_text(metadata[i].value, TD_MAX_METADATA_BYTES)};
    h->bundle = (td_bundle){(const td_entry *const *)entries, n_tensors, pairs, n_metadata};
    return TD_OK;
}

td_code td_bundle_contents(const td_bundle **out, td_handle *bundle, td_status *st) {
    (void)st;
    *out = &bundle->bundle;
    return TD_OK;
}

td_code td_bundle_item(td_handle **out, td_handle *bundle, const char *key, td_status *st) {
    (void)st;
    size_t i = 0;
    while (strcmp(bundle->bundle.entries[i]->name, key) != 0)
        i++;
    *out = handle_ref(bundle->items[i]);
    return TD_OK;
}

bool stand_in_equal(const td_handle *a, const td_handle *b) { /* NOLINT(misc-no-recursion): as td_release. */
    if (a->info.kind != b->info.kind)
        return false;
    if (a->info.kind == TD_KIND_TENSOR)
        return a->data.dtype == b->data.dtype && td_shape_equal(&a->shape, &b->shape) &&
               a->data.size_bytes == b->data.size_bytes && !memcmp(a->data.bytes, b->data.bytes, a->data.size_bytes);
    const td_bundle *x = &a->bundle, *y = &b->bundle;
    bool equal = x->n_entries == y->n_entries && x->n_metadata == y->n_metadata;
    for (size_t i = 0; equal && i < x->n_entries; i++)
        equal = !strcmp(x->entries[i]->name, y->entries[i]->name) && stand_in_equal(a->items[i], b->items[i]);
    for (size_t i = 0; equal && i < x->n_metadata; i++)
        equal = !strcmp(x->metadata[i].key, y->metadata[i].key) && !strcmp(x->metadata[i].value, y->metadata[i].value);
    return equal;
}
