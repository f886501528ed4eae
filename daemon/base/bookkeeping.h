/* The daemon's bookkeeping: whatever clients can pile up on its heap, which --memory does not count. It has one limit.
 * A charge never fails, so code that can make many charges checks first. For the loop thread. */
#ifndef DAEMON_BASE_BOOKKEEPING_H
#define DAEMON_BASE_BOOKKEEPING_H

#include "proto/status.h"

#include <stddef.h>

typedef struct {
    size_t used_bytes, limit_bytes;
    /* Long replies count apart, so that a client which does not read them takes nobody's room. */
    size_t unsent_bytes;
} bookkeeping_totals;

/* The totals are a global, since a small request charges them several times and has no time for a call. */
extern bookkeeping_totals bookkeeping;

enum {
    BOOKKEEPING_BLOCK_BYTES = 16, /* What malloc adds to each block, about. */
    BOOKKEEPING_SMALL_BYTES = 16 << 10,
};

static inline void bookkeeping_charge(size_t block_bytes) {
    bookkeeping.used_bytes += block_bytes + BOOKKEEPING_BLOCK_BYTES;
}
static inline void bookkeeping_refund(size_t block_bytes) {
    bookkeeping.used_bytes -= block_bytes + BOOKKEEPING_BLOCK_BYTES;
}

/* These are the C library's functions, but charged. */
void *bookkeeping_malloc(size_t size_bytes);
void *bookkeeping_calloc(size_t n, size_t item_bytes);
void *bookkeeping_realloc(void *block, size_t size_bytes);
void bookkeeping_free(void *block);

td_code bookkeeping_refuse(td_status *st);

/* Checks that there is room to store something. */
static inline td_code bookkeeping_check(size_t more_bytes, td_status *st) {
    return bookkeeping.used_bytes + more_bytes <= bookkeeping.limit_bytes ? TD_OK : bookkeeping_refuse(st);
}

/* Checks for what reading takes. So that a full store can be emptied, reading may go an eighth past the limit. Even
 * after that, a connection may have a little of each kind, of which it has own_bytes. */
static inline td_code bookkeeping_check_reserve(size_t more_bytes, size_t own_bytes, td_status *st) {
    return own_bytes + more_bytes <= BOOKKEEPING_SMALL_BYTES ||
                   bookkeeping.used_bytes + more_bytes <= bookkeeping.limit_bytes + bookkeeping.limit_bytes / 8
               ? TD_OK
               : bookkeeping_refuse(st);
}

/* Checks that there is room for a reply that may take many frames. */
td_code bookkeeping_check_long_reply(td_status *st);

#endif
