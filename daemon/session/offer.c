#include "daemon/session/offer.h"

#include "daemon/objects/mapped_range.h"

/* A view that nobody may ever read must not use up the handles that a client needs. */
enum { SHARE_OF_HANDLES = 8 };

static bool suits(const call *c, const object *o) {
    if (o->kind != OBJECT_TENSOR || tensor_of(o)->device != c->plan.host)
        return false;
    const size_t size_bytes = tensor_wire_range(tensor_of(o)).size_bytes;
    /* An unasked view of a small slice would keep its buffer from being compacted. */
    return size_bytes > c->service->config->inline_bytes && size_bytes > c->request->fetch_bytes &&
           !tensor_is_small_part(tensor_of(o));
}

bool add_view(const call *c) {
    session *s = c->session;
    if (!s->lessee || c->n_outputs != 1 || !c->output_handles[0]->listed || !suits(c, c->outputs[0]))
        return false;
    if (handle_find(&s->handles, c->request->view) ||
        table_count(&s->handles) >= c->service->config->max_handles / SHARE_OF_HANDLES)
        return false;
    mapped_range *view;
    handle *h;
    if (view_new(&view, tensor_of(c->outputs[0]), s->lessee, NULL) != TD_OK)
        return false;
    if (handle_new(&h, &s->handles, c->request->view, NULL) != TD_OK) {
        object_unref(&view->object);
        return false;
    }
    session_set_handle(s, h, &view->object);
    handle_unref(h);
    return true;
}
