/* An input that is a list of steps: each a byte that says what to do, a 16-bit length, and that many bytes. */
#ifndef TESTS_FUZZ_SCRIPT_H
#define TESTS_FUZZ_SCRIPT_H

#include "tests/fuzz/fuzz.h"

enum { SCRIPT_MAX_STEPS = 96, SCRIPT_MAX_STEP_BYTES = 1024 };

typedef struct {
    uint8_t action;
    const uint8_t *bytes;
    size_t size;
} script_step;

typedef struct {
    script_step steps[SCRIPT_MAX_STEPS];
    size_t n;
} script;

void script_parse(script *out, const uint8_t *bytes, size_t size);

/* Drops, repeats or moves steps, or has the target change one or make a new one. `change` gets the steps before it.
 * The payload of a new step is empty. */
typedef void script_change_fn(uint8_t *action, blob *payload, bool is_new, const script *before);
void script_mutate(blob *input, script_change_fn *change);

#endif
