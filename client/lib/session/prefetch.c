#include "client/lib/session/prefetch.h"

#include "client/lib/session/pump.h"
#include "client/lib/state/draft.h"
#include "client/lib/state/handle.h"
#include "client/lib/state/request.h"

#include <stdatomic.h>

enum { SKIPS_AFTER_REFUSAL = 64 };

static td_grant *find(td_client *c, size_t size_bytes) {
    for (td_grant *g = c->grants; g < c->grants + TD_MAX_GRANTS; g++)
        if (g->size_bytes == size_bytes)
            return g;
    return NULL;
}

static void drop(td_grant *g) {
    if (g->request) {
        td_handle_unref(g->request->handles[0]);
        td_request_abandon(g->request);
    }
    g->request = NULL;
}

void td_grants_drop(td_client *c) {
    for (td_grant *g = c->grants; g < c->grants + TD_MAX_GRANTS; g++)
        drop(g);
}

static void ask(td_client *c, td_grant *g) {
    td_request *r = td_request_make(c, "Allocate");
    if (!r)
        return;
    td_request_add_int(r, "size_bytes", (int64_t)g->size_bytes);
    td_request_add_int(r, "ahead", true);
    r->independent = r->bound = r->jumps_backlog = true;
    if (td_request_start(r, 1, NULL) == TD_OK)
        g->request = r;
    else
        td_request_abandon(r);
}

static void note_draft(td_client *c, size_t size_bytes) {
    td_grant *g = find(c, size_bytes);
    if (!g) {
        g = &c->grants[c->n_grant_sizes++ % TD_MAX_GRANTS];
        drop(g);
        *g = (td_grant){.size_bytes = size_bytes};
    } else if (g->n_to_skip > 0) {
        g->n_to_skip--;
    } else if (!g->request) {
        ask(c, g);
    }
}

void td_grants_renew(const td_request *r) {
    td_client *c = r->client;
    for (const td_argument *a = r->arguments->first; a && r->arguments->n_moves <= TD_MAX_GRANTS; a = a->next)
        if (a->draft && a->draft->size_bytes >= sizeof(uint64_t) && a->draft->size_bytes <= TD_MAX_GRANT_BYTES)
            note_draft(c, a->draft->size_bytes);
}

/* The daemon takes a grant back in the same way, so exactly one of the two gets it. By then the memory may be
 * another thread's draft. The exchange then fails and changes nothing, but ThreadSanitizer would call it a race. */
__attribute__((no_sanitize("thread"))) static bool claim(const td_request *r, size_t size_bytes) {
    const td_description *d = r->handles[0]->description;
    if (d->info.size_bytes != size_bytes || d->offset % sizeof(uint64_t) != 0)
        return false;
    _Atomic uint64_t *first_word = td_mappings_find_draft(r->client, d);
    uint64_t token = r->number;
    return token && first_word && atomic_compare_exchange_strong(first_word, &token, 0);
}

static td_handle *take(td_client *c, td_grant *g) {
    if (g->request && !td_request_has_ended(g->request))
        td_connection_receive(c); /* If the connection ends here, that drops the request. */
    if (!g->request || !td_request_has_ended(g->request))
        return NULL;
    td_handle *draft = NULL;
    if (g->request->failure) {
        g->n_to_skip = SKIPS_AFTER_REFUSAL;
    } else if (claim(g->request, g->size_bytes)) {
        draft = g->request->handles[0];
        draft->refs++;
    }
    drop(g);
    return draft;
}

td_handle *td_grant_take(td_client *c, size_t size_bytes) {
    td_client_lock(c);
    td_grant *g = find(c, size_bytes);
    td_handle *draft = g ? take(c, g) : NULL;
    td_client_unlock(c);
    return draft;
}
