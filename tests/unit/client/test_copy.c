/* The copy into shared memory, which must equal memcpy. */
#include "client/lib/base/copy.h"
#include "tests/unit/client/fixture.h"

#include <stdlib.h>
#include <string.h>

static void check(size_t size_bytes, size_t to_offset, size_t from_offset) {
    enum { MARGIN_BYTES = 256 };
    static const char blank[MARGIN_BYTES];
    /* The source ends where its memory does, so that ASan sees a read past it. */
    char *from = malloc(from_offset + size_bytes), *to = calloc(1, to_offset + size_bytes + MARGIN_BYTES);
    assert_true(from && to);
    for (size_t i = 0; i < from_offset + size_bytes; i++)
        from[i] = (char)(i % 251 + 1);
    td_copy(to + to_offset, from + from_offset, size_bytes);
    assert_int_equal(memcmp(to, blank, to_offset), 0);
    assert_int_equal(memcmp(to + to_offset, from + from_offset, size_bytes), 0);
    assert_int_equal(memcmp(to + to_offset + size_bytes, blank, MARGIN_BYTES), 0);
    free(from);
    free(to);
}

static void every_size_and_alignment_is_copied_exactly(void **state) {
    (void)state;
    /* Either side of a block, and of where streaming begins. */
    const size_t sizes[] = {0, 1, 64 * KIB, 64 * KIB + 1, MIB - 3, 8 * MIB - 1, 8 * MIB, 8 * MIB + 255};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        check(sizes[i], 48, 1);
        check(sizes[i], 1, 16);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_size_and_alignment_is_copied_exactly)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
