#include "daemon/session/holders.h"

#include <stdio.h>

static size_t n_counting, n_waiting;

bool usage_is_long(void) {
    enum { LEAST_BOOKKEEPING_BYTES = 2 << 20 };
    return n_counting || bookkeeping.used_bytes >= LEAST_BOOKKEEPING_BYTES;
}

void usage_begin(void) {
    n_waiting++;
    while (n_counting && chore_yield()) {
    }
    n_waiting--;
    n_counting++;
}

/* The loop goes round between two counts, so that sessions can be freed. */
void usage_end(void) {
    n_counting--;
    if (n_waiting)
        (void)chore_yield();
}

bool usage_is_under_way(void) { return n_counting > 0; }

usage usage_start(const device *d) {
    static uint64_t n_taken;
    return (usage){d, ++n_taken, UINT64_MAX, 0};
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

static void add(object *o, void *context) {
    usage *c = context;
    buffer *b = o->kind == OBJECT_TENSOR ? tensor_of(o)->buffer : NULL;
    if (b && (!c->device || b->device == c->device) && is_new(c, &b->usage_stamp))
        c->found_bytes += b->memory.size;
    if (o->methods->visit && is_new(c, &o->usage_stamp)) {
        o->methods->visit(object_ref(o), add, c);
        object_unref(o);
    }
}

size_t usage_count(const usage *c, object *o) {
    usage walk = *c;
    add(o, &walk);
    return walk.found_bytes;
}

size_t holders_count_handles(const usage *c, const table *handles, unsigned kinds) {
    size_t bytes = 0;
    table_for_each_in_turns(handle, h, handles) {
        object *o = h->object;
        bytes += o && object_is(o, kinds) ? usage_count(c, o) : 0;
    }
    return bytes;
}

size_t holders_count_names(const usage *c, const service *s) {
    size_t bytes = 0;
    table_for_each_in_turns(name_entry, e, &s->registry.names.entries) {
        bytes += usage_count(c, e->object);
    }
    return bytes;
}

size_t holders_count_tickets(const usage *c, const service *s) {
    size_t bytes = 0;
    table_for_each_in_turns(name_entry, e, &s->registry.tickets.entries) {
        bytes += e->weak ? 0 : usage_count(c, e->object);
    }
    return bytes;
}

size_t holders_count_detached(const usage *c, const service *s) {
    size_t bytes = 0;
    table_for_each_in_turns(detached_session, earlier, &s->detached.by_session) {
        bytes += holders_count_handles(c, &earlier->handles, ANY_KIND);
    }
    return bytes;
}

/* ---- The largest, for the error of a full device. A buffer counts only for the first to reach it ---- */

enum { N_HOLDERS = 3, HOLDER_BYTES = 88, SHOWN_NAME_BYTES = 96 };

typedef struct {
    size_t bytes;
    char who[HOLDER_BYTES];
} holder;

/* Returns where to name a holder of this many bytes, or NULL if it is not among the largest so far. */
static char *rank(holder largest[N_HOLDERS], size_t bytes) {
    if (bytes <= largest[N_HOLDERS - 1].bytes)
        return NULL;
    size_t place = N_HOLDERS - 1;
    for (; place > 0 && largest[place - 1].bytes < bytes; place--)
        largest[place] = largest[place - 1];
    largest[place].bytes = bytes;
    return largest[place].who;
}

static void find_largest(holder largest[N_HOLDERS], const service *s, const device *d) {
    const usage count = usage_start(d);
    char *who;
    table_for_each_in_turns(name_entry, e, &s->registry.names.entries) {
        char name[SHOWN_NAME_BYTES]; /* The entry may go during the count. */
        const size_t length = e->name.length < sizeof name ? e->name.length : sizeof name;
        memcpy(name, e->name.bytes, length);
        if ((who = rank(largest, usage_count(&count, e->object))))
            snprintf(who, HOLDER_BYTES, "'%s'", td_text_escape((char[80]){0}, 80, name, length));
    }
    list_for_each(node, &s->sessions) {
        const session *client = container_of(node, session, service_link);
        if ((who = rank(largest, holders_count_handles(&count, &client->handles, ANY_KIND))))
            snprintf(who, HOLDER_BYTES, "%s", client->title);
    }
    if ((who = rank(largest, holders_count_tickets(&count, s))))
        snprintf(who, HOLDER_BYTES, "references in transit (tensorctl ls --transit)");
    if ((who = rank(largest, holders_count_detached(&count, s))))
        snprintf(who, HOLDER_BYTES, "clients that have not reconnected since the restart");
    if (d == s->devices.host && (who = rank(largest, host_get_statistics(s->devices.host).leased_bytes)))
        snprintf(who, HOLDER_BYTES, "views in closed clients and forked children");
}

void holders_name_largest(const service *s, const device *d, td_status *st) {
    /* A count walks the whole store. Clients that retry on a large one must not keep the loop at it. */
    enum { SLOW_NS = 1000000, REST_FACTOR = 20 };
    static holder largest[N_HOLDERS];
    static const device *counted;
    static uint64_t fresh_until_ns;
    usage_begin();
    const uint64_t start = uv_hrtime();
    if ((counted != d || start >= fresh_until_ns) && n_counting == 1) {
        holder found[N_HOLDERS] = {0};
        find_largest(found, s, d);
        memcpy(largest, found, sizeof largest);
        const uint64_t took = uv_hrtime() - start;
        counted = d;
        fresh_until_ns = took > SLOW_NS ? start + REST_FACTOR * took : 0;
    }
    usage_end();
    for (size_t i = 0; i < N_HOLDERS && largest[i].bytes && counted == d; i++)
        td_status_set(st, st->code, "%s%s%s (%s)", st->message, i ? ", " : "; largest holders: ", largest[i].who,
                      TD_SIZE_TEXT(largest[i].bytes));
}
