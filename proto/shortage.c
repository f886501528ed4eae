#include "proto/shortage.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

enum { MAX_WAITS = 6, FIRST_WAIT_NS = 1000000 };

bool td_shortage_wait(int *n_waits) {
    if (*n_waits == MAX_WAITS)
        return false;
    const int error = errno;
    nanosleep(&(struct timespec){.tv_nsec = (long)FIRST_WAIT_NS << (*n_waits)++}, NULL);
    errno = error;
    return true;
}

void *td_malloc_retrying(size_t size_bytes) {
    void *block;
    for (int n_waits = 0; !(block = malloc(size_bytes)) && td_shortage_wait(&n_waits);) {
    }
    return block;
}
