/* Linking this replaces the monotonic clock, libuv's too, with one that moves only a little at each reading. So an
 * input always takes the same path, and no timeout takes any time. */
#ifndef TESTS_FUZZ_CLOCK_H
#define TESTS_FUZZ_CLOCK_H

#include <stdint.h>

void clock_reset(void);
void clock_advance_ms(uint64_t ms);

#endif
