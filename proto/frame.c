#include "proto/frame.h"

#include "proto/shortage.h"
#include "proto/shortcut.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "lengths and tensor elements go on the wire as they are");

enum { MIN_CAPACITY = 4096, KEPT_CAPACITY = 256 << 10, SHORTCUT_BYTES = 512 };

bool td_stream_grow(td_stream *s, size_t n) {
    const size_t length = td_stream_length(s);
    /* Moving only when that frees half as much as it moves keeps the cost per byte constant. */
    if (2 * s->start < length || s->capacity - length < n) {
        const size_t capacity = 2 * length + (n > MIN_CAPACITY ? n : MIN_CAPACITY);
        uint8_t *data;
        for (int n_waits = 0; !(data = realloc(s->data, capacity));)
            if (!td_shortage_wait(&n_waits))
                return false;
        s->data = data;
        s->capacity = capacity;
    }
    memmove(s->data, s->data + s->start, length);
    s->start = 0;
    s->end = length;
    return true;
}

void td_stream_consume(td_stream *s, size_t n) {
    s->start += n;
    if (s->start < s->end)
        return;
    s->start = s->end = 0;
    if (s->capacity > KEPT_CAPACITY)
        td_stream_deinit(s);
}

void td_stream_deinit(td_stream *s) {
    free(s->data);
    *s = (td_stream){0};
}

static td_code check_length(size_t length, td_status *st) {
    if (length > TD_MAX_FRAME_BYTES)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a message of at most %d bytes, got %zu", TD_MAX_FRAME_BYTES,
                       length);
    return TD_OK;
}

/* Packs the message after room for its header. */
static td_code pack(size_t *length, td_stream *s, const ProtobufCMessage *message, td_status *st) {
    if (td_stream_reserve(s, SHORTCUT_BYTES)) {
        const size_t room_bytes = s->capacity - s->end - TD_FRAME_HEADER_BYTES;
        *length = td_shortcut_pack(s->data + s->end + TD_FRAME_HEADER_BYTES,
                                   room_bytes < TD_MAX_FRAME_BYTES ? room_bytes : TD_MAX_FRAME_BYTES, message);
        if (*length)
            return TD_OK;
    }
    *length = protobuf_c_message_get_packed_size(message);
    TD_TRY(check_length(*length, st));
    if (!td_stream_reserve(s, TD_FRAME_HEADER_BYTES + *length + SHORTCUT_BYTES))
        return td_fail_memory(st, "a message");
    protobuf_c_message_pack(message, s->data + s->end + TD_FRAME_HEADER_BYTES);
    return TD_OK;
}

td_code td_frame_append(td_stream *s, const ProtobufCMessage *message, td_status *st) {
    size_t length;
    TD_TRY(pack(&length, s, message, st));
    const uint32_t header = (uint32_t)length;
    memcpy(s->data + s->end, &header, sizeof header);
    s->end += sizeof header + length;
    return TD_OK;
}

typedef struct {
    td_arena *arena;
    bool was_refused; /* The system refused memory, and not the arena's cap. protobuf-c does not say why it fails. */
} unpacking;

static void *arena_alloc(void *context, size_t size) {
    unpacking *u = context;
    for (int n_waits = 0;;) {
        errno = 0;
        void *item = td_arena_alloc(u->arena, 1, size);
        u->was_refused = !item && errno == ENOMEM;
        if (!u->was_refused || !td_shortage_wait(&n_waits))
            return item;
    }
}

static void arena_keep(void *context, void *item) {
    (void)context;
    (void)item;
}

td_code td_frame_take(ProtobufCMessage **out, td_stream *s, const ProtobufCMessageDescriptor *type, td_arena *arena,
                      td_status *st) {
    uint32_t length;
    *out = NULL;
    if (!td_frame_is_ready(s))
        return TD_OK;
    memcpy(&length, s->data + s->start, sizeof length);
    TD_TRY(check_length(length, st));

    const uint8_t *bytes = s->data + s->start + sizeof length;
    unpacking u = {arena, false};
    const td_arena before = *arena;
    *out = td_shortcut_unpack(type, arena, bytes, length);
    if (!*out) {
        td_arena_rewind(arena, &before);
        *out = protobuf_c_message_unpack(type, &(ProtobufCAllocator){arena_alloc, arena_keep, &u}, length, bytes);
    }
    if (!*out && u.was_refused)
        return td_fail_memory(st, "a message");
    if (!*out)
        return td_fail(st, TD_INVALID_ARGUMENT, "a frame of %u bytes is not a valid %s", length, type->name);
    td_stream_consume(s, sizeof length + length);
    return TD_OK;
}
