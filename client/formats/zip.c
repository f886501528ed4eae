/* Sizes and checksums come from the central directory, so data descriptors need no reading. */
#include "client/formats/zip.h"

#include "client/formats/cleanup.h"
#include "client/formats/fail.h"

#include <errno.h>
#include <iconv.h>
#include <sys/stat.h>

enum {
    MAX_DIRECTORY_BYTES = 128 << 20,
    MAX_UNREAD_BYTES = 1 << 20,
    TAIL_BYTES = sizeof(zip_end) + UINT16_MAX,
};

static td_code damaged(const char *how, td_status *st) { return fail_invalid(st, "the archive is damaged: %s", how); }

/* `offset` is from the archive's start. */
static td_code locate(uint64_t *out, const source *archive, uint64_t offset, uint64_t n, td_status *st) {
    if (offset > archive->left_bytes || n > archive->left_bytes - offset)
        return damaged("it refers to bytes past its end", st);
    *out = archive->offset - archive->n_peeked + offset;
    return TD_OK;
}

static td_code read_at(void *out, const source *archive, uint64_t offset, size_t n, td_status *st) {
    TD_TRY(locate(&offset, archive, offset, n, st));
    return source_read_at(out, archive, offset, n, st);
}

/* ---- The directory ---- */

td_code zip_directory_init(zip_directory *d, size_t most_entries, td_status *st) {
    d->entries = cleanup_alloc(most_entries, sizeof *d->entries);
    return d->entries ? TD_OK : td_fail_memory(st, "an archive's directory");
}

void zip_directory_deinit(zip_directory *d) {
    for (size_t i = 0; i < d->n_entries; i++)
        free(d->entries[i].name);
    free(d->entries);
}

/* Only a comment may follow the end record. */
static td_code find_end(zip_end *out, uint64_t *offset, const source *archive, td_status *st) {
    const size_t n = archive->left_bytes < TAIL_BYTES ? archive->left_bytes : TAIL_BYTES;
    FREED char *tail = cleanup_alloc(TAIL_BYTES, 1);
    if (!tail)
        return td_fail_memory(st, "an archive's directory");
    TD_TRY(read_at(tail, archive, archive->left_bytes - n, n, st));
    for (size_t back = sizeof *out; back <= n; back++) {
        memcpy(out, tail + n - back, sizeof *out);
        *offset = archive->left_bytes - back;
        if (out->magic == ZIP_END_MAGIC && out->comment_bytes <= back - sizeof *out)
            return TD_OK;
    }
    return fail_invalid(st, "the file is truncated: it starts as a zip archive, but does not end as one");
}

static td_code find_directory(zip_end64 *out, const source *archive, td_status *st) {
    zip_end end;
    zip_locator locator = {0};
    uint64_t offset;
    TD_TRY(find_end(&end, &offset, archive, st));
    *out = (zip_end64){.disk = end.disk,
                       .n_entries = end.n_entries,
                       .directory_bytes = end.directory_bytes,
                       .directory_offset = end.directory_offset};
    if (offset >= sizeof locator)
        TD_TRY(read_at(&locator, archive, offset - sizeof locator, sizeof locator, st));
    if (locator.magic == ZIP_LOCATOR_MAGIC) {
        offset = locator.end64_offset;
        TD_TRY(read_at(out, archive, offset, sizeof *out, st));
        if (out->magic != ZIP_END64_MAGIC)
            return damaged("its zip64 end record is missing", st);
    }
    if (out->disk)
        return fail_invalid(st, "expected a whole zip archive, got one part of a split one");
    if (out->directory_bytes > offset || out->directory_offset != offset - out->directory_bytes)
        return damaged("its directory is not where it should be, so bytes have been added or lost", st);
    if (out->directory_bytes > MAX_DIRECTORY_BYTES)
        return fail_invalid(st, "expected a zip directory of at most %s, got %s", TD_SIZE_TEXT(MAX_DIRECTORY_BYTES),
                            TD_SIZE_TEXT(out->directory_bytes));
    return TD_OK;
}

