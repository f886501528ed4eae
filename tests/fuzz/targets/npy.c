/* The input is a .npy file. */
#include "client/formats/npy.h"
#include "tests/fuzz/support/reader.h"

#include <string.h>

enum { VERSION_AT = 6, LENGTH_AT = 8 };

void fuzz_run(const uint8_t *bytes, size_t size) {
    static const reader_format format = {.kind = TD_KIND_TENSOR, .save = npy_save};
    reader_check_bytes(&format, bytes, size, TD_DTYPE_NONE);
}

/* Mostly, the header's length then takes it to its newline. */
void fuzz_mutate(blob *input) {
    fuzz_mutate_bytes(input);
    if (input->size <= LENGTH_AT + sizeof(uint32_t) || one_in(8))
        return;
    const size_t length_bytes = input->bytes[VERSION_AT] == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
    const uint8_t *start = input->bytes + LENGTH_AT + length_bytes;
    const uint8_t *newline = memchr(start, '\n', input->size - LENGTH_AT - length_bytes);
    if (newline)
        memcpy(input->bytes + LENGTH_AT, &(uint32_t){(uint32_t)(newline + 1 - start)}, length_bytes);
}
