/* Bytes from a client, which need not end in a NUL or be text at all. */
#ifndef DAEMON_BASE_TEXT_H
#define DAEMON_BASE_TEXT_H

#include "proto/text.h"

#include <string.h>

typedef struct {
    const char *bytes;
    size_t length;
} text;

#define ESCAPED(t) TD_ESCAPED((t).bytes, (t).length)

static inline text text_of(const char *string) { return (text){string, strlen(string)}; }

static inline bool text_starts_with(text t, text prefix) {
    return t.length >= prefix.length && (prefix.length == 0 || memcmp(t.bytes, prefix.bytes, prefix.length) == 0);
}

/* Compares the first and the last `width` bytes of texts of one length, which is at least that. */
static inline bool text_ends_equal(text a, text b, size_t width) {
    const size_t last = a.length - width;
    return memcmp(a.bytes, b.bytes, width) == 0 && memcmp(a.bytes + last, b.bytes + last, width) == 0;
}

/* The names of ops and parameters are short, and a call to memcmp would cost more than comparing a few words. */
static inline __attribute__((always_inline)) bool text_equal(text a, text b) {
    if (a.length != b.length)
        return false;
    if (b.length < 4)
        return b.length == 0 || (a.bytes[b.length / 2] == b.bytes[b.length / 2] && text_ends_equal(a, b, 1));
    return b.length < 8     ? text_ends_equal(a, b, 4)
           : b.length <= 16 ? text_ends_equal(a, b, 8)
                            : memcmp(a.bytes, b.bytes, b.length) == 0;
}

#endif
