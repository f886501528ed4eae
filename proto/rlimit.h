/* This process's limits on address space and on the size of files, both of which apply to shared memory. */
#ifndef TD_RLIMIT_H
#define TD_RLIMIT_H

#include <stddef.h>
#include <sys/resource.h>

/* The soft limit, or SIZE_MAX if there is none. */
size_t td_rlimit_bytes(int resource);
/* How much to map for a small tensor, in whole huge pages: so little that hundreds of such mappings fit under
 * RLIMIT_AS. SIZE_MAX if there is no such limit. */
size_t td_rlimit_mapping_bytes(void);

enum { TD_ERROR_TEXT_BYTES = 128 };
/* strerror, and the limit that may have caused the error. Returns out. */
const char *td_rlimit_explain(char out[TD_ERROR_TEXT_BYTES], int error);
/* For messages. The text lasts until the end of the enclosing block. */
#define TD_ERROR_TEXT(error) td_rlimit_explain((char[TD_ERROR_TEXT_BYTES]){0}, (error))

#endif
