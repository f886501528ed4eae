/* The verbs that let a client map a GPU's memory. The driver keeps that memory for as long as any process has it
 * mapped, and the device never reuses it. So all that could change a view is forwarding, which the view's references
 * prevent. The view's reference to the buffer also keeps a compaction from refunding that. */
#include "daemon/objects/mapped_range.h"
#include "daemon/verbs/verbs.h"

static td_code check_on_cuda(const tensor *t, td_status *st) {
    if (!t->device->has_uuid)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a tensor on a CUDA device, got one on %s", t->device->name);
    return TD_OK;
}

td_code verb_identify_gpu(call *c, td_status *st) {
    const tensor *t = arg_tensor(&c->op, "tensor");
    TD_TRY(check_on_cuda(t, st));
    c->reply.message.uuid = (ProtobufCBinaryData){sizeof t->device->uuid, t->device->uuid};
    return TD_OK;
}

td_code verb_map_gpu(call *c, td_status *st) {
    tensor *t = arg_tensor(&c->op, "tensor");
    TD_TRY(check_on_cuda(t, st));
    if (!t->buffer)
        return td_fail(st, TD_UNIMPLEMENTED, "the tensor has no memory to share");
    TD_TRY(c->session->transport->check_room_for_descriptor(c->session, st));
    mapped_range *view;
    TD_TRY(view_new(&view, t, NULL, st));
    view->on_gpu = buffer_ref(t->buffer);
    view->is_closing = &c->session->closing;
    TD_TRY(call_return_new(c, &view->object, st));
    c->reply.message.offset = t->offset_bytes;
    plan_export(&c->plan, (device_export){t->buffer, &c->reply.descriptor, &c->reply.message.number});
    return TD_OK;
}
