/* The input is a byte for the dtype to ask for, and a JSON file. That is also read as a literal of tensorctl's. */
#include "client/formats/lists.h"
#include "client/formats/literal.h"
#include "tests/fuzz/support/reader.h"

#include <stdlib.h>
#include <string.h>

static void check_literal(const char *text, td_dtype dtype) {
    literal value;
    td_status failure;
    if (literal_parse(&value, text, dtype, &failure) != TD_OK) {
        require_printable(failure.message);
        return;
    }
    const td_data data = literal_data(&value);
    td_handle *tensor;
    REQUIRE_OK(td_put(&tensor, NULL, &data, NULL, &st));
    td_release(tensor);
    literal_deinit(&value);
}

void fuzz_run(const uint8_t *bytes, size_t size) {
    static const reader_format format = {.kind = TD_KIND_TENSOR, .save = lists_save, .loses_nan_bits = true};
    if (size == 0)
        return;
    const td_dtype dtype = td_dtype_name((td_dtype)bytes[0]) ? (td_dtype)bytes[0] : TD_DTYPE_NONE;
    reader_check_bytes(&format, bytes + 1, size - 1, dtype);
    char *text = strndup((const char *)bytes + 1, size - 1);
    REQUIRE(text);
    check_literal(text, dtype);
    free(text);
}

void fuzz_mutate(blob *input) {
    if (input->size && one_in(16))
        input->bytes[0] = (uint8_t)random_below(TD_FLOAT8_E4M3FN + 1);
    else
        fuzz_mutate_bytes(input);
}
