/* Paths, as text. */
#ifndef FORMATS_PATH_H
#define FORMATS_PATH_H

#include "proto/status.h"

#include <limits.h>
#include <stdbool.h>

/* The path of `name` in the folder that holds `sibling`, which may be `out`. False, with errno, if it is too long. */
bool path_beside(char out[PATH_MAX], const char *sibling, const char *name);
/* Whether a name cannot lead out of its folder, with either kind of slash. */
bool path_stays_inside(const char *name);
/* Ignores letter case. */
bool path_ends_with(const char *path, const char *ending);
/* Refuses an empty path, as an unset variable leaves. NULL, for a standard stream, passes. */
td_code path_check(const char *path, td_status *st);

#endif
