#include "proto/rlimit.h"

#include "proto/huge_pages.h"
#include "proto/text.h"

#include <errno.h>
#include <stdio.h>

enum { MAPPINGS_PER_LIMIT = 256 };

size_t td_rlimit_bytes(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) < 0 || limit.rlim_cur == RLIM_INFINITY ? SIZE_MAX : limit.rlim_cur;
}

size_t td_rlimit_mapping_bytes(void) {
    const size_t limit_bytes = td_rlimit_bytes(RLIMIT_AS);
    if (limit_bytes == SIZE_MAX)
        return SIZE_MAX;
    const size_t n_huge_pages = limit_bytes / MAPPINGS_PER_LIMIT / TD_HUGE_PAGE_BYTES;
    return (n_huge_pages ? n_huge_pages : 1) * TD_HUGE_PAGE_BYTES;
}

const char *td_rlimit_explain(char out[TD_ERROR_TEXT_BYTES], int error) {
    const size_t limit_bytes =
        error == ENOMEM || error == EFBIG ? td_rlimit_bytes(error == ENOMEM ? RLIMIT_AS : RLIMIT_FSIZE) : SIZE_MAX;
    if (limit_bytes == SIZE_MAX)
        snprintf(out, TD_ERROR_TEXT_BYTES, "%s", strerror(error));
    else
        snprintf(out, TD_ERROR_TEXT_BYTES, "%s, under a limit of %s on %s", strerror(error), TD_SIZE_TEXT(limit_bytes),
                 error == ENOMEM ? "address space (RLIMIT_AS, ulimit -v)" : "file size (RLIMIT_FSIZE, ulimit -f)");
    return out;
}
