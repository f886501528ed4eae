/* The input is a .npz file. */
#include "client/formats/npy.h"
#include "client/formats/zip.h"
#include "tests/fuzz/support/reader.h"

#include <string.h>

void fuzz_run(const uint8_t *bytes, size_t size) {
    static const reader_format format = {.kind = TD_KIND_BUNDLE, .save = npz_save};
    reader_check_bytes(&format, bytes, size, TD_DTYPE_NONE);
}

/* ---- Mending. Records are found by their magic numbers, and the nth in the directory is for the nth member ---- */

/* Where the next record of this kind starts, or the end. */
static size_t find(const blob *b, size_t from, uint32_t magic, size_t record_bytes) {
    const uint8_t *at = from < b->size ? memmem(b->bytes + from, b->size - from, &magic, sizeof magic) : NULL;
    return at && (size_t)(at - b->bytes) + record_bytes <= b->size ? (size_t)(at - b->bytes) : b->size;
}

/* All ones leaves a number to a zip64 record. */
static uint32_t mended(uint32_t old, size_t right) { return old == UINT32_MAX ? old : (uint32_t)right; }

static void mend_contents(zip_common *c, uint8_t *packed, size_t packed_bytes) {
    static uint8_t inflated[64 << 10];
    z_stream z = {
        .next_in = packed, .avail_in = (uInt)packed_bytes, .next_out = inflated, .avail_out = sizeof inflated};
    const bool inflates = c->method == ZIP_DEFLATED && inflateInit2(&z, -MAX_WBITS) == Z_OK;
    if (inflates) {
        inflate(&z, Z_FINISH);
        inflateEnd(&z);
    }
    const size_t size_bytes = inflates ? z.total_out : packed_bytes;
    c->crc = (uint32_t)crc32_z(0, inflates ? inflated : packed, size_bytes);
    c->size_bytes = mended(c->size_bytes, size_bytes);
    c->packed_bytes = mended(c->packed_bytes, packed_bytes);
}

/* The member ends by `end`. */
static void mend_member(zip_central *record, blob *b, size_t at, size_t end) {
    zip_local *local = (zip_local *)(b->bytes + at);
    const size_t start = at + sizeof *local + local->common.name_bytes + local->common.extra_bytes;
    record->offset = mended(record->offset, at);
    if (start > end)
        return;
    mend_contents(&record->common, b->bytes + start, end - start);
    const uint8_t *name = (const uint8_t *)(record + 1);
    if (local->common.name_bytes == record->common.name_bytes && name + local->common.name_bytes <= b->bytes + b->size)
        memmove(local + 1, name, local->common.name_bytes);
}

static void mend(blob *b) {
    const size_t end_at = find(b, 0, ZIP_END_MAGIC, sizeof(zip_end));
    const size_t end64_at = find(b, 0, ZIP_END64_MAGIC, sizeof(zip_end64) + sizeof(zip_locator));
    const size_t first = find(b, 0, ZIP_CENTRAL_MAGIC, sizeof(zip_central));
    const size_t last = end64_at < end_at ? end64_at : end_at;
    if (end_at == b->size || first > last)
        return;
    uint16_t count = 0;
    for (size_t at = first, member = 0, next; at + sizeof(zip_central) <= last; at = next, count++) {
        zip_central *record = (zip_central *)(b->bytes + at);
        next = find(b, at + sizeof *record, ZIP_CENTRAL_MAGIC, sizeof *record);
        const size_t rest_bytes = (next < last ? next : last) - at - sizeof *record;
        if (rest_bytes >= (size_t)record->common.extra_bytes + record->comment_bytes)
            record->common.name_bytes = (uint16_t)(rest_bytes - record->common.extra_bytes - record->comment_bytes);
        const size_t next_member = find(b, member + 1, ZIP_LOCAL_MAGIC, sizeof(zip_local));
        if (member + sizeof(zip_local) <= first)
            mend_member(record, b, member, next_member < first ? next_member : first);
        member = next_member;
    }
    zip_end *end = (zip_end *)(b->bytes + end_at);
    end->n_entries = end->n_entries_here = count;
    end->directory_offset = mended(end->directory_offset, first);
    end->directory_bytes = mended(end->directory_bytes, last - first);
    if (last == end64_at) {
        zip_end64 *end64 = (zip_end64 *)(b->bytes + end64_at);
        end64->n_entries = end64->n_entries_here = count;
        end64->directory_offset = first;
        end64->directory_bytes = last - first;
        ((zip_locator *)(end64 + 1))->end64_offset = end64_at;
    }
}

void fuzz_mutate(blob *input) {
    fuzz_mutate_bytes(input);
    if (!one_in(4))
        mend(input);
}
