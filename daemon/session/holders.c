#include "daemon/session/holders.h"

#include <stdio.h>

size_t holders_count_handles(const usage *c, const table *handles, unsigned kinds) {
    size_t bytes = 0;
    table_for_each(entry, handles) {
        object *o = container_of(entry, handle, entry)->object;
        bytes += o && object_is(o, kinds) ? usage_count(c, o) : 0;
    }
    return bytes;
}

size_t holders_count_names(const usage *c, const service *s) {
    size_t bytes = 0;
    table_for_each(entry, &s->registry.names.entries) {
        bytes += usage_count(c, container_of(entry, name_entry, entry)->object);
    }
    return bytes;
}

size_t holders_count_tickets(const usage *c, const service *s) {
    size_t bytes = 0;
    table_for_each(entry, &s->registry.tickets.entries) {
        const name_entry *e = container_of(entry, name_entry, entry);
        bytes += e->weak ? 0 : usage_count(c, e->object);
    }
    return bytes;
}

size_t holders_count_detached(const usage *c, const service *s) {
    size_t bytes = 0;
    table_for_each(entry, &s->detached.by_session) {
        bytes += holders_count_handles(c, &container_of(entry, detached_session, entry)->handles, ANY_KIND);
    }
    return bytes;
}

/* ---- The largest, for the error of a full device. A buffer counts only for the first to reach it ---- */

enum { N_HOLDERS = 3, HOLDER_BYTES = 88 };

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
    table_for_each(entry, &s->registry.names.entries) {
        const name_entry *e = container_of(entry, name_entry, entry);
        if ((who = rank(largest, usage_count(&count, e->object))))
            snprintf(who, HOLDER_BYTES, "'%s'", td_text_escape((char[80]){0}, 80, e->name.bytes, e->name.length));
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

static void find_holders(holders_note *note, const service *s, const device *d) {
    /* A count walks the whole store. Clients that retry on a large one must not keep the loop at it. */
    enum { SLOW_NS = 1000000, REST_FACTOR = 20 };
    const uint64_t start = uv_hrtime();
    if (note->counted == d && start < note->fresh_until_ns)
        return;
    holder largest[N_HOLDERS] = {0};
    find_largest(largest, s, d);
    size_t length = 0;
    note->text[0] = '\0';
    for (size_t i = 0; i < N_HOLDERS && largest[i].bytes && length < sizeof note->text; i++)
        length += (size_t)snprintf(note->text + length, sizeof note->text - length, "%s%s (%s)",
                                   i ? ", " : "; largest holders: ", largest[i].who, TD_SIZE_TEXT(largest[i].bytes));
    const uint64_t took = uv_hrtime() - start;
    note->counted = d;
    note->fresh_until_ns = took > SLOW_NS ? start + REST_FACTOR * took : 0;
}

void holders_name_largest(service *s, const device *d, td_status *st) {
    find_holders(&s->largest_holders, s, d);
    td_status_set(st, st->code, "%s%s", st->message, s->largest_holders.text);
}
