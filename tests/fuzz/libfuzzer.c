#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    fuzz_run(bytes, size);
    return 0;
}

/* libFuzzer looks this one up by name. */
TD_API size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
    blob input = {bytes, size < capacity ? size : capacity, capacity};
    random_seed(seed);
    fuzz_mutate(&input);
    return input.size;
}

void fuzz_mutate_bytes(blob *b) {
    if (b->capacity)
        b->size = LLVMFuzzerMutate(b->bytes, b->size, b->capacity);
}
