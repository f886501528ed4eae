#include "client/lib/state/draft.h"

#include <stdlib.h>
#include <sys/mman.h>

static td_code check_allocated(const td_handle *h, td_status *st) {
    TD_TRY(td_handle_check(h, st));
    /* A second draft on the same memory could write to what the first has committed. */
    if ((int)h->description->info.kind != TENSORD__KIND__KIND_DRAFT || h->is_opened)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected an output of Allocate that has not been opened");
    /* A forked child has no copy of the handle, and the same memory may by now hold a tensor of its own. */
    if (td_handle_is_inherited(h))
        return td_fail(st, TD_FAILED_PRECONDITION, "this draft belongs to the process that forked this one");
    return TD_OK;
}

td_code td_draft_make(td_draft **out, td_client *c, td_handle *allocated, td_status *st) {
    if (allocated)
        TD_TRY(check_allocated(allocated, st));
    td_draft *draft = malloc(sizeof *draft);
    if (!draft)
        return td_fail_memory(st, "a draft");
    *draft = (td_draft){.client = c, .n_forks = c->forks.n};
    c->refs++;
    if (allocated) {
        allocated->is_opened = true;
        allocated->refs++;
        draft->extent = (td_extent){.handle = allocated, .is_writable = true};
        draft->size_bytes = allocated->description->info.size_bytes;
    }
    *out = draft;
    return TD_OK;
}

static td_code make_copy(td_draft *draft, td_status *st) {
    void *copy = mmap(NULL, draft->size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED)
        return td_fail_memory(st, "a draft whose daemon has restarted");
    draft->copy = copy;
    return TD_OK;
}

td_code td_draft_attach(td_draft *draft, td_status *st) {
    const td_code code = td_draft_is_attached(draft) ? TD_OK : td_extent_attach(&draft->extent, st);
    return code == TD_ABORTED ? make_copy(draft, st) : code;
}

void *td_draft_bytes(td_draft *draft) {
    /* An empty draft has an address too, for the sake of memcpy and its like. */
    if (!draft->extent.handle)
        return draft;
    return draft->copy ? draft->copy : td_extent_bytes(&draft->extent);
}

td_code td_draft_vacate(td_draft *draft, td_status *st) {
    if (draft->copy)
        return TD_OK;
    TD_TRY(make_copy(draft, st));
    memcpy(draft->copy, td_extent_bytes(&draft->extent), draft->size_bytes);
    td_extent_detach(&draft->extent);
    return TD_OK;
}

void td_draft_free(td_draft *draft) {
    if (!draft)
        return;
    if (draft->extent.mapping)
        td_extent_detach(&draft->extent);
    td_handle_unref(draft->extent.handle);
    draft->client->refs--;
    if (draft->copy)
        munmap(draft->copy, draft->size_bytes);
    free(draft);
}
