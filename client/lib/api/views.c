/* Views: a copy of a tensor in this process's own memory, or an extent of shared memory. */
#include "client/lib/api/api.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

struct td_view {
    td_data data;
    td_extent extent;                 /* All zeros for a copy. */
    struct iovec own_pages;           /* A copy-on-write mapping of the extent, if there is one. */
    alignas(max_align_t) char copy[]; /* The bytes, padded, and then the shape. */
};

static td_data data_of(const td_info *info, const void *bytes) {
    return (td_data){info->dtype, info->rank, info->shape, bytes, info->size_bytes};
}

/* Leaves the bytes for the caller to fill if data.bytes is NULL. */
static td_code copy_view(td_view **out, td_data data, td_status *st) {
    const size_t padded_bytes = (data.size_bytes + sizeof(int64_t) - 1) & ~(sizeof(int64_t) - 1);
    const size_t shape_bytes = data.rank * sizeof *data.shape;
    td_view *view = data.size_bytes <= INT64_MAX ? malloc(sizeof *view + padded_bytes + shape_bytes) : NULL;
    if (!view)
        return td_fail_memory(st, "a view");
    *view = (td_view){.data = data};
    view->data.bytes = data.bytes ? memcpy(view->copy, data.bytes, data.size_bytes) : view->copy;
    view->data.shape = memcpy(view->copy + padded_bytes, data.shape, shape_bytes);
    *out = view;
    return TD_OK;
}

/* Attaches the extent, or else gives the request that maps its segment. */
static td_code try_to_attach(td_request **map, td_extent *extent, td_status *st) {
    TD_LOCK(extent->handle->client);
    TD_TRY(td_extent_attach(extent, st));
    *map = extent->mapping ? NULL : td_request_make_map(extent);
    return TD_OK;
}

static bool is_stale(td_handle *h) {
    TD_LOCK(h->client);
    return h->is_stale;
}

static td_code attach(td_extent *extent, td_status *st) {
    for (td_request *map;;) {
        TD_TRY(try_to_attach(&map, extent, st));
        if (extent->mapping)
            return TD_OK;
        const td_code code = td_request_run(map, NULL, 0, st);
        if (code == TD_CANCELLED || (code != TD_OK && !is_stale(extent->handle)))
            return code;
    }
}

/* Takes the handle. TD_ABORTED means that it is stale. */
static td_code map_view(td_view **out, td_handle *handle, td_status *st) {
    td_view *view = malloc(sizeof *view);
    if (!view) {
        td_release(handle);
        return td_fail_memory(st, "a view");
    }
    *view = (td_view){.extent.handle = handle};
    const td_code code = attach(&view->extent, st);
    if (code != TD_OK) {
        td_release(handle);
        free(view);
        return code;
    }
    view->data = data_of(&handle->description->info, td_extent_bytes(&view->extent));
    *out = view;
    return TD_OK;
}

static td_request *new_fetch(td_handle *tensor) {
    td_request *r = td_request_new(tensor->client, "Fetch");
    td_request_add_handle(r, "tensor", tensor);
    return r;
}

typedef struct {
    td_view *view;
    size_t n_filled;
} assembly;

static td_code take_piece(void *context, const Tensord__Reply *reply, int *fd, td_status *st) {
    (void)fd;
    assembly *a = context;
    const Tensord__Value *value = reply->n_outputs == 1 ? reply->outputs[0] : NULL;
    const size_t n = value && value->content_case == TENSORD__VALUE__CONTENT_DATA ? value->data.len : 0;
    if (n == 0 || n > a->view->data.size_bytes - a->n_filled)
        return td_fail(st, TD_INTERNAL, "expected the next piece of a tensor from the daemon, got %zu bytes", n);
    memcpy(a->view->copy + a->n_filled, value->data.data, n);
    a->n_filled += n;
    return TD_OK;
}

