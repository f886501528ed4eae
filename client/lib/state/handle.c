#include "client/lib/state/handle.h"

#include "client/lib/base/deadline.h"
#include "client/lib/session/pump.h"
#include "client/lib/session/session.h"
#include "client/lib/state/reply_view.h"
#include "client/lib/state/request.h"

#include <stdlib.h>

td_handle *td_handle_new(td_request *r, size_t index, uint64_t number) {
    td_handle *h = td_spares_take(&r->client->spare_handles, sizeof *h);
    if (!h)
        return NULL;
    *h = (td_handle){.client = r->client, .number = number, .refs = 1, .request = r, .index = index};
    h->client->refs++;
    LIST_INSERT_HEAD(&h->client->handles, h, link);
    return h;
}

static bool is_resolved(const void *handle) {
    const td_handle *h = handle;
    /* An item of a bundle is described before its request ends. Other outputs may be too, but only in part. */
    return !h->request || h->request->state != TD_REQUEST_PENDING || (h->description && !h->request->n_described);
}

/* Whether the handle may be keeping much memory from others. */
static bool release_is_urgent(const td_handle *h) {
    const td_description *d = h->description;
    if (d)
        return d->info.kind != TD_KIND_TENSOR || d->large;
    /* In a pipeline, the release leaves with the queued request that makes or uses the handle. Sending at once would
     * take that request along, and so make the release of its own output urgent in turn. */
    const uint64_t tried_bytes = h->client->sent_bytes + h->client->refused_bytes;
    return h->request && !is_resolved(h) && h->request->position <= tried_bytes && h->last_use <= tried_bytes;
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
    td_spares_give(&h->client->spare_handles, h);
}

void td_handle_unref(td_handle *h) {
    const bool is_read = h->refs == 1 && h->view && td_reply_view_drop(h);
    /* The daemon may have made a view whose reply this process never reads. */
    if (h->refs == 1 && h->request && h->request->view && !h->description && td_handle_is_in_daemon(h))
        td_connection_release(h->client, h->request->view, false);
    if (h->refs == 1 && td_handle_is_in_daemon(h))
        td_connection_release(h->client, h->number, !is_read && release_is_urgent(h));
    h->refs--;
    free_if_unused(h);
}

void td_handle_unuse(td_handle *h) {
    h->n_users--;
    free_if_unused(h);
}

void td_handle_revoke(td_handle *h, td_failure *failure) {
    h->revoked = true;
    if (!h->failure)
        h->failure = td_failure_ref(failure);
}

void td_release(td_handle *handle) {
    if (!handle)
        return;
    td_client *c = handle->client;
    td_client_lock(c);
    td_handle_unref(handle);
    /* After a resume that failed, the daemon keeps this handle until it hears which are left. */
    if (c->urgent && c->fd < 0 && c->session.outage)
        (void)td_session_reconnect(c, NULL);
    td_connection_send_releases(c);
    td_client_unlock(c);
}

td_code td_handle_check(const td_handle *h, td_status *st) {
    if (h->revoked)
        return td_failure_report(h->failure, st);
    return h->number > h->client->last_lost_handle ? TD_OK : td_failure_report(h->client->loss, st);
}

td_code td_handle_wait(td_handle *h, td_status *st) {
    td_connection_wait(h->client, is_resolved, h, TD_NEVER);
    if (h->request)
        h->request->seen = true;
    return td_failure_report(h->failure, st);
}

td_code td_handle_info(const td_info **out, td_handle *handle, td_status *st) {
    td_client_lock(handle->client);
    const td_code code = td_handle_wait(handle, st);
    if (code == TD_OK)
        *out = &handle->description->info;
    td_client_unlock(handle->client);
    return code;
}
