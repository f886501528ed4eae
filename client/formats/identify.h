/* Telling a file's format from its first bytes. */
#ifndef FORMATS_IDENTIFY_H
#define FORMATS_IDENTIFY_H

#include "client/formats/source.h"

typedef enum { FORMAT_NPY, FORMAT_NPZ, FORMAT_SAFETENSORS, FORMAT_JSON, FORMAT_OTHER } file_format;

/* The source must have been peeked at, for this and for identify_refuse. */
file_format identify_format(const source *s);
/* Fails with "expected EXPECTED, got " and what the file is. */
td_code identify_refuse(const source *from, const char *expected, td_status *st);
/* Peeks, and refuses a file of any other format. */
td_code identify_require(source *from, file_format format, td_status *st);

#endif
