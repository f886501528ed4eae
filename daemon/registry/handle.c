#include "daemon/registry/handle.h"

#include "proto/free_list.h"

TD_LISTED_FREE_LIST(free_handles)

td_code handle_new(handle **out, table *handles, uint64_t number, td_status *st) {
    handle *h = td_free_list_take(&free_handles, sizeof *h);
    if (!h)
        return td_fail_memory(st, "a handle");
    *h = (handle){.number = number, .refs = 2, .listed = true};
    table_add(handles, &h->entry, &h->number, sizeof h->number);
    bookkeeping_charge(sizeof *h);
    *out = h;
    return TD_OK;
}

void handle_set(handle *h, object *o, const saved_client *owner) {
    h->object = o;
    if (!h->listed)
        return;
    h->owner = owner;
    LIST_INSERT_HEAD(&o->handles, h, link);
    handle_save(h);
}

void handle_unlist(table *handles, handle *h) {
    if (!h->listed)
        return;
    h->listed = false;
    journal_drop(&h->saved);
    if (h->owner)
        LIST_REMOVE(h, link);
    h->owner = NULL;
    table_remove(handles, &h->entry);
    handle_unref(h);
}

void handle_unref(handle *h) {
    if (--h->refs > 0)
        return;
    object_unref(h->object);
    bookkeeping_refund(sizeof *h);
    td_free_list_give(&free_handles, h);
}

void handle_save(handle *h) {
    const saved_client *of = h->owner;
    if (of && h->object->saved)
        JOURNAL_PUT(&h->saved, JOURNAL_HANDLE, of->session, of->origin, (uint64_t)of->pid, of->uid, h->number,
                    h->object->saved);
}
