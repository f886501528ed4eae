#include "daemon/base/bookkeeping.h"

#include "proto/text.h"

#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>

bookkeeping_totals bookkeeping = {.limit_bytes = PTRDIFF_MAX};

static void *charged(void *block) {
    if (block)
        bookkeeping_charge(malloc_usable_size(block));
    return block;
}

void *bookkeeping_malloc(size_t size_bytes) { return charged(malloc(size_bytes)); }
void *bookkeeping_calloc(size_t n, size_t item_bytes) { return charged(calloc(n, item_bytes)); }

void *bookkeeping_realloc(void *block, size_t size_bytes) {
    if (!block)
        return bookkeeping_malloc(size_bytes);
    const size_t old_bytes = malloc_usable_size(block);
    void *moved = realloc(block, size_bytes);
    if (moved)
        bookkeeping_refund(old_bytes);
    return charged(moved);
}

void bookkeeping_free(void *block) {
    if (block)
        bookkeeping_refund(malloc_usable_size(block));
    free(block);
}

td_code bookkeeping_refuse(td_status *st) {
    return td_fail(st, TD_RESOURCE_EXHAUSTED,
                   "no room to keep track of more names, handles, slots, items or keys: %s of the %s for bookkeeping "
                   "(--max-bookkeeping) is in use",
                   TD_SIZE_TEXT(bookkeeping.used_bytes), TD_SIZE_TEXT(bookkeeping.limit_bytes));
}

td_code bookkeeping_check_long_reply(td_status *st) {
    if (bookkeeping.unsent_bytes <= bookkeeping.limit_bytes / 4)
        return TD_OK;
    return td_fail(st, TD_RESOURCE_EXHAUSTED,
                   "no room for a long reply: clients have yet to read %s, over a quarter of --max-bookkeeping",
                   TD_SIZE_TEXT(bookkeeping.unsent_bytes));
}
