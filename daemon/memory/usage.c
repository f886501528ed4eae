#include "daemon/memory/usage.h"

#include "daemon/objects/tensor.h"

usage usage_start(const device *d) {
    static uint64_t n_taken;
    return (usage){d, ++n_taken, UINT64_MAX};
}

usage usage_without(const usage *earlier) {
    usage c = usage_start(earlier->device);
    c.ignored_stamp = earlier->stamp;
    return c;
}

/* Containers have stamps too, or a container with many holders would be walked for each. */
static bool is_new(const usage *c, uint64_t *stamp) {
    if (*stamp == c->stamp || *stamp == c->ignored_stamp)
        return false;
    *stamp = c->stamp;
    return true;
}

typedef struct {
    const usage *count;
    size_t bytes;
} total;

static void add(object *o, void *context) {
    total *sum = context;
    const usage *c = sum->count;
    buffer *b = o->kind == OBJECT_TENSOR ? tensor_of(o)->buffer : NULL;
    if (b && (!c->device || b->device == c->device) && is_new(c, &b->usage_stamp))
        sum->bytes += b->memory.size;
    if (o->methods->visit && is_new(c, &o->usage_stamp))
        o->methods->visit(o, add, sum);
}

size_t usage_count(const usage *c, object *o) {
    total sum = {c, 0};
    add(o, &sum);
    return sum.bytes;
}
