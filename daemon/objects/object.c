#include "daemon/objects/object.h"

#include "daemon/base/ledger.h"
#include "daemon/registry/handle.h"
#include "daemon/registry/names.h"

#include <string.h>

typedef struct {
    object object;
    td_code code;
    const char *message;
} failure;

static void drop_records(object *o) {
    for (name_entry *e = o->weak_names; e; e = e->next_weak)
        journal_drop(&e->saved);
    for (handle *h = LIST_FIRST(&o->handles); h; h = LIST_NEXT(h, link))
        journal_drop(&h->saved);
    journal_drop(&o->saved);
}

void object_withdraw(object *o) {
    o->withdrawn = true;
    journal_begin();
    drop_records(o);
    journal_end();
}

void object_forget(object *o) {
    o->withdrawn = false;
    journal_begin();
    drop_records(o);
    names_forget(o);
    journal_end();
}

void object_destroy(object *o) {
    if (!o->weak_names && !o->saved) {
        o->destroy(o);
        return;
    }
    journal_begin();
    object_forget(o);
    o->destroy(o);
    journal_end();
}

const char *object_kind_name(object_kind kind) {
    static const char *const kinds[] = {
        [OBJECT_TENSOR] = "a tensor",      [OBJECT_ARRAY] = "a TensorArray", [OBJECT_BUNDLE] = "a bundle",
        [OBJECT_QUEUE] = "a queue",        [OBJECT_DRAFT] = "a draft",       [OBJECT_VIEW] = "a view",
        [OBJECT_FAILURE] = "a lost value",
    };
    return kinds[kind];
}

static void destroy_failure(object *o) { ledger_free(container_of(o, failure, object)); }

object *failure_new(const td_status *cause) {
    static failure out_of_memory = {OBJECT(OBJECT_FAILURE, NULL), TD_RESOURCE_EXHAUSTED, "out of memory for an error"};
    const size_t message_bytes = strlen(cause->message) + 1;
    failure *f = ledger_malloc(sizeof *f + message_bytes);
    if (!f)
        return object_ref(&out_of_memory.object);
    *f = (failure){OBJECT(OBJECT_FAILURE, destroy_failure), cause->code, memcpy(f + 1, cause->message, message_bytes)};
    return &f->object;
}

const char *failure_message(const object *o) { return container_of(o, failure, object)->message; }

td_code failure_report(const object *o, td_status *st) {
    const failure *f = container_of(o, failure, object);
    return td_fail(st, f->code, "%s", f->message);
}
