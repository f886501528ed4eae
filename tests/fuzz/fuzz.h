/* A fuzz target is a file in targets/ that defines the first two functions. libfuzzer.c searches with it, and replay.c
 * runs it on the stored corpus. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include "proto/status.h"

#include <stdint.h>

typedef struct {
    uint8_t *bytes;
    size_t size, capacity;
} blob;

/* Aborts on a finding, and leaves nothing behind that the next input could notice. */
void fuzz_run(const uint8_t *bytes, size_t size);
/* Changes the input at random, within its capacity. */
void fuzz_mutate(blob *input);

/* libFuzzer's own changes, which know the dictionary and what the code has compared. */
void fuzz_mutate_bytes(blob *b);

/* ---- support/common.c ---- */

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition, ""))
/* For a call whose last argument is &st. */
#define REQUIRE_OK(call)                                                                                               \
    do {                                                                                                               \
        td_status st;                                                                                                  \
        if ((call) != TD_OK)                                                                                           \
            fuzz_fail(__FILE__, __LINE__, #call, st.message);                                                          \
    } while (0)
_Noreturn void fuzz_fail(const char *file, int line, const char *claim, const char *detail);
/* One line of UTF-8, which a terminal would not act on. */
void require_printable(const char *message);

/* Defines what the code under test calls in place of a function. mk/fuzz.mk tells the linker. */
#define WRAP(type, name, parameters)                                                                                   \
    type __wrap_##name parameters;                                                                                     \
    type __wrap_##name parameters

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PICK(array) ((array)[random_below(COUNT(array))])
void random_seed(uint64_t seed);
uint64_t random_below(uint64_t limit);
static inline bool one_in(uint64_t n) { return random_below(n) == 0; }

/* Replaces n_old bytes with n_new, which are zeros for NULL. False, with nothing changed, if there is no room. */
bool blob_splice(blob *b, size_t at, size_t n_old, const void *bytes, size_t n_new);
/* For a blob of one's own, which starts as zeros and grows. */
void blob_append(blob *b, const void *bytes, size_t n);
bool blob_equal(const blob *a, const blob *b);

/* A path that reads these bytes, until the next call. */
const char *fuzz_file(const void *bytes, size_t size);
/* A folder that goes when the process exits, if it is empty by then. */
const char *fuzz_folder(void);
/* The lowest that are free, as a mask: it changes if one leaks. */
uint64_t fuzz_free_descriptors(void);

#endif
