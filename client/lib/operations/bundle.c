/* Cutting a bundle into frames. Each MakeBundle request extends the bundle that the one before it made. */
#include "client/lib/operations/operation.h"

/* A request that has this much, or this many, takes no more. The largest item or piece of metadata still fits in its
 * frame. */
enum { FRAME_BYTES = 256 << 10, FRAME_ARGUMENTS = 6000 };

static size_t count_pairs(const td_operation *op) { return op->metadata.end / sizeof(td_span[2]); }
static const td_span *pair_at(const td_operation *op, size_t i) { return (const td_span *)op->metadata.data + 2 * i; }

td_code td_bundle_check(const td_operation *op, td_status *st) {
    size_t total_bytes = 0;
    for (size_t i = 0; i < count_pairs(op); i++)
        total_bytes += pair_at(op, i)[0].length + pair_at(op, i)[1].length;
    if (total_bytes > TD_MAX_METADATA_BYTES)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected at most %d bytes of metadata, got %zu", TD_MAX_METADATA_BYTES,
                       total_bytes);
    return TD_OK;
}

static bool has_room(const td_request *r) {
    return td_request_is_building(r) && r->arguments->length < FRAME_BYTES &&
           r->arguments->n_arguments < FRAME_ARGUMENTS;
}

static void add_item(td_request *r, td_input *in) {
    if (in->key.bytes)
        td_request_add_text(r, "keys", in->key.bytes, in->key.length);
    if (in->source.tensor) {
        td_request_hold_handle(r, "values", in->source.tensor, false);
    } else if (!in->draft) {
        td_request_add_inline(r, "values", &in->source.data);
    } else {
        td_argument *a = td_request_add_literal(r, "values", &in->source.data);
        if (!a)
            return;
        td_argument_bind_draft(r, a, in->draft);
        in->draft = NULL;
    }
}

/* Adds the rest of a pair's value, or as many whole characters of it as a frame holds. */
static void add_piece(td_request *r, const td_span pair[2], td_bundle_cursor *sent) {
    const char *piece = pair[1].bytes + sent->value_bytes;
    const size_t left_bytes = pair[1].length - sent->value_bytes;
    size_t n = left_bytes < TD_MAX_PIECE_BYTES ? left_bytes : TD_MAX_PIECE_BYTES;
    for (int back = 0; back < 3 && n < left_bytes && (piece[n] & 0xc0) == 0x80; back++)
        n--;
    td_request_add_text(r, "metadata_keys", pair[0].bytes, pair[0].length);
    td_request_add_text(r, "metadata_values", piece, n);
    sent->value_bytes = n < left_bytes ? sent->value_bytes + n : 0;
    sent->n_pairs += n == left_bytes;
}

bool td_bundle_fill_frame(td_operation *op, td_request *r) {
    td_bundle_cursor *sent = &op->sent;
    while (sent->n_items < td_operation_n_inputs(op) && has_room(r))
        add_item(r, td_operation_inputs(op) + sent->n_items++);
    /* A piece that continues a value goes alone, so that a key given twice is still refused. */
    const bool appends = sent->value_bytes > 0;
    if (appends)
        td_request_add_int(r, "append_metadata", true);
    for (bool goes_on = true; goes_on && sent->n_pairs < count_pairs(op) && has_room(r);) {
        add_piece(r, pair_at(op, sent->n_pairs), sent);
        goes_on = !appends && sent->value_bytes == 0;
    }
    const bool has_more = sent->n_items < td_operation_n_inputs(op) || sent->n_pairs < count_pairs(op);
    if (has_more)
        td_request_add_int(r, "more", true);
    return has_more;
}