/* The zip64 field has just the numbers that did not fit, in this order. */
static td_code widen(zip_entry *e, const char *extra, size_t n, td_status *st) {
    uint64_t *const numbers[] = {&e->size_bytes, &e->packed_bytes, &e->offset};
    struct {
        uint16_t id, size_bytes;
    } field;
    for (size_t at = 0; at + sizeof field <= n; at += field.size_bytes) {
        memcpy(&field, extra + at, sizeof field);
        at += sizeof field;
        for (size_t i = 0, used = 0; field.id == ZIP_EXTRA64_ID && i < sizeof numbers / sizeof *numbers; i++) {
            if (*numbers[i] != UINT32_MAX)
                continue;
            if (used + sizeof(uint64_t) > field.size_bytes || field.size_bytes > n - at)
                return damaged("a zip64 field is too short", st);
            memcpy(numbers[i], extra + at + used, sizeof(uint64_t));
            used += sizeof(uint64_t);
        }
    }
    return TD_OK;
}

/* Every byte is a character of code page 437, and takes at most three in UTF-8. */
static td_code convert_cp437(char **out, const char *name, size_t length, td_status *st) {
    iconv_t converter = iconv_open("UTF-8", "CP437");
    if ((intptr_t)converter == -1)
        return errno == ENOMEM ? td_fail_memory(st, "a member's name")
                               : td_fail(st, TD_UNIMPLEMENTED, "this system's iconv cannot read CP437");
    if ((*out = cleanup_alloc(3 * length, 1)))
        iconv(converter, &(char *){(char *)name}, &length, &(char *){*out}, &(size_t){3 * length});
    iconv_close(converter);
    return *out ? TD_OK : td_fail_memory(st, "a member's name");
}

/* Without the flag a name is meant to be in code page 437, but many writers use UTF-8 and do not say so. */
static td_code copy_name(char **out, const char *name, size_t length, uint16_t flags, td_status *st) {
    if (td_text_is_valid(name, length))
        return (*out = strndup(name, length)) ? TD_OK : td_fail_memory(st, "a member's name");
    if (flags & ZIP_FLAG_UTF8 || memchr(name, 0, length))
        return fail_invalid(st, "expected a member's name in UTF-8 without a NUL, got '%s'", TD_ESCAPED(name, length));
    return convert_cp437(out, name, length, st);
}

/* No checksum covers a name. Its second copy is all that keeps damage from giving a tensor another key, or none. */
static td_code check_local_header(const source *archive, uint64_t offset, const char *name, size_t length,
                                  td_status *st) {
    FREED zip_local *local = cleanup_alloc(sizeof *local + length, 1);
    if (!local)
        return td_fail_memory(st, "a member's name");
    TD_TRY(read_at(local, archive, offset, sizeof *local + length, st));
    if (local->magic != ZIP_LOCAL_MAGIC || local->common.name_bytes != length || memcmp(local + 1, name, length) != 0)
        return fail_invalid(st, "the archive is damaged: member '%s' is not where its directory says",
                            TD_ESCAPED(name, length));
    return TD_OK;
}

td_code zip_directory_read(zip_directory *d, const source *archive, td_status *st) {
    zip_end64 end;
    TD_TRY(find_directory(&end, archive, st));
    FREED char *records = cleanup_alloc(end.directory_bytes, 1);
    if (!records)
        return td_fail_memory(st, "an archive's directory");
    TD_TRY(read_at(records, archive, end.directory_offset, end.directory_bytes, st));
    TD_TRY(zip_directory_init(d, end.directory_bytes / sizeof(zip_central), st));
    uint64_t unclaimed_bytes = end.directory_offset;
    for (size_t at = 0, n; at < end.directory_bytes; at += n) {
        zip_central record = {0};
        if (end.directory_bytes - at >= sizeof record)
            memcpy(&record, records + at, sizeof record);
        const zip_common c = record.common;
        n = sizeof record + c.name_bytes + c.extra_bytes + record.comment_bytes;
        if (record.magic != ZIP_CENTRAL_MAGIC || n > end.directory_bytes - at)
            return damaged("its directory is malformed", st);
        const char *name = records + at + sizeof record;
        zip_entry e = {NULL, c.flags, c.method, c.crc, c.packed_bytes, c.size_bytes, record.offset};
        TD_TRY(widen(&e, name + c.name_bytes, c.extra_bytes, st));
        /* Members that share their bytes would let a small file take any time to read. */
        if (e.packed_bytes > unclaimed_bytes)
            return damaged("its members claim more bytes than it has", st);
        unclaimed_bytes -= e.packed_bytes;
        TD_TRY(check_local_header(archive, e.offset, name, c.name_bytes, st));
        TD_TRY(copy_name(&e.name, name, c.name_bytes, c.flags, st));
        d->entries[d->n_entries++] = e;
    }
    /* Some writers let the count wrap or stop at 65535, rather than use zip64. */
    if ((uint16_t)d->n_entries != (uint16_t)end.n_entries && end.n_entries != UINT16_MAX)
        return damaged("its directory does not have the members that it counts", st);
    return TD_OK;
}

