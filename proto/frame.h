/* Frames: a 4-byte little-endian length, and one protobuf message of that length. */
#ifndef TD_FRAME_H
#define TD_FRAME_H

#include "proto/arena.h"
#include "proto/status.h"

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <string.h>

enum {
    TD_FRAME_HEADER_BYTES = 4,
    TD_MAX_FRAME_BYTES = 1 << 20,
    /* protobuf-c needs quadratic time and memory for some inputs. An arena with this cap refuses them quickly. */
    TD_MAX_UNPACKED_BYTES = 16 << 20,
};

/* Bytes on their way to or from a socket: data[start..end). All zeros is an empty stream. */
typedef struct {
    uint8_t *data;
    size_t start, end, capacity;
} td_stream;

static inline size_t td_stream_length(const td_stream *s) { return s->end - s->start; }
bool td_stream_grow(td_stream *s, size_t n);
/* Makes room for at least n bytes at data + end. False if memory ran out. */
static inline bool td_stream_reserve(td_stream *s, size_t n) {
    return s->capacity - s->end >= n || td_stream_grow(s, n);
}
/* False if memory ran out. */
static inline bool td_stream_append(td_stream *s, const void *bytes, size_t n) {
    if (!td_stream_reserve(s, n))
        return false;
    memcpy(s->data + s->end, bytes, n);
    s->end += n;
    return true;
}

void td_stream_consume(td_stream *s, size_t n);
void td_stream_deinit(td_stream *s);

td_code td_frame_append(td_stream *s, const ProtobufCMessage *message, td_status *st);
/* Whether td_frame_take has something to return: a whole frame, or the error for one that is too long. */
static inline bool td_frame_is_ready(const td_stream *s) {
    uint32_t length;
    if (td_stream_length(s) < sizeof length)
        return false;
    memcpy(&length, s->data + s->start, sizeof length);
    return length > TD_MAX_FRAME_BYTES || length <= td_stream_length(s) - sizeof length;
}

/* Unpacks the first frame into the arena, and consumes it. *out is NULL if the frame is not all there yet. After a
 * failure the stream cannot be read any further. */
td_code td_frame_take(ProtobufCMessage **out, td_stream *s, const ProtobufCMessageDescriptor *type, td_arena *arena,
                      td_status *st);

#endif
