/* Building a request. The first problem is kept as its failure, and later arguments are ignored. */
#include "client/lib/state/draft.h"
#include "client/lib/state/handle.h"
#include "client/lib/state/reply_view.h"
#include "client/lib/state/request.h"
#include "proto/text.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_VARINT_BYTES = 10,
    /* On the wire, beyond its name and contents. A literal this small is no longer than a draft. */
    ARGUMENT_BYTES = 32,
    MAX_ARENA_BYTES = 64 << 20, /* More than the arguments that fit in a frame can need. */
};

static void fail(td_request *r, const td_status *st) { r->failure = td_failure_new(st->code, st->message); }

static void refuse(td_request *r, const char *name, const char *problem) {
    td_status st;
    td_status_set(&st, TD_INVALID_ARGUMENT, "argument '%s' %s", TD_QUOTED(name), problem);
    fail(r, &st);
}

static bool is_building(const td_request *r) { return r && r->state == TD_REQUEST_BUILDING && !r->failure; }

__attribute__((cold)) static void fail_to_keep(td_request *r, size_t n) {
    td_status st;
    if (n > TD_MAX_FRAME_BYTES || r->arguments->wire_bytes > TD_MAX_FRAME_BYTES)
        td_status_set(&st, TD_INVALID_ARGUMENT, "a request's arguments exceed %d bytes", TD_MAX_FRAME_BYTES);
    else
        (void)td_fail_memory(&st, "a request's arguments");
    fail(r, &st);
}

/* A copy that lasts as long as the arguments. NULL fails the request. */
static inline void *keep(td_request *r, const void *items, size_t n, size_t item_bytes) {
    if (r->failure)
        return NULL;
    void *copy = n <= TD_MAX_FRAME_BYTES ? td_arena_alloc(&r->arguments->arena, n, item_bytes) : NULL;
    if (!copy)
        fail_to_keep(r, n);
    else if (n)
        memcpy(copy, items, n * item_bytes);
    return copy;
}

static ProtobufCBinaryData keep_bytes(td_request *r, const void *bytes, size_t n) {
    r->arguments->wire_bytes += n;
    return (ProtobufCBinaryData){.len = n, .data = keep(r, bytes, n, 1)};
}

static int64_t *keep_integers(td_request *r, const int64_t *values, size_t n) {
    r->arguments->wire_bytes += n * MAX_VARINT_BYTES;
    return keep(r, values, n, sizeof *values);
}

td_request *td_request_make(td_client *c, const char *op) {
    td_request *r = td_spares_take(&c->spare_requests, sizeof *r);
    td_arguments *a = td_spares_take(&c->spare_arguments, sizeof *a);
    if (!r || !a) {
        free(r);
        free(a);
        return NULL;
    }
    c->refs++;
    *r = (td_request){.client = c, .arguments = a, .handles = r->few_handles};
    memset(a, 0, offsetof(td_arguments, storage));
    a->last = &a->first;
    td_arena_init(&a->arena, a->storage, sizeof a->storage, MAX_ARENA_BYTES);
    /* A frame without an op would never be answered. */
    if (*op)
        a->op = keep_bytes(r, op, strlen(op));
    else
        r->failure = td_failure_new(TD_INVALID_ARGUMENT, "expected the name of an op, got an empty one");
    return r;
}

td_request *td_request_new(td_client *client, const char *op) {
    td_client_lock(client);
    td_request *r = td_request_make(client, op);
    td_client_unlock(client);
    return r;
}

void td_request_spoil(td_request *r, const td_status *problem) {
    if (is_building(r))
        fail(r, problem);
}

void td_arguments_lend(td_arguments *arguments, uint64_t position) {
    arguments->lent = true;
    for (const td_argument *a = arguments->first; a; a = a->next) {
        /* Whether a moved input needs a release is known only from the reply. */
        if (a->handle && !a->moves) {
            a->handle->n_users++;
            a->handle->last_use = position;
            td_handle_unref(a->handle);
        }
    }
}

void td_arguments_reclaim(td_arguments *arguments) {
    arguments->lent = false;
    for (const td_argument *a = arguments->first; a; a = a->next) {
        if (a->handle && !a->moves) {
            a->handle->refs++;
            td_handle_unuse(a->handle);
        }
    }
}

void td_request_drop_arguments(td_request *r) {
    td_arguments *arguments = r->arguments;
    if (!arguments)
        return;
    for (const td_argument *a = arguments->first; a; a = a->next) {
        if (a->draft)
            td_draft_free(a->draft);
        if (a->handle)
            (arguments->lent && !a->moves ? td_handle_unuse : td_handle_unref)(a->handle);
    }
    td_arena_deinit(&arguments->arena);
    td_spares_give(&r->client->spare_arguments, arguments);
    r->arguments = NULL;
}

/* An argument for the caller to fill, or NULL if the request takes no more. */
static td_argument *add(td_request *r, const char *name, Tensord__Argument__ValueCase kind) {
    if (!is_building(r))
        return NULL;
    td_argument *a = keep(r, &(td_argument){.wire = TENSORD__ARGUMENT__INIT}, 1, sizeof *a);
    if (!a)
        return NULL;
    a->wire.name = keep_bytes(r, name, strlen(name));
    a->wire.value_case = kind;
    *r->arguments->last = a;
    r->arguments->last = &a->next;
    r->arguments->n_arguments++;
    r->arguments->wire_bytes += ARGUMENT_BYTES;
    return a;
}

