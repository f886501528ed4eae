#include "client/lib/state/draft.h"

#include "client/lib/base/copy.h"
#include "client/lib/base/deadline.h"
#include "client/lib/session/pump.h"
#include "client/lib/state/handle.h"
#include "client/lib/state/request.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static td_code make_empty(td_draft **out, td_client *client, td_status *st) {
    td_draft *draft = calloc(1, sizeof *draft);
    if (!draft)
        return td_fail_memory(st, "a draft");
    draft->client = client;
    td_client_lock(client);
    client->refs++;
    draft->n_forks = client->n_forks;
    td_client_unlock(client);
    *out = draft;
    return TD_OK;
}

/* A second draft on the same memory could write to what the first has committed. */
static td_code claim(td_handle *handle, td_status *st) {
    TD_TRY(td_handle_wait(handle, st));
    TD_TRY(td_handle_check(handle, st));
    if ((int)handle->description->info.kind != TENSORD__KIND__KIND_DRAFT || handle->opened)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected an output of Allocate that has not been opened");
    /* The child has no copy of it, and the same memory may by now hold a tensor of its own. */
    if (handle->number <= handle->client->last_inherited_handle)
        return td_fail(st, TD_FAILED_PRECONDITION, "this draft belongs to the process that forked this one");
    handle->opened = true;
    handle->refs++;
    return TD_OK;
}

static td_code make_copy(td_draft *draft, td_status *st) {
    void *copy = mmap(NULL, draft->size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED)
        return td_fail_memory(st, "a draft whose daemon has restarted");
    draft->copy = copy;
    return TD_OK;
}

static td_code find_memory(td_draft *draft, td_handle *allocated, int64_t deadline, td_status *st) {
    draft->size_bytes = allocated->description->info.size_bytes;
    const td_code code = td_extent_init(&draft->extent, allocated, true, deadline, st);
    if (code == TD_OK)
        td_extent_populate(&draft->extent);
    if (code != TD_ABORTED)
        return code;
    td_client_lock(draft->client);
    allocated->refs++;
    td_client_unlock(draft->client);
    draft->extent.handle = allocated;
    return make_copy(draft, st);
}

static td_code open_until(td_draft **out, td_handle *allocated, int64_t deadline, td_status *st) {
    td_draft *draft;
    TD_TRY(make_empty(&draft, allocated->client, st));
    td_client_lock(draft->client);
    td_code code = claim(allocated, st);
    td_client_unlock(draft->client);
    if (code == TD_OK)
        code = find_memory(draft, allocated, deadline, st);
    if (code != TD_OK) {
        td_draft_abort(draft);
        return code;
    }
    *out = draft;
    return TD_OK;
}

td_code td_draft_open(td_draft **out, td_handle *allocated, td_status *st) {
    return open_until(out, allocated, TD_NEVER, st);
}

td_code td_draft_allocate(td_draft **out, td_request *allocate, size_t size_bytes, int64_t deadline, td_status *st) {
    if (size_bytes > INT64_MAX) {
        td_request_free(allocate);
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a draft of under 2^63 bytes, got %zu", size_bytes);
    }
    td_handle *handle;
    td_request_add_int(allocate, "size_bytes", (int64_t)size_bytes);
    TD_TRY(td_request_run_until(allocate, &handle, 1, NULL, deadline, st));
    td_code code = TD_INTERNAL;
    if (handle->description->info.size_bytes == size_bytes)
        code = open_until(out, handle, deadline, st);
    else
        td_status_set(st, code, "the daemon's draft is not of the %zu bytes asked for", size_bytes);
    td_release(handle);
    return code;
}

td_code td_draft_new(td_draft **out, td_client *client, size_t size_bytes, td_status *st) {
    if (size_bytes == 0)
        return make_empty(out, client, st);
    td_handle *granted = td_prefetch_take(client, size_bytes);
    if (!granted)
        return td_draft_allocate(out, td_request_new(client, "Allocate"), size_bytes, TD_NEVER, st);
    const td_code code = td_draft_open(out, granted, st);
    td_release(granted);
    return code;
}

bool td_drafts_stay_on_host(td_client *c) {
    td_client_lock(c);
    const bool stay = c->session.prefers_host;
    td_client_unlock(c);
    return stay;
}

void *td_draft_bytes(td_draft *draft) {
    /* An empty draft has an address too, for the sake of memcpy and its like. */
    if (!draft->extent.handle)
        return draft;
    return draft->copy ? draft->copy : td_extent_bytes(&draft->extent);
}

bool td_draft_is_inherited(const td_draft *draft) {
    return draft->extent.handle && draft->extent.handle->number <= draft->client->last_inherited_handle;
}

bool td_draft_is_shared(td_draft *draft) {
    if (!draft->extent.handle || td_draft_is_inherited(draft))
        return false;
    td_client_lock(draft->client);
    const bool is_shared =
        draft->n_forks != draft->client->n_forks && (draft->copy || td_extent_is_shared(&draft->extent));
    td_client_unlock(draft->client);
    return is_shared;
}

td_code td_draft_vacate(td_draft *draft, td_status *st) {
    if (draft->copy)
        return TD_OK;
    TD_TRY(make_copy(draft, st));
    memcpy(draft->copy, td_extent_bytes(&draft->extent), draft->size_bytes);
    td_extent_detach(&draft->extent);
    return TD_OK;
}

void td_draft_fill_and_add(td_request *r, const char *name, td_draft *draft, const td_data *data) {
    td_copy(td_draft_bytes(draft), data->bytes, data->size_bytes);
    td_request_give_draft(r, name, draft, data->dtype, data->shape, data->rank);
}

void td_draft_free(td_draft *draft) {
    if (draft->extent.mapping)
        td_extent_detach(&draft->extent);
    if (draft->extent.handle)
        td_handle_unref(draft->extent.handle);
    draft->client->refs--;
    if (draft->copy)
        munmap(draft->copy, draft->size_bytes);
    free(draft);
}

void td_draft_abort(td_draft *draft) {
    if (!draft)
        return;
    td_client *c = draft->client;
    td_client_lock(c);
    td_draft_free(draft);
    td_connection_send_releases(c);
    td_client_unlock(c);
}