static td_code fetch_in_pieces(td_view **out, td_handle *tensor, td_status *st) {
    assembly a = {0};
    TD_TRY(copy_view(&a.view, data_of(&tensor->description->info, NULL), st));
    while (a.n_filled < a.view->data.size_bytes) {
        td_handle *piece;
        td_request *r = new_fetch(tensor);
        td_request_add_int(r, "offset", (int64_t)a.n_filled);
        td_request_set_hook(r, take_piece, &a);
        const td_code code = td_request_run(r, &piece, 1, st);
        if (code != TD_OK) {
            free(a.view);
            return code;
        }
        td_release(piece);
    }
    *out = a.view;
    return TD_OK;
}

/* Sets *stale if the daemon restarted before the memory was mapped. */
static td_code try_to_fetch(td_view **out, bool *stale, td_handle *tensor, td_status *st) {
    td_handle *fetched;
    *stale = false;
    td_code code = td_request_run(new_fetch(tensor), &fetched, 1, st);
    /* The daemon has no room on the host for a GPU's tensor, but this process may have. */
    const td_info *info = &tensor->description->info;
    if (code == TD_RESOURCE_EXHAUSTED && info->kind == TD_KIND_TENSOR && strcmp(info->device, "cpu") != 0)
        return fetch_in_pieces(out, tensor, st);
    TD_TRY(code);
    const td_description *d = fetched->description;
    if (!d->bytes) {
        code = map_view(out, fetched, st);
        *stale = code == TD_ABORTED;
        return code;
    }
    code = copy_view(out, data_of(&d->info, d->bytes), st);
    td_release(fetched);
    return code;
}

/* Says whether the tensor's bytes, or a view of them, came with a reply. */
static td_code look_at_hand(bool *has_bytes, td_handle **reply_view, td_handle *tensor, td_status *st) {
    TD_LOCK(tensor->client);
    TD_TRY(td_failure_report(tensor->client->ended, st));
    TD_TRY(td_handle_wait(tensor, st));
    td_handle_note_read(tensor);
    *has_bytes = tensor->description->bytes && !tensor->is_moved;
    *reply_view = tensor->is_moved || tensor->is_revoked ? NULL : td_reply_view_borrow(tensor);
    return TD_OK;
}

td_code td_tensor_data(td_view **out, td_handle *tensor, td_status *st) {
    bool has_bytes, stale = true;
    td_handle *reply_view;
    TD_TRY(look_at_hand(&has_bytes, &reply_view, tensor, st));
    td_code code = reply_view ? map_view(out, reply_view, st) : TD_ABORTED;
    if (code != TD_ABORTED)
        return code;
    if (has_bytes)
        return copy_view(out, data_of(&tensor->description->info, tensor->description->bytes), st);
    while (stale)
        code = try_to_fetch(out, &stale, tensor, st);
    return code;
}

static const void *map_private(td_view *view) {
    TD_LOCK(view->extent.handle->client);
    return td_extent_map_private(&view->own_pages, &view->extent);
}

td_code td_tensor_data_private(td_view **out, td_handle *tensor, td_status *st) {
    td_view *view;
    TD_TRY(td_tensor_data(&view, tensor, st));
    const void *own = view->extent.handle ? map_private(view) : view->copy;
    if (own) {
        view->data.bytes = own;
        *out = view;
        return TD_OK;
    }
    /* Without a descriptor or a mapping to spare, a copy serves. */
    const td_code code = copy_view(out, view->data, st);
    td_view_release(view);
    return code;
}

const td_data *td_view_data(const td_view *view) { return &view->data; }

void td_view_release(td_view *view) {
    if (view && view->own_pages.iov_base)
        munmap(view->own_pages.iov_base, view->own_pages.iov_len);
    if (view && view->extent.handle) {
        td_client *c = view->extent.handle->client;
        TD_LOCK(c);
        td_extent_detach(&view->extent);
        td_handle_unref(view->extent.handle);
        td_pump_send_releases(c);
    }
    free(view);
}
