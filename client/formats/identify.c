#include "client/formats/fail.h"
#include "client/formats/npy.h"
#include "client/formats/source.h"

#define BLANKS " \t\r\n"
#define PICKLE "a pickle, which is never loaded"
#define WEB_PAGE "a web page, as a failed download leaves"

static const char *const names[] = {[FORMAT_NPY] = "a .npy file",
                                    [FORMAT_NPZ] = "a .npz file",
                                    [FORMAT_SAFETENSORS] = "a safetensors file",
                                    [FORMAT_JSON] = "JSON"};

/* What people find where they expected a tensor file. These only word the error. */
static const struct {
    const char *start, *what;
} foreign_files[] = {
    {"version https://git-lfs", "a Git LFS pointer; fetch the file itself with 'git lfs pull'"},
    {"PK\x03\x04", "a zip archive, such as a .npz or a PyTorch checkpoint"},
    {"\x1f\x8b", "gzip data; decompress it first"},
    {"\x89HDF", "an HDF5 file"},
    {"GGUF", "a GGUF file"},
    {"\x80\x02", PICKLE},
    {"\x80\x03", PICKLE},
    {"\x80\x04", PICKLE},
    {"\x80\x05", PICKLE},
    {"<!DOCTYPE", WEB_PAGE},
    {"<!doctype", WEB_PAGE},
};

static bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }

/* safetensors has no magic number, only a length and then an object. No text starts with such a length. A length that
 * is absurd is still known by what follows it. */
static bool is_safetensors(const source *s) {
    if (s->n_peeked < 9)
        return false;
    const char *header = s->peeked + 8;
    if (memcmp(s->peeked + 4, "\0\0\0\0", 4) == 0)
        return header[strspn(header, BLANKS)] == '{';
    return starts_with(header, "{\"") && !td_text_is_valid(s->peeked, 8);
}

static bool is_json(const source *s) {
    const char *text = s->peeked + td_text_bom_bytes(s->peeked), *first = text + strspn(text, BLANKS);
    if (!*first) /* A list may follow the blanks. */
        return first > text;
    return strchr("[{\"'-0123456789", *first) || starts_with(first, "true") || starts_with(first, "false") ||
           starts_with(first, "NaN") || starts_with(first, "Infinity");
}

file_format identify_format(const source *s) {
    if (npy_matches(s->peeked, s->n_peeked))
        return FORMAT_NPY;
    if (starts_with(s->peeked, "PK\x03\x04") || starts_with(s->peeked, "PK\x05\x06"))
        return FORMAT_NPZ;
    return is_safetensors(s) ? FORMAT_SAFETENSORS : is_json(s) ? FORMAT_JSON : FORMAT_OTHER;
}

static const char *describe(const source *s) {
    static const uint8_t zeros[SOURCE_PEEK_BYTES];
    const file_format format = identify_format(s);
    if (format == FORMAT_NPY || format == FORMAT_SAFETENSORS)
        return names[format];
    if (s->n_peeked == 0)
        return "an empty file";
    if (memcmp(s->peeked, zeros, s->n_peeked) == 0)
        return "a file that starts with zeros, as an unfinished download does";
    for (size_t i = 0; i < sizeof foreign_files / sizeof *foreign_files; i++)
        if (starts_with(s->peeked, foreign_files[i].start))
            return foreign_files[i].what;
    if (s->n_peeked < 9 && memchr(s->peeked, 0, s->n_peeked))
        return "a file that is truncated within its first bytes, or is not UTF-8";
    return NULL;
}

td_code identify_refuse(const source *from, const char *expected, td_status *st) {
    const char *what = describe(from);
    if (what)
        return fail_invalid(st, "expected %s, got %s", expected, what);
    /* The peek may end within a character. */
    const size_t n_unsure = from->n_peeked == SOURCE_PEEK_BYTES ? TD_UTF8_MAX_BYTES - 1 : 0;
    const bool is_text = td_text_valid_bytes(from->peeked, from->n_peeked) + n_unsure >= from->n_peeked;
    return fail_invalid(st, "expected %s, got a file that starts with '%s'%s", expected,
                        TD_ESCAPED(from->peeked, from->n_peeked < 24 ? from->n_peeked : 24),
                        is_text ? "" : " and is not UTF-8");
}

td_code identify_require(source *from, file_format format, td_status *st) {
    TD_TRY(source_peek(from, st));
    return identify_format(from) == format ? TD_OK : identify_refuse(from, names[format], st);
}
