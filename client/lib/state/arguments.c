/* Building a request. The first problem is kept as its failure, and later arguments are ignored. */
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

void td_request_spoil(td_request *r, const td_status *problem) {
    if (td_request_is_building(r))
        r->failure = td_failure_from(problem);
}

__attribute__((cold)) static void fail_to_keep(td_request *r, size_t n) {
    td_status st;
    if (n > TD_MAX_FRAME_BYTES || r->arguments->wire_bytes > TD_MAX_FRAME_BYTES)
        td_status_set(&st, TD_INVALID_ARGUMENT, "a request's arguments exceed %d bytes", TD_MAX_FRAME_BYTES);
    else
        (void)td_fail_memory(&st, "a request's arguments");
    td_request_spoil(r, &st);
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

/* ---- Making ---- */

static unsigned flags_of(const char *op, size_t length) {
#define OP(name, function, flags, ...)                                                                                 \
    if (length == sizeof #name - 1 && memcmp(op, #name, sizeof #name - 1) == 0)                                        \
        return flags;
#include "daemon/ops/table.def"
#undef OP
    return 0;
}

td_request *td_request_make(td_client *c, const char *op) {
    const size_t length = strlen(op);
    td_request *r = td_free_list_take(&c->free_requests, sizeof *r);
    td_arguments *a = td_free_list_take(&c->free_arguments, sizeof *a);
    if (!r || !a) {
        free(r);
        free(a);
        return NULL;
    }
    c->refs++;
    *r = (td_request){.client = c, .op_flags = flags_of(op, length), .arguments = a, .handles = r->few_handles};
    memset(a, 0, offsetof(td_arguments, storage));
    a->last = &a->first;
    td_arena_init(&a->arena, a->storage, sizeof a->storage, MAX_ARENA_BYTES);
    /* A frame without an op would never be answered. */
    if (*op)
        a->op = keep_bytes(r, op, length);
    else
        r->failure = td_failure_new(TD_INVALID_ARGUMENT, "expected the name of an op, got an empty one");
    return r;
}

td_request *td_request_make_allocate(td_client *c, size_t size_bytes) {
    td_request *r = td_request_make(c, "Allocate");
    td_request_add_int(r, "size_bytes", (int64_t)size_bytes);
    return r;
}

td_request *td_request_make_map(td_extent *extent) {
    td_request *r = td_request_make(extent->handle->client, "MapSegment");
    td_request_add_int(r, "segment", (int64_t)extent->handle->description->segment);
    td_request_add_int(r, "writable", extent->is_writable);
    td_request_set_hook(r, td_extent_take_segment, extent);
    if (r)
        r->ends_with_connection = true;
    return r;
}

void td_request_set_hook(td_request *r, td_reply_hook *hook, void *context) {
    if (r) {
        r->hook = hook;
        r->hook_context = context;
    }
}

void td_request_set_independent(td_request *r) {
    if (r)
        r->is_independent = true;
}

/* ---- Adding ---- */

/* An argument for the caller to fill, or NULL if the request takes no more. */
static td_argument *add(td_request *r, const char *name, Tensord__Argument__ValueCase kind) {
    if (!td_request_is_building(r))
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

td_argument *td_request_add_unbound(td_request *r, const char *name, bool moves) {
    return add(r, name, moves ? TENSORD__ARGUMENT__VALUE_MOVE : TENSORD__ARGUMENT__VALUE_HANDLE);
}

bool td_request_admits(td_request *r, const char *name, const td_handle *handle) {
    if (td_request_is_building(r) && (!handle || handle->client != r->client)) {
        td_status st;
        td_status_set(&st, TD_INVALID_ARGUMENT, "argument '%s' is a %s", TD_QUOTED(name),
                      handle ? "handle of another client" : "NULL handle");
        td_request_spoil(r, &st);
    }
    return handle && td_request_is_building(r);
}

void td_request_hold_handle(td_request *r, const char *name, td_handle *handle, bool moves) {
    td_argument *a = td_request_admits(r, name, handle) ? td_request_add_unbound(r, name, moves) : NULL;
    if (a)
        td_argument_bind_handle(r, a, handle);
}

td_argument *td_request_add_literal(td_request *r, const char *name, const td_data *data) {
    td_argument *a = add(r, name, TENSORD__ARGUMENT__VALUE_LITERAL);
    if (!a)
        return NULL;
    Tensord__Literal literal = TENSORD__LITERAL__INIT;
    literal.dtype = data->dtype;
    literal.n_shape = data->rank;
    literal.shape = keep_integers(r, data->shape, data->rank);
    a->wire.literal = keep(r, &literal, 1, sizeof literal);
    return a->wire.literal ? a : NULL;
}

bool td_request_fits_inline(const td_request *r, size_t size_bytes) {
    /* The other half of the frame is for the arguments still to come. */
    return size_bytes <= r->client->inline_bytes &&
           (size_bytes <= ARGUMENT_BYTES || r->arguments->wire_bytes + size_bytes <= TD_MAX_FRAME_BYTES / 2);
}

void td_request_add_inline(td_request *r, const char *name, const td_data *data) {
    td_argument *a = td_request_add_literal(r, name, data);
    if (a)
        a->wire.literal->data = keep_bytes(r, data->bytes, data->size_bytes);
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

const td_argument *td_request_find(const td_request *r, const char *name) {
    const td_argument *a = r->arguments->first;
    while (a && !(a->wire.name.len == strlen(name) && memcmp(a->wire.name.data, name, a->wire.name.len) == 0))
        a = a->next;
    return a;
}

/* ---- The references that arguments hold ---- */

/* The reference keeps the handle's release from overtaking the request. */
static void hold(td_request *r, td_argument *a, td_handle *handle, bool moves) {
    handle->refs++;
    if (moves) /* The view would count as a holder. */
        td_reply_view_drop(handle);
    if (handle->request)
        handle->request->is_seen = true;
    a->handle = handle;
    a->moves = moves;
    r->arguments->n_moves += moves;
}

void td_argument_bind_handle(td_request *r, td_argument *a, td_handle *handle) {
    const bool moves = a->wire.value_case == TENSORD__ARGUMENT__VALUE_MOVE;
    *(moves ? &a->wire.move : &a->wire.handle) = handle->number;
    hold(r, a, handle, moves);
}

void td_argument_bind_draft(td_request *r, td_argument *a, td_draft *draft) {
    a->draft = draft;
    a->wire.literal->draft = draft->extent.handle->number;
    hold(r, a, draft->extent.handle, true);
}

void td_argument_unbind(td_request *r, td_argument *a) {
    td_draft_free(a->draft);
    if (a->handle)
        (r->arguments->are_lent && !a->moves ? td_handle_unuse : td_handle_unref)(a->handle);
    r->arguments->n_moves -= a->moves;
    a->draft = NULL;
    a->handle = NULL;
    a->moves = false;
}

void td_arguments_lend(td_arguments *arguments, uint64_t position) {
    arguments->are_lent = true;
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
    for (const td_argument *a = arguments->first; a && arguments->are_lent; a = a->next) {
        if (a->handle && !a->moves) {
            a->handle->refs++;
            td_handle_unuse(a->handle);
        }
    }
    arguments->are_lent = false;
}

void td_request_drop_arguments(td_request *r) {
    if (!r->arguments || r->keeps_arguments)
        return;
    for (td_argument *a = r->arguments->first; a; a = a->next)
        if (a->handle)
            td_argument_unbind(r, a);
    td_arena_deinit(&r->arguments->arena);
    td_free_list_give(&r->client->free_arguments, r->arguments);
    r->arguments = NULL;
}
