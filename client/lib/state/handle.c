#include "client/lib/state/handle.h"

#include "client/lib/state/request.h"

td_handle *td_handle_new(td_request *r, size_t index, uint64_t number) {
    td_handle *h = td_free_list_take(&r->client->free_handles, sizeof *h);
    if (!h)
        return NULL;
    *h = (td_handle){.client = r->client, .number = number, .refs = 1, .request = r, .index = index, .op = r->op};
    h->client->refs++;
    LIST_INSERT_HEAD(&h->client->handles, h, link);
    return h;
}

bool td_handle_is_resolved(const void *handle) {
    const td_handle *h = handle;
    /* An item of a bundle is described before its request ends. Other outputs may be too, but only in part. */
    return !h->request || h->request->state != TD_REQUEST_PENDING || (h->description && !h->request->n_described);
}

td_code td_handle_check(const td_handle *h, td_status *st) {
    const td_forks *forks = &h->client->forks;
    if (h->is_revoked)
        return td_failure_report(h->failure, st);
    return h->number > forks->last_lost_handle ? TD_OK : td_failure_report(forks->loss, st);
}

/* ---- Releasing ---- */

/* Whether the handle may be keeping much memory from others. */
static bool release_is_urgent(const td_handle *h) {
    const td_description *d = h->description;
    if (d)
        return d->info.kind != TD_KIND_TENSOR || d->large;
    /* In a pipeline, the release leaves with the queued request that makes or uses the handle. Sending at once would
     * take that request along, and so make the release of its own output urgent in turn. */
    const td_outbox *outbox = td_client_outbox(h->client);
    const uint64_t tried_bytes = outbox->sent_bytes + outbox->refused_bytes;
    return h->request && !td_handle_is_resolved(h) && h->request->position <= tried_bytes && h->last_use <= tried_bytes;
}

static void free_if_unused(td_handle *h) {
    if (h->refs > 0 || h->n_users > 0)
        return;
    LIST_REMOVE(h, link);
    if (h->request)
        h->request->handles[h->index] = NULL;
    h->client->refs--;
    td_failure_unref(h->failure);
    td_description_unref(h->description);
    td_contents_free(h->contents);
    td_free_list_give(&h->client->free_handles, h);
}

/* A tensor whose view `is_read` frees nothing, so its release is not urgent. */
static void unref(td_handle *h, bool is_read) {
    if (h->refs == 1 && td_handle_is_in_daemon(h)) {
        /* The daemon may have made a view whose reply this process never reads. */
        if (h->request && h->request->reply_view && !h->description)
            td_outbox_release(td_client_outbox(h->client), h->request->reply_view, false);
        td_outbox_release(td_client_outbox(h->client), h->number, !is_read && release_is_urgent(h));
    }
    h->refs--;
    free_if_unused(h);
}

void td_handle_unref(td_handle *h) {
    if (h)
        unref(h, h->refs == 1 && td_reply_view_drop(h));
}

void td_handle_unuse(td_handle *h) {
    h->n_users--;
    free_if_unused(h);
}

/* ---- Views that come with a reply ---- */

void td_reply_view_accept(td_request *r, const Tensord__Value *value) {
    td_handle *tensor = r->handles[0];
    td_handle *view = tensor && tensor->refs > 0 && !tensor->is_moved ? td_handle_new(r, 0, r->reply_view) : NULL;
    if (!view) {
        td_outbox_release(td_client_outbox(r->client), r->reply_view, true);
        return;
    }
    view->request = NULL;
    Tensord__Value seen = *value;
    seen.kind = TENSORD__KIND__KIND_VIEW;
    if (td_description_new(&view->description, NULL, &seen, NULL) == TD_OK)
        tensor->reply_view = view;
    else
        td_handle_unref(view);
}

/* A forked child's connection has a copy of each tensor's handle, but no views. */
static bool is_good(const td_handle *view) { return td_handle_is_in_daemon(view) && !td_handle_is_inherited(view); }

td_handle *td_reply_view_borrow(td_handle *tensor) {
    if (!tensor->reply_view || !is_good(tensor->reply_view))
        return NULL;
    tensor->reply_view->refs++;
    return tensor->reply_view;
}

bool td_reply_view_drop(td_handle *tensor) {
    td_handle *view = tensor->reply_view;
    if (!view)
        return false;
    tensor->reply_view = NULL;
    const bool is_read = view->refs > 1 && is_good(view);
    /* The view's release frees nothing while the tensor's handle lasts, so it can wait for a ride. */
    if (view->refs == 1 && is_good(view)) {
        td_outbox_release(td_client_outbox(view->client), view->number, false);
        view->is_gone = true;
    }
    unref(view, false);
    return is_read;
}
