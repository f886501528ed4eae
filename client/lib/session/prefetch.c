#include "client/lib/session/prefetch.h"

#include <stdatomic.h>

enum { SKIPS_AFTER_REFUSAL = 64 };

static td_prefetch *find(td_client *c, size_t size_bytes) {
    for (td_prefetch *p = c->prefetches; p < c->prefetches + TD_MAX_PREFETCHES; p++)
        if (p->size_bytes == size_bytes)
            return p;
    return NULL;
}

static void drop(td_prefetch *p) {
    if (p->request) {
        td_handle_unref(p->request->handles[0]);
        td_request_abandon(p->request);
    }
    p->request = NULL;
}

void td_prefetch_drop(td_client *c) {
    for (td_prefetch *p = c->prefetches; p < c->prefetches + TD_MAX_PREFETCHES; p++)
        drop(p);
}

static void ask(td_client *c, td_prefetch *p) {
    td_request *r = td_request_make_allocate(c, p->size_bytes);
    td_request_add_int(r, "ahead", true);
    if (r)
        r->is_independent = r->ends_with_connection = true;
    if (td_request_start(r, 1, td_request_issue, NULL) == TD_OK)
        p->request = r;
    else
        td_request_abandon(r);
}

static void note_draft(td_client *c, size_t size_bytes) {
    td_prefetch *p = find(c, size_bytes);
    if (!p) {
        p = &c->prefetches[c->n_prefetch_sizes++ % TD_MAX_PREFETCHES];
        drop(p);
        *p = (td_prefetch){.size_bytes = size_bytes};
    } else if (p->n_to_skip > 0) {
        p->n_to_skip--;
    } else if (!p->request) {
        ask(c, p);
    }
}

void td_prefetch_renew(const td_request *r) {
    td_client *c = r->client;
    for (const td_argument *a = r->arguments->first; a && r->arguments->n_moves <= TD_MAX_PREFETCHES; a = a->next)
        if (a->draft && a->draft->size_bytes >= sizeof(uint64_t) && a->draft->size_bytes <= TD_MAX_PREFETCH_BYTES)
            note_draft(c, a->draft->size_bytes);
}

/* The daemon takes a prefetched draft back in the same way, so exactly one of the two gets it. By then the memory may
 * be another thread's draft. The exchange then fails and changes nothing, but ThreadSanitizer would call it a race. */
__attribute__((no_sanitize("thread"))) static bool claim(const td_request *r, size_t size_bytes) {
    const td_description *d = r->handles[0]->description;
    if (d->info.size_bytes != size_bytes || d->offset % sizeof(uint64_t) != 0)
        return false;
    _Atomic uint64_t *first_word = td_mappings_find_draft(r->client, d);
    uint64_t token = r->number;
    return token && first_word && atomic_compare_exchange_strong(first_word, &token, 0);
}

bool td_prefetch_is_pending(td_client *c, size_t size_bytes) {
    const td_prefetch *p = find(c, size_bytes);
    return p && p->request && !td_request_has_ended(p->request);
}

td_handle *td_prefetch_take(td_client *c, size_t size_bytes) {
    td_prefetch *p = find(c, size_bytes);
    if (!p || !p->request || !td_request_has_ended(p->request))
        return NULL;
    td_handle *draft = NULL;
    if (p->request->failure) {
        p->n_to_skip = SKIPS_AFTER_REFUSAL;
    } else if (claim(p->request, p->size_bytes)) {
        draft = p->request->handles[0];
        draft->refs++;
    }
    drop(p);
    return draft;
}
