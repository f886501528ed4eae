/* What holds for every file. It is loaded, or refused with a printable message, and nothing is left over. A pipe gives
 * what a file gives. What was loaded comes back the same from a save, unless the writer refuses it. */
#ifndef TESTS_FUZZ_READER_H
#define TESTS_FUZZ_READER_H

#include "client/formats/saver.h"
#include "tests/fuzz/fuzz.h"

typedef struct {
    td_kind kind; /* That the format holds. */
    td_code (*save)(const saver *s, td_status *st);
    bool loses_nan_bits;
} reader_format;

void reader_check_bytes(const reader_format *format, const uint8_t *bytes, size_t size, td_dtype dtype);
void reader_check_folder(const reader_format *format, const char *path);

#endif
