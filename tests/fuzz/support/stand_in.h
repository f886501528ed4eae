/* Stands in for libtensord under the file readers, which then run at the speed of a parser, and fill drafts whose ends
 * ASan knows. It aborts on a tensor or a bundle that the daemon would refuse. */
#ifndef TESTS_FUZZ_STAND_IN_H
#define TESTS_FUZZ_STAND_IN_H

#include "client/lib/tensord.h"

/* How many handles, drafts and requests there are. */
size_t stand_in_count(void);
/* The same keys in the same order, metadata, dtypes, shapes and bytes. */
bool stand_in_equal(const td_handle *a, const td_handle *b);

#endif
