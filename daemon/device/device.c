#include "daemon/device/device.h"

#include "proto/text.h"

#include <stdio.h>
#include <string.h>

void buffer_init(buffer *b, device *d) {
    b->device = d;
    b->refs = 1;
    b->slices = NULL;
    b->usage_stamp = 0;
    b->has_escaped = false;
    d->buffers_allocated++;
}

td_code buffer_new(buffer **out, device *d, size_t size, td_status *st) {
    TD_TRY(d->methods->allocate(out, d, size, st));
    buffer_init(*out, d);
    return TD_OK;
}

buffer *buffer_ref(buffer *b) {
    if (b)
        b->refs++;
    return b;
}

buffer *buffer_unref(buffer *b) {
    if (b && --b->refs == 0)
        b->device->methods->free(b);
    return NULL;
}

bool buffer_is_mapped(buffer *b) {
    return b->has_escaped || (b->device->methods->is_leased && b->device->methods->is_leased(b));
}

bool buffer_is_exclusive(buffer *b) { return b->refs == 1 && !buffer_is_mapped(b); }

size_t device_charge(const device *d, size_t size) {
    return d->methods->charge && size > 0 && size <= d->limit_bytes ? d->methods->charge(d, size) : size;
}

void device_say_full(const device *d, size_t size, size_t spare_bytes, td_status *st) {
    char spare[64] = "";
    if (spare_bytes)
        snprintf(spare, sizeof spare, ", with %s to spare,", TD_SIZE_TEXT(spare_bytes));
    td_status_set(st, TD_RESOURCE_EXHAUSTED, "no room for %s%s on %s: %s of the %s budget (%s) is in use",
                  TD_SIZE_TEXT(size), spare, d->name, TD_SIZE_TEXT(d->in_use_bytes), TD_SIZE_TEXT(d->limit_bytes),
                  strcmp(d->name, "cpu") == 0 ? "--memory" : "--gpu-memory");
    const size_t charge = device_charge(d, size);
    if (st && charge > size && d->in_use_bytes + size <= d->limit_bytes)
        td_status_set(st, st->code, "%s, and it would take %s", st->message, TD_SIZE_TEXT(charge));
}

bool device_submit(device *d, device_work *work) {
    d->jobs_run += work->n_jobs;
    for (size_t i = 0; i < work->n_uploads; i++)
        d->bytes_uploaded += work->uploads[i].size_bytes;
    for (size_t i = 0; i < work->n_downloads; i++)
        d->bytes_downloaded += work->downloads[i].size_bytes;
    return d->methods->submit(d, work);
}
