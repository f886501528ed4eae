#include "client/lib/session/prefetch.h"

#include "client/lib/session/pump.h"
#include "client/lib/state/draft.h"
#include "client/lib/state/handle.h"
#include "client/lib/state/request.h"

#include <stdatomic.h>

enum { SKIPS_AFTER_REFUSAL = 64 };

static td_prefetch *find(td_client *c, size_t size_bytes) {
    for (td_prefetch *g = c->prefetches; g < c->prefetches + TD_MAX_PREFETCHES; g++)
        if (g->size_bytes == size_bytes)
            return g;
    return NULL;
}

static void drop(td_prefetch *g) {
    if (g->request) {
        td_handle_unref(g->request->handles[0]);
        td_request_abandon(g->request);
    }
    g->request = NULL;
}

void td_prefetch_drop(td_client *c) {
    for (td_prefetch *g = c->prefetches; g < c->prefetches + TD_MAX_PREFETCHES; g++)
        drop(g);
}

static void ask(td_client *c, td_prefetch *g) {
    td_request *r = td_request_make(c, "Allocate");
    if (!r)
        return;
    td_request_add_int(r, "size_bytes", (int64_t)g->size_bytes);
    td_request_add_int(r, "ahead", true);
    r->independent = r->ends_with_connection = r->skips_resend_queue = true;
    if (td_request_start(r, 1, NULL) == TD_OK)
        g->request = r;
    else
        td_request_abandon(r);
}

static void note_draft(td_client *c, size_t size_bytes) {
    td_prefetch *g = find(c, size_bytes);
    if (!g) {
        g = &c->prefetches[c->n_prefetch_sizes++ % TD_MAX_PREFETCHES];
        drop(g);
        *g = (td_prefetch){.size_bytes = size_bytes};
    } else if (g->n_to_skip > 0) {
        g->n_to_skip--;
    } else if (!g->request) {
        ask(c, g);
    }
}

void td_prefetch_renew(const td_request *r) {
    td_client *c = r->client;
    for (const td_argument *a = r->arguments->first; a && r->arguments->n_moves <= TD_MAX_PREFETCHES; a = a->next)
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

static td_handle *take(td_client *c, td_prefetch *g) {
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

td_handle *td_prefetch_take(td_client *c, size_t size_bytes) {
    td_client_lock(c);
    td_prefetch *g = find(c, size_bytes);
    td_handle *draft = g ? take(c, g) : NULL;
    td_client_unlock(c);
    return draft;
}
