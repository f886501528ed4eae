/* Loading a library at run time. */
#ifndef TD_LIBRARY_H
#define TD_LIBRARY_H

#include "proto/status.h"

typedef struct {
    const char *name;
    void *pointer; /* Where to store the function's address. */
} td_symbol;

/* `what` names the library in messages. It is never unloaded, since drivers leave threads and exit handlers behind. */
td_code td_library_load(const char *file, const char *what, const td_symbol *symbols, size_t n, td_status *st);

#endif
