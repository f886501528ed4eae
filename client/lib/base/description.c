#include "client/lib/base/description.h"

#include "proto/shape.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 256 };

/* Users size their reads by the shape, so it must agree with the bytes. */
static td_code check_value(const Tensord__Value *value, td_status *st) {
    const bool is_readable = value->content_case != TENSORD__VALUE__CONTENT__NOT_SET && value->dtype != TD_DTYPE_NONE;
    if (value->kind != TENSORD__KIND__KIND_TENSOR && !is_readable)
        return TD_OK;
    td_shape shape;
    size_t size_bytes;
    const size_t element_bytes = td_dtype_size((td_dtype)value->dtype);
    TD_TRY(td_shape_init(&shape, value->shape, value->n_shape, st));
    TD_TRY(td_shape_bytes(&size_bytes, &shape, element_bytes ? element_bytes : 1, st));
    if (element_bytes && size_bytes != value->size_bytes)
        return td_fail(st, TD_INTERNAL, "expected %zu bytes for shape %s in a reply, got %" PRIu64, size_bytes,
                       TD_SHAPE_TEXT(&shape), value->size_bytes);
    return TD_OK;
}

static void *append(char **end, const void *bytes, size_t n) {
    void *copy = *end;
    if (n)
        memcpy(copy, bytes, n);
    *end += n;
    return copy;
}

td_info td_info_of(const Tensord__Value *value) {
    return (td_info){.kind = (td_kind)value->kind,
                     .dtype = (td_dtype)value->dtype,
                     .rank = value->n_shape,
                     .shape = value->shape,
                     .size_bytes = value->size_bytes,
                     .device = *value->device ? value->device : "cpu",
                     .version = value->version};
}

td_code td_description_new(td_description **out, td_free_list *free_list, const Tensord__Value *value, td_status *st) {
    TD_TRY(check_value(value, st));
    const bool has_data = value->content_case == TENSORD__VALUE__CONTENT_DATA && value->data.len == value->size_bytes;
    const size_t shape_bytes = value->n_shape * sizeof *value->shape, data_bytes = has_data ? value->data.len : 0;
    const td_info info = td_info_of(value);
    const size_t device_bytes = strlen(info.device) + 1;
    const size_t size_bytes = sizeof(td_description) + shape_bytes + device_bytes + data_bytes;
    td_free_list *home = size_bytes <= BLOCK_BYTES ? free_list : NULL;
    td_description *d = home ? td_free_list_take(home, BLOCK_BYTES) : malloc(size_bytes);
    if (!d)
        return td_fail_memory(st, "a handle");

    *d = (td_description){.info = info, .refs = 1, .home = home, .large = value->large};
    char *end = (char *)(d + 1);
    d->info.shape = append(&end, value->shape, shape_bytes);
    d->info.device = append(&end, info.device, device_bytes);
    if (has_data)
        d->bytes = append(&end, value->data.data, data_bytes);
    if (value->content_case == TENSORD__VALUE__CONTENT_LOCATION) {
        d->located = true;
        d->fresh = value->location->fresh;
        d->segment = value->location->segment;
        d->offset = value->location->offset;
    }
    *out = d;
    return TD_OK;
}

void td_description_unref(td_description *d) {
    if (!d || --d->refs > 0)
        return;
    if (d->home)
        td_free_list_give(d->home, d);
    else
        free(d);
}
