/* What a broken peer might do to a request ring. */
#ifndef TESTS_FUZZ_SCRIBBLE_H
#define TESTS_FUZZ_SCRIBBLE_H

#include "proto/ring.h"

/* Each three bytes pick a word of the headers, and add a small signed number to it at some bit. */
static inline void scribble(td_ring_memory *m, const uint8_t *bytes, size_t size) {
    _Atomic uint64_t *const words[] = {&m->requests.written, &m->requests.read, &m->requests.socket_bytes,
                                       &m->replies.written,  &m->replies.read,  &m->replies.socket_bytes};
    for (size_t i = 0; i + 3 <= size; i += 3)
        *words[bytes[i] % (sizeof words / sizeof *words)] += (uint64_t)(int8_t)bytes[i + 1] << bytes[i + 2] % 64;
}

#endif
