/* Operations, which bindings.h describes. Each is a series of requests that its owner steps through, so nothing here
 * blocks. operation.c has the stages, upload.c gets drafts and fills them, and bundle.c cuts a bundle into frames. */
#ifndef TD_OPERATION_H
#define TD_OPERATION_H

#include "client/lib/session/pump.h"

/* A tensor that an operation brings along: an argument of its request, or an item of its bundle. */
typedef struct {
    td_span key;
    td_argument *argument;
    td_source source; /* Its tensor is a reference. */
    bool needs_draft;
    td_draft *draft; /* Until a request has taken it. */
} td_input;

/* A place among a bundle's inputs and metadata. */
typedef struct {
    size_t n_items, n_pairs;
    size_t value_bytes; /* Of the next pair. */
} td_bundle_cursor;

struct td_operation {
    td_client *client; /* A reference. */
    enum {
        TD_STAGE_NEW,
        TD_STAGE_RESERVING, /* The drafts are being allocated and mapped. */
        TD_STAGE_COPYING,   /* The owner is to fill the drafts. */
        TD_STAGE_SENDING,   /* The first request, or the next frame of a bundle, is to be submitted. */
        TD_STAGE_FOLLOWING, /* The second request is to be submitted. */
        TD_STAGE_FINISHING, /* The last request has been submitted. */
        TD_STAGE_ENDED,
    } stage;
    bool is_bundle, keeps_order;
    bool is_pipelined; /* No request is waited for, unless a draft depends on it. */
    bool is_detached;  /* The owner may have the outputs, so they cannot be made again. */
    bool owns_outputs;
    bool may_retry;
    bool moves_handles; /* The request uses up handles of the caller's, so it counts as a write. */
    bool is_retracted, is_cancelled;
    bool is_interrupted; /* The caller will not wait even for a write that is under way. */
    td_failure *failure;

    td_request *first, *second;
    td_argument *value;  /* The second request's argument for the first one's output. */
    td_request *helper;  /* An Allocate or a MapSegment. */
    td_request *awaited; /* The first request, the second or the helper; or NULL. */
    size_t n_outputs;

    int64_t room_ms;
    int64_t deadline;       /* Of the operation's timeout. */
    int64_t allowed_ms;     /* What was left of the timeout when the awaited request was submitted. */
    int64_t overdue_from;   /* When the daemon is taken to be stopped. 0 until somebody waits. */
    uint64_t n_connections; /* The session's, when this try began. */
    unsigned n_tries;

    td_stream inputs;   /* Of td_input. */
    td_stream metadata; /* Of td_span: a key, its value, and so on. */
    td_arena shapes;
    size_t n_reserved;   /* Inputs that have their draft, or need none. */
    size_t margin_bytes; /* What several drafts ask for beyond their sizes. */
    td_bundle_cursor sent;
};

static inline td_input *td_operation_inputs(const td_operation *op) { return (td_input *)op->inputs.data; }
static inline size_t td_operation_n_inputs(const td_operation *op) { return op->inputs.end / sizeof(td_input); }

/* ---- operation.c. These are the functions of bindings.h, for a caller that holds the lock ---- */

/* Takes the request, which is NULL for an operation that only makes a draft. NULL if memory ran out. */
td_operation *td_operation_make(td_client *c, td_request *first, size_t n_outputs, int64_t room_ms);
/* Unless it `acknowledges`, a step takes a provisional reply for the end. */
td_progress td_operation_step(td_operation *op, bool acknowledges);
/* Whether td_operation_step can get further, the daemon's silence apart. */
td_condition td_operation_can_step;
void td_operation_stop(td_operation *op);
void td_operation_destroy(td_operation *op);

/* ---- upload.c ---- */

bool td_upload_is_needed(const td_operation *op, const td_source *source, bool fits_inline);
/* An input for the caller to complete, or NULL if the operation has failed. */
td_input *td_upload_add(td_operation *op, const td_source *source, bool needs_draft);
/* Takes the outcome of op->helper, and goes on getting drafts. If it leaves a new helper, that is to be run next. */
td_code td_upload_reserve(td_operation *op, td_status *st);
/* Fills the drafts, and returns false if a source failed or `is_interrupted` said so. Needs no lock. */
bool td_upload_copy(const td_operation *op, bool (*is_interrupted)(void));
/* Drops the drafts, so that td_upload_reserve starts again. */
void td_upload_drop(td_operation *op);

/* ---- bundle.c ---- */

td_code td_bundle_check(const td_operation *op, td_status *st);
/* Adds a frame's worth of items and metadata to a MakeBundle request, and returns whether any are left. */
bool td_bundle_fill_frame(td_operation *op, td_request *r);

#endif
