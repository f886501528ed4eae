#include "client/lib/state/reply_view.h"

#include "client/lib/session/pump.h"

bool td_reply_view_is_wanted(const td_request *r) {
    return r->independent && (td_request_has_op(r, "QueueGet") || td_request_has_op(r, "Get") ||
                              td_request_has_op(r, "TensorArrayReadV3") || td_request_has_op(r, "Import"));
}

void td_reply_view_accept(td_request *r, const Tensord__Value *value) {
    td_handle *tensor = r->handles[0];
    td_handle *view = tensor && tensor->refs > 0 && !tensor->moved ? td_handle_new(r, 0, r->view) : NULL;
    if (!view) {
        td_connection_release(r->client, r->view, true);
        return;
    }
    view->request = NULL;
    Tensord__Value seen = *value;
    seen.kind = TENSORD__KIND__KIND_VIEW;
    if (td_description_new(&view->description, NULL, &seen, NULL) == TD_OK)
        tensor->view = view;
    else
        td_handle_unref(view);
}

/* A forked child's connection has a copy of each tensor's handle, but no views. */
static bool is_good(const td_handle *view) {
    return td_handle_is_in_daemon(view) && view->number > view->client->last_inherited_handle;
}

td_handle *td_reply_view_borrow(td_handle *tensor) {
    if (!tensor->view || !is_good(tensor->view))
        return NULL;
    tensor->view->refs++;
    return tensor->view;
}

bool td_reply_view_drop(td_handle *tensor) {
    td_handle *view = tensor->view;
    tensor->view = NULL;
    const bool is_read = view->refs > 1 && is_good(view);
    /* This frees nothing while the tensor's handle lasts, so it can ride with that handle's release or move. */
    if (view->refs == 1 && is_good(view)) {
        td_connection_release(view->client, view->number, false);
        view->gone = true;
    }
    td_handle_unref(view);
    return is_read;
}
