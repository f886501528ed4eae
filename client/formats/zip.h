/* Zip archives, zip64 included, as in PKWARE's APPNOTE.TXT. zlib does the inflating and the checksums.
 *
 * The records are handled here because Debian 12's minizip misreads zip64 sizes, libzip would bring OpenSSL into the
 * wheel, and neither writes to a pipe. */
#ifndef FORMATS_ZIP_H
#define FORMATS_ZIP_H

#include "client/formats/saver.h"
#include "client/formats/source.h"

#include <zlib.h>

enum {
    ZIP_LOCAL_MAGIC = 0x04034b50,
    ZIP_CENTRAL_MAGIC = 0x02014b50,
    ZIP_END_MAGIC = 0x06054b50,
    ZIP_END64_MAGIC = 0x06064b50,
    ZIP_LOCATOR_MAGIC = 0x07064b50,
    ZIP_EXTRA64_ID = 1,
    ZIP_FLAG_ENCRYPTED = 1,
    ZIP_FLAG_UTF8 = 1 << 11,
    ZIP_STORED = 0,
    ZIP_DEFLATED = 8,
};

/* The records, which are little-endian like every host of tensord's. A size or an offset of all ones is in a zip64
 * record instead. */
typedef struct __attribute__((packed)) {
    uint16_t version_needed, flags, method, time, date;
    uint32_t crc, packed_bytes, size_bytes;
    uint16_t name_bytes, extra_bytes;
} zip_common;

typedef struct __attribute__((packed)) {
    uint32_t magic;
    zip_common common;
} zip_local;

typedef struct __attribute__((packed)) {
    uint32_t magic;
    uint16_t version_made_by;
    zip_common common;
    uint16_t comment_bytes, disk, internal_attributes;
    uint32_t external_attributes, offset;
} zip_central;

typedef struct __attribute__((packed)) {
    uint32_t magic;
    uint64_t rest_bytes;
    uint16_t version_made_by, version_needed;
    uint32_t disk, directory_disk;
    uint64_t n_entries_here, n_entries, directory_bytes, directory_offset;
} zip_end64;

typedef struct __attribute__((packed)) {
    uint32_t magic, disk;
    uint64_t end64_offset;
    uint32_t n_disks;
} zip_locator;

typedef struct __attribute__((packed)) {
    uint32_t magic;
    uint16_t disk, directory_disk, n_entries_here, n_entries;
    uint32_t directory_bytes, directory_offset;
    uint16_t comment_bytes;
} zip_end;

typedef struct {
    char *name; /* UTF-8. */
    uint16_t flags, method;
    uint32_t crc;
    uint64_t packed_bytes, size_bytes, offset;
} zip_entry;

/* An archive's entries, in its order. Start with zeros. */
typedef struct {
    zip_entry *entries;
    size_t n_entries;
} zip_directory;

td_code zip_directory_init(zip_directory *d, size_t most_entries, td_status *st);
void zip_directory_deinit(zip_directory *d);

/* ---- Reading. The archive is a seekable source that has only been peeked at ---- */

td_code zip_directory_read(zip_directory *d, const source *archive, td_status *st);

typedef struct {
    source source; /* The member's contents. */
    const zip_entry *entry;
    uint64_t packed_left_bytes;
    uint32_t crc;
    z_stream stream;
    uint8_t input[32 << 10];
} zip_member;

/* Deinitialise it even if this fails. */
td_code zip_member_init(zip_member *m, const source *archive, const zip_entry *entry, td_status *st);
void zip_member_deinit(zip_member *m);
/* Reads the little that may be left, and checks the checksum. */
td_code zip_member_finish(zip_member *m, td_status *st);

/* ---- Writing, without compression ---- */

/* Calls `write` twice, and it must write the same both times: the header needs the size and the checksum. */
td_code zip_write_member(sink *to, zip_directory *d, const char *name,
                         td_code (*write)(sink *to, const td_data *data, td_status *st), const td_data *data,
                         td_status *st);
td_code zip_write_directory(sink *to, const zip_directory *d, td_status *st);

#endif
