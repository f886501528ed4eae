#include "daemon/objects/object.h"

#include "daemon/base/bookkeeping.h"

#include <string.h>

typedef struct {
    object object;
    td_code code;
    const char *message;
} failure;

void (*object_on_saved)(object *o), (*object_on_destroy)(object *o);

/* A container's record goes last, since those of its slots or items refer to it. */
static void destroy_in_turns(void *context) {
    object *o = context;
    journal_key own = o->saved;
    o->methods->destroy(o);
    journal_drop(&own);
}

static void destroy_large(object *o) {
    const journal_key own = object_is(o, CONTAINER_KINDS) ? o->saved : 0;
    o->saved = own ? 0 : o->saved;
    object_on_destroy(o);
    o->saved = own;
    chore_run_cleanup(destroy_in_turns, o);
}

size_t object_count_held(const object *o) {
    if (!o->methods->visit)
        return 0;
    const object_description about = o->methods->describe(o);
    return (size_t)(about.length - about.first_index);
}

void object_destroy(object *o) {
    if (LIST_EMPTY(&o->weak_names) && !o->saved && !o->methods->visit) {
        o->methods->destroy(o);
    } else if (chore_is_needed(object_count_held(o))) {
        destroy_large(o);
    } else {
        journal_begin(); /* This also keeps a chore from pausing in the middle of whatever let the object go. */
        if (o->saved || !LIST_EMPTY(&o->weak_names))
            object_on_destroy(o);
        o->methods->destroy(o);
        journal_end();
    }
}

const char *object_kind_name(object_kind kind) {
#define KIND_NAME(NAME, prefix, name, role) name,
    static const char *const names[] = {OBJECT_KINDS(KIND_NAME) "a lost value"};
    return names[kind];
}

journal_key object_save(object *o) {
    if (!o->saved)
        o->methods->save(o);
    return o->saved;
}

void object_put_record(object *o) {
    const bool is_new = !o->saved;
    journal_put(&o->saved);
    if (is_new)
        object_on_saved(o);
}

void object_save_as_lost(object *o) {
    journal_start(JOURNAL_LOST);
    object_put_record(o);
}

static failure *failure_of(const object *o) { return object_as(o, KIND(FAILURE)); }
static void destroy_failure(object *o) { bookkeeping_free(o); }
static const object_methods failure_methods = {.destroy = destroy_failure, .save = object_save_as_lost};

object *failure_new(const td_status *cause) {
    static failure out_of_memory = {OBJECT(OBJECT_FAILURE, &failure_methods), TD_RESOURCE_EXHAUSTED,
                                    "out of memory for an error"};
    const size_t message_bytes = strlen(cause->message) + 1;
    failure *f = bookkeeping_malloc(sizeof *f + message_bytes);
    if (!f)
        return object_ref(&out_of_memory.object);
    *f = (failure){OBJECT(OBJECT_FAILURE, &failure_methods), cause->code, memcpy(f + 1, cause->message, message_bytes)};
    return &f->object;
}

const char *failure_message(const object *o) { return failure_of(o)->message; }

td_code failure_report(const object *o, td_status *st) {
    return td_fail(st, failure_of(o)->code, "%s", failure_message(o));
}
