/* Nothing is patched afterwards, so a pipe serves. Zip64 records appear only where a number needs them. */
#include "client/formats/fail.h"
#include "client/formats/zip.h"

#include <sys/stat.h>

enum {
    VERSION_PLAIN = 20,
    VERSION_ZIP64 = 45,
    MADE_ON_UNIX = 3 << 8,
    FIRST_DATE = 1 << 5 | 1, /* 1980-01-01, as NumPy has it: the same value gives the same file. */
};

typedef struct {
    sink sink;
    uint32_t crc;
} checksum;

static td_code push_to_checksum(sink *to, const void *bytes, size_t n, td_status *st) {
    (void)st;
    checksum *c = (checksum *)to;
    c->crc = (uint32_t)crc32_z(c->crc, bytes, n);
    return TD_OK;
}

typedef struct __attribute__((packed)) {
    uint16_t id, rest_bytes;
    uint64_t size_bytes, packed_bytes, offset;
} extra64;

static uint32_t narrow(uint64_t number) { return number < UINT32_MAX ? (uint32_t)number : UINT32_MAX; }

/* Writes a local header, or the entry's record in the directory. Only the directory has the offset. */
static td_code write_header(sink *to, const zip_entry *e, bool is_central, td_status *st) {
    const bool wide = e->size_bytes >= UINT32_MAX || e->offset >= UINT32_MAX;
    const uint16_t extra_bytes = !wide ? 0 : is_central ? sizeof(extra64) : offsetof(extra64, offset);
    const extra64 extra = {ZIP_EXTRA64_ID, (uint16_t)(extra_bytes - offsetof(extra64, size_bytes)), e->size_bytes,
                           e->size_bytes, e->offset};
    const uint32_t size_bytes = wide ? UINT32_MAX : (uint32_t)e->size_bytes;
    const zip_common common = {.version_needed = wide ? VERSION_ZIP64 : VERSION_PLAIN,
                               .flags = ZIP_FLAG_UTF8,
                               .method = ZIP_STORED,
                               .date = FIRST_DATE,
                               .crc = e->crc,
                               .packed_bytes = size_bytes,
                               .size_bytes = size_bytes,
                               .name_bytes = (uint16_t)strlen(e->name),
                               .extra_bytes = extra_bytes};
    const zip_local local = {ZIP_LOCAL_MAGIC, common};
    const zip_central central = {ZIP_CENTRAL_MAGIC, MADE_ON_UNIX | VERSION_ZIP64, common,
                                 .external_attributes = (uint32_t)(S_IFREG | 0644) << 16,
                                 .offset = wide ? UINT32_MAX : (uint32_t)e->offset};
    TD_TRY(is_central ? sink_write(to, &central, sizeof central, st) : sink_write(to, &local, sizeof local, st));
    TD_TRY(sink_write(to, e->name, common.name_bytes, st));
    return sink_write(to, &extra, extra_bytes, st);
}

td_code zip_write_member(sink *to, zip_directory *d, const char *name,
                         td_code (*write)(sink *to, const td_data *data, td_status *st), const td_data *data,
                         td_status *st) {
    checksum sum = {.sink.push = push_to_checksum};
    TD_TRY(write(&sum.sink, data, st));
    const zip_entry e = {strdup(name), .crc = sum.crc, .size_bytes = sum.sink.size_bytes, .offset = to->size_bytes};
    if (!e.name)
        return td_fail_memory(st, "a member's name");
    TD_TRY(zip_directory_add(d, e, st));
    TD_TRY(write_header(to, &e, false, st));
    return write(to, data, st);
}

td_code zip_write_directory(sink *to, const zip_directory *d, td_status *st) {
    const uint64_t offset = to->size_bytes;
    for (size_t i = 0; i < d->n_entries; i++)
        TD_TRY(write_header(to, &d->entries[i], true, st));
    const uint64_t size_bytes = to->size_bytes - offset;
    const uint16_t count = d->n_entries < UINT16_MAX ? (uint16_t)d->n_entries : UINT16_MAX;
    if (count == UINT16_MAX || to->size_bytes >= UINT32_MAX) {
        const zip_end64 end64 = {.magic = ZIP_END64_MAGIC,
                                 .rest_bytes = sizeof end64 - offsetof(zip_end64, version_made_by),
                                 .version_made_by = MADE_ON_UNIX | VERSION_ZIP64,
                                 .version_needed = VERSION_ZIP64,
                                 .n_entries_here = d->n_entries,
                                 .n_entries = d->n_entries,
                                 .directory_bytes = size_bytes,
                                 .directory_offset = offset};
        const zip_locator locator = {ZIP_LOCATOR_MAGIC, .end64_offset = to->size_bytes, .n_disks = 1};
        TD_TRY(sink_write(to, &end64, sizeof end64, st));
        TD_TRY(sink_write(to, &locator, sizeof locator, st));
    }
    const zip_end end = {ZIP_END_MAGIC, .n_entries_here = count, .n_entries = count,
                         .directory_bytes = narrow(size_bytes), .directory_offset = narrow(offset)};
    return sink_write(to, &end, sizeof end, st);
}
