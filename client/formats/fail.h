/* Messages say what is wrong, and callers put where in front: "model: shard 'a': tensor 'w': the file is truncated". */
#ifndef FORMATS_FAIL_H
#define FORMATS_FAIL_H

#include "proto/status.h"
#include "proto/text.h"

#include <string.h>

/* For a file that is not as it should be. */
#define fail_invalid(st, ...) td_fail((st), TD_INVALID_ARGUMENT, __VA_ARGS__)

/* "cannot VERB: ...", with a code that suits errno. */
td_code fail_errno(td_status *st, const char *verb);
/* These two return `code`, and add to the message unless that is TD_OK. */
td_code fail_within(td_code code, const char *kind, const char *name, td_status *st);
td_code fail_in_file(td_code code, const char *path, td_status *st);

#endif
