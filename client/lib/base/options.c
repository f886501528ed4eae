#include "client/lib/base/options.h"

#include <string.h>

enum { MAX_OPTIONS_BYTES = 4096 };

td_code td_options_copy(void *out, size_t size, const void *options, td_status *st) {
    memset(out, 0, size);
    if (!options)
        return TD_OK;
    const size_t given = *(const size_t *)options;
    /* No struct is as small as a pointer to it, whose size would leave every option out. */
    if (given <= sizeof options || given > MAX_OPTIONS_BYTES)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected the options' size to be their sizeof, %zu, got %zu", size,
                       given);
    for (size_t i = size; i < given; i++)
        if (((const char *)options)[i])
            return td_fail(st, TD_UNIMPLEMENTED, "an option is set that this version of libtensord does not have");
    memcpy(out, options, given < size ? given : size);
    return TD_OK;
}
