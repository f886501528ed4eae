/* The verbs that let a client map a GPU's memory. The driver keeps that memory for as long as any process has it
 * mapped, and the device never reuses it. So all that could change a view is forwarding, which the view's references
 * prevent. The view's reference to the buffer also keeps a compaction from refunding that. */
#include "daemon/base/bookkeeping.h"
#include "daemon/objects/mapped_range.h"
#include "daemon/verbs/verbs.h"

typedef struct {
    mapped_range range;
    buffer *buffer;         /* A compaction that was under way may have given the tensor another buffer. */
    const session *session; /* No other session can hold a view, so the session outlives the view. */
} gpu_view;

static void destroy_view(object *o) {
    gpu_view *view = container_of(mapped_range_of(o), gpu_view, range);
    view->buffer->has_escaped |= view->session->closing;
    buffer_unref(view->buffer);
    tensor_unref(view->range.tensor);
    bookkeeping_free(view);
}

static const object_methods gpu_view_methods = {destroy_view, mapped_range_describe, .visit = mapped_range_visit};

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
    gpu_view *view = bookkeeping_malloc(sizeof *view);
    if (!view)
        return td_fail_memory(st, "a view");
    *view = (gpu_view){
        {.object = OBJECT(OBJECT_VIEW, &gpu_view_methods), .tensor = tensor_ref(t)}, buffer_ref(t->buffer), c->session};
    TD_TRY(call_return_new(c, &view->range.object, st));
    c->reply.message.offset = t->offset_bytes;
    plan_export(&c->plan, (device_export){t->buffer, &c->reply.descriptor, &c->reply.message.number});
    return TD_OK;
}
