#include "client/formats/fail.h"

#include "proto/resources.h"

#include <errno.h>

td_code fail_errno(td_status *st, const char *verb) {
    const int error = errno;
    td_code code = TD_INVALID_ARGUMENT;
    if (error == ENOENT)
        code = TD_NOT_FOUND;
    else if (error == EACCES || error == EPERM || error == EROFS)
        code = TD_PERMISSION_DENIED;
    else if (error == ENOSPC || error == EDQUOT || error == EFBIG || error == EMFILE || error == ENFILE ||
             error == ENOMEM || error == ENOLCK)
        code = TD_RESOURCE_EXHAUSTED;
    else if (error == EIO)
        code = TD_DATA_LOSS;
    td_status_set(st, code, "cannot %s: %s", verb, TD_ERROR_TEXT(error));
    return code;
}

td_code fail_within(td_code code, const char *kind, const char *name, td_status *st) {
    if (code != TD_OK && st)
        td_status_set(st, code, "%s '%s': %s", kind, TD_QUOTED(name), st->message);
    return code;
}

td_code fail_in_file(td_code code, const char *path, td_status *st) {
    if (code == TD_OK || !st)
        return code;
    /* The end of a long path says the most. */
    const size_t length = strlen(path), skipped = length > 140 ? length - 140 : 0;
    return td_fail(st, code, "%s%s: %s", skipped ? "..." : "", TD_QUOTED(path + skipped), st->message);
}
