/* Bytes read from start to end: a file, a pipe, or a member of an archive. Files are read and never mapped, so one that
 * shrinks meanwhile is an error and not a SIGBUS. */
#ifndef FORMATS_SOURCE_H
#define FORMATS_SOURCE_H

#include "client/formats/meter.h"

enum { SOURCE_PEEK_BYTES = 64 };
#define SOURCE_UNKNOWN_BYTES UINT64_MAX

typedef struct source source;
struct source {
    /* Gives from 1 to n bytes, or none at the end. */
    td_code (*pull)(size_t *n_got, source *s, void *out, size_t n, td_status *st);
    int fd;
    uint64_t offset;     /* Where the next pull reads, unless this is a pipe. */
    uint64_t left_bytes; /* Peeked ones included. SOURCE_UNKNOWN_BYTES for a pipe. */
    meter *meter;
    char peeked[SOURCE_PEEK_BYTES + 1]; /* source_peek puts a NUL after them. */
    size_t n_peeked;
};

/* A NULL path is standard input. Deinitialise it even if this fails. */
td_code source_init(source *s, const char *path, meter *m, td_status *st);
void source_deinit(source *s);

/* Fills `peeked` with the next bytes, as far as there are any, and leaves them to be read. */
td_code source_peek(source *s, td_status *st);
/* Fails if n more bytes are known not to be there. `what` names them for the message. */
td_code source_expect(const source *s, uint64_t n, const char *what, td_status *st);
td_code source_read(void *out, source *s, size_t n, const char *what, td_status *st);
/* Reads all that is left, and puts a NUL after it. *out starts as NULL, and the caller frees it even if this fails. */
td_code source_read_all(char **out, size_t *length, source *s, size_t most_bytes, const char *what, td_status *st);

/* Makes a pipe into a file by copying the rest of it to a temporary one, which may take most_bytes. */
td_code source_make_seekable(source *s, uint64_t most_bytes, td_status *st);
/* These two are for a file, and not a pipe or a member. The first does not move on. */
td_code source_read_at(void *out, const source *s, uint64_t offset, size_t n, td_status *st);
void source_skip(source *s, uint64_t n);

/* ---- Telling a file's format from its first bytes ---- */

typedef enum { FORMAT_NPY, FORMAT_NPZ, FORMAT_SAFETENSORS, FORMAT_JSON, FORMAT_OTHER } file_format;

/* The source must have been peeked at, for this and for identify_refuse. */
file_format identify_format(const source *s);
/* Fails with "expected EXPECTED, got " and what the file is. */
td_code identify_refuse(const source *from, const char *expected, td_status *st);
/* Peeks, and refuses a file of any other format. */
td_code identify_require(source *from, file_format format, td_status *st);

#endif
