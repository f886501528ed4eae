/* Telling a file's format from its first bytes. */
#ifndef FORMATS_IDENTIFY_H
#define FORMATS_IDENTIFY_H

#include "client/formats/source.h"

typedef enum { FORMAT_NPY, FORMAT_NPZ, FORMAT_SAFETENSORS, FORMAT_JSON, FORMAT_OTHER } file_format;

/* Peeks at the source, and consumes nothing. */
td_code identify_format(file_format *out, source *from, td_status *st);
/* Fails with "expected EXPECTED, got " and what the file is. The source must have been peeked at. */
td_code identify_refuse(const source *from, const char *expected, td_status *st);
/* Refuses a file of any other format. */
td_code identify_require(source *from, file_format format, td_status *st);

#endif