/* ---- Members ---- */

static td_code read_packed(size_t *n_got, zip_member *m, void *out, size_t n, td_status *st) {
    *n_got = n < m->packed_left_bytes ? n : m->packed_left_bytes;
    TD_TRY(source_read_at(out, &m->source, m->source.offset, *n_got, st));
    m->source.offset += *n_got;
    m->packed_left_bytes -= *n_got;
    return TD_OK;
}

static td_code inflate_some(size_t *n_got, zip_member *m, void *out, size_t n, td_status *st) {
    z_stream *z = &m->stream;
    z->next_out = out;
    z->avail_out = (uInt)n;
    for (int result = Z_OK; z->avail_out && result != Z_STREAM_END;) {
        if (z->avail_in == 0) {
            size_t n_input;
            TD_TRY(read_packed(&n_input, m, m->input, sizeof m->input, st));
            z->next_in = m->input;
            z->avail_in = (uInt)n_input;
        }
        result = inflate(z, Z_NO_FLUSH);
        if (result == Z_MEM_ERROR)
            return td_fail_memory(st, "inflating");
        if (result != Z_OK && result != Z_STREAM_END)
            return damaged(z->msg ? z->msg : "the compressed data ends early", st);
    }
    *n_got = n - z->avail_out;
    return TD_OK;
}

static td_code pull_from_member(size_t *n_got, source *s, void *out, size_t n, td_status *st) {
    zip_member *m = (zip_member *)s;
    TD_TRY(m->entry->method == ZIP_STORED ? read_packed(n_got, m, out, n, st) : inflate_some(n_got, m, out, n, st));
    m->crc = (uint32_t)crc32_z(m->crc, out, *n_got);
    return TD_OK;
}

static td_code check_method(const zip_entry *e, td_status *st) {
    static const char *const others[] = {[9] = "Deflate64", [12] = "bzip2", [14] = "LZMA", [93] = "Zstandard"};
    if (e->flags & ZIP_FLAG_ENCRYPTED)
        return fail_invalid(st, "it is encrypted");
    if (e->method == ZIP_STORED || e->method == ZIP_DEFLATED)
        return TD_OK;
    const char *name = e->method < sizeof others / sizeof *others ? others[e->method] : NULL;
    return fail_invalid(st, "expected it to be stored or deflated, as NumPy does, but it is compressed with %s",
                        name ? name : "another method");
}

td_code zip_member_init(zip_member *m, const source *archive, const zip_entry *entry, td_status *st) {
    memset(m, 0, offsetof(zip_member, input));
    m->source = (source){pull_from_member, archive->fd, .left_bytes = entry->size_bytes, .meter = archive->meter};
    m->entry = entry;
    m->packed_left_bytes = entry->packed_bytes;
    zip_local local;
    TD_TRY(check_method(entry, st));
    TD_TRY(read_at(&local, archive, entry->offset, sizeof local, st));
    if (entry->size_bytes > INT64_MAX)
        return damaged("a member is not as its directory says", st);
    const uint64_t start = entry->offset + sizeof local + local.common.name_bytes + local.common.extra_bytes;
    TD_TRY(locate(&m->source.offset, archive, start, entry->packed_bytes, st));
    if (entry->method == ZIP_DEFLATED && inflateInit2(&m->stream, -MAX_WBITS) != Z_OK)
        return td_fail_memory(st, "inflating");
    return TD_OK;
}

void zip_member_deinit(zip_member *m) { inflateEnd(&m->stream); }

td_code zip_member_finish(zip_member *m, td_status *st) {
    if (m->source.left_bytes > MAX_UNREAD_BYTES)
        return fail_invalid(st, "expected it to end with its data, got %s more", TD_SIZE_TEXT(m->source.left_bytes));
    char rest[4096];
    for (uint64_t n; (n = m->source.left_bytes);)
        TD_TRY(source_read(rest, &m->source, n < sizeof rest ? n : sizeof rest, "padding", st));
    return m->crc == m->entry->crc ? TD_OK : damaged("the checksum does not match", st);
}

/* ---- Writing. Nothing is patched afterwards, so a pipe serves. Zip64 appears only where a number needs it ---- */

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
    d->entries[d->n_entries++] = e;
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