/* Holds the handle, so that its release cannot overtake this request. */
static void use_handle(td_request *r, td_argument *a, td_handle *handle, bool moves) {
    td_client_lock(r->client);
    handle->refs++;
    if (moves && handle->view) /* It would count as a holder. */
        td_reply_view_drop(handle);
    if (handle->request)
        handle->request->seen = true;
    td_client_unlock(r->client);
    a->handle = handle;
    a->moves = moves;
    r->arguments->n_moves += moves;
}

static void add_handle(td_request *r, const char *name, td_handle *handle, bool moves) {
    if (is_building(r) && (!handle || handle->client != r->client))
        refuse(r, name, handle ? "is a handle of another client" : "is a NULL handle");
    td_argument *a = add(r, name, moves ? TENSORD__ARGUMENT__VALUE_MOVE : TENSORD__ARGUMENT__VALUE_HANDLE);
    if (!a || !handle)
        return;
    *(moves ? &a->wire.move : &a->wire.handle) = handle->number;
    use_handle(r, a, handle, moves);
}

void td_request_add_handle(td_request *r, const char *name, td_handle *handle) { add_handle(r, name, handle, false); }
void td_request_add_move(td_request *r, const char *name, td_handle *handle) { add_handle(r, name, handle, true); }

void td_request_add_unheld(td_request *r, const char *name, const td_handle *handle) {
    td_argument *a = add(r, name, TENSORD__ARGUMENT__VALUE_HANDLE);
    if (a)
        a->wire.handle = handle->number;
}

static td_argument *add_literal(td_request *r, const char *name, td_dtype dtype, const int64_t *shape, size_t rank) {
    td_argument *a = add(r, name, TENSORD__ARGUMENT__VALUE_LITERAL);
    if (!a)
        return NULL;
    Tensord__Literal literal = TENSORD__LITERAL__INIT;
    literal.dtype = dtype;
    literal.n_shape = rank;
    literal.shape = keep_integers(r, shape, rank);
    a->wire.literal = keep(r, &literal, 1, sizeof literal);
    return a->wire.literal ? a : NULL;
}

void td_request_give_draft(td_request *r, const char *name, td_draft *draft, td_dtype dtype, const int64_t *shape,
                           size_t rank) {
    if (is_building(r) && (!draft || draft->client != r->client))
        refuse(r, name, draft ? "is a draft of another client" : "is a NULL draft");
    if (is_building(r) && draft && td_draft_is_inherited(draft))
        refuse(r, name, "is a draft of the process that forked this one");
    td_argument *a = add_literal(r, name, dtype, shape, rank);
    if (!a || !draft || !draft->extent.handle) {
        td_draft_abort(draft);
        return;
    }
    a->draft = draft;
    a->wire.literal->draft = draft->extent.handle->number;
    use_handle(r, a, draft->extent.handle, true);
}

void td_request_add_draft(td_request *r, const char *name, td_draft *draft, td_dtype dtype, const int64_t *shape,
                          size_t rank) {
    if (is_building(r) && draft && draft->client == r->client && td_draft_is_shared(draft)) {
        td_request_add_data(r, name, &(td_data){dtype, rank, shape, td_draft_bytes(draft), draft->size_bytes});
        td_draft_abort(draft);
    } else {
        td_request_give_draft(r, name, draft, dtype, shape, rank);
    }
}

static bool travels_inline(const td_request *r, size_t size_bytes) {
    /* The other half of the frame is for the arguments still to come. */
    return size_bytes <= r->client->inline_bytes &&
           (size_bytes <= ARGUMENT_BYTES || r->arguments->wire_bytes + size_bytes <= TD_MAX_FRAME_BYTES / 2);
}

void td_request_add_data(td_request *r, const char *name, const td_data *data) {
    if (!is_building(r))
        return;
    if (travels_inline(r, data->size_bytes)) {
        td_argument *a = add_literal(r, name, data->dtype, data->shape, data->rank);
        if (a)
            a->wire.literal->data = keep_bytes(r, data->bytes, data->size_bytes);
        return;
    }
    td_draft *draft;
    td_status st;
    if (td_draft_new(&draft, r->client, data->size_bytes, &st) == TD_OK)
        td_draft_fill_and_add(r, name, draft, data);
    else
        fail(r, &st);
}

void td_request_add_int(td_request *r, const char *name, int64_t value) {
    td_argument *a = add(r, name, TENSORD__ARGUMENT__VALUE_INTEGER);
    if (!a)
        return;
    a->wire.integer = value;
    if (strcmp(name, "timeout_ms") == 0)
        r->arguments->timeout = &a->wire;
}

void td_request_add_ints(td_request *r, const char *name, const int64_t *values, size_t n) {
    td_argument *a = add(r, name, TENSORD__ARGUMENT__VALUE_INTEGERS);
    if (!a)
        return;
    Tensord__Integers integers = TENSORD__INTEGERS__INIT;
    integers.n_values = n;
    integers.values = keep_integers(r, values, n);
    a->wire.integers = keep(r, &integers, 1, sizeof integers);
}

void td_request_add_string(td_request *r, const char *name, const char *text) {
    if (text)
        td_request_add_text(r, name, text, strlen(text));
}

void td_request_add_text(td_request *r, const char *name, const char *text, size_t length) {
    td_argument *a = add(r, name, TENSORD__ARGUMENT__VALUE_TEXT);
    if (a)
        a->wire.text = keep_bytes(r, text, length);
}
