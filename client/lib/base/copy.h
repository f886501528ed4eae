/* Copying a caller's data into shared memory. */
#ifndef TD_COPY_H
#define TD_COPY_H

#include <stddef.h>

/* memcpy, for bytes that another process will read next. Needs no lock. */
void td_copy(void *to, const void *from, size_t size_bytes);

#endif
