/* The input is a safetensors file, or else a checkpoint's folder: for each file, MARK, its name, a newline and its
 * bytes. */
#include "client/formats/safetensors.h"
#include "tests/fuzz/support/reader.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MARK "\n==> "
enum { MARK_BYTES = sizeof MARK - 1, MAX_FILES = 6 };

static const reader_format format = {.kind = TD_KIND_BUNDLE, .save = safetensors_save};

typedef struct {
    char name[64];
    size_t at, size;
} part;

/* None if the input is one file. */
static size_t split(part parts[MAX_FILES], const uint8_t *bytes, size_t size) {
    size_t n = 0;
    for (size_t at = 0; n < MAX_FILES && size - at > MARK_BYTES && memcmp(bytes + at, MARK, MARK_BYTES) == 0; n++) {
        part *p = &parts[n];
        *p = (part){0};
        for (size_t i = 0; at + MARK_BYTES + i < size && i + 1 < sizeof p->name; i++) {
            const char c = (char)bytes[at + MARK_BYTES + i];
            if (c == '\n' || c == '/' || c == '\0')
                break;
            p->name[i] = c;
        }
        p->at = at + MARK_BYTES + strlen(p->name);
        p->at += p->at < size;
        const uint8_t *next = memmem(bytes + p->at, size - p->at, MARK, MARK_BYTES);
        at = next ? (size_t)(next - bytes) : size;
        p->size = at - p->at;
    }
    return n;
}

void fuzz_run(const uint8_t *bytes, size_t size) {
    part parts[MAX_FILES];
    const size_t n = split(parts, bytes, size);
    if (n == 0) {
        reader_check_bytes(&format, bytes, size, TD_DTYPE_NONE);
        return;
    }
    const int folder = open(fuzz_folder(), O_PATH | O_CLOEXEC);
    REQUIRE(folder >= 0);
    for (const part *p = parts; p < parts + n; p++) {
        const int fd = openat(folder, p->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        REQUIRE(fd < 0 || (write(fd, bytes + p->at, p->size) == (ssize_t)p->size && close(fd) == 0));
    }
    reader_check_folder(&format, fuzz_folder());
    for (const part *p = parts; p < parts + n; p++)
        unlinkat(folder, p->name, 0);
    close(folder);
}

/* ---- Mending ---- */

/* Where the JSON at the start ends, as far as its braces tell. */
static size_t measure_object(const uint8_t *text, size_t size) {
    size_t i = 0;
    for (int depth = 0; i < size && (i == 0 || depth > 0 || text[i] == ' '); i++)
        depth += (text[i] == '{') - (text[i] == '}');
    return i;
}

static uint64_t measure_tensor(const json_t *item) {
    const char *dtype = json_string_value(json_object_get(item, "dtype"));
    const json_t *shape = json_object_get(item, "shape");
    uint64_t size_bytes = 0;
    for (td_dtype d = TD_FLOAT32; dtype && d <= TD_FLOAT8_E4M3FN; d++)
        if (safetensors_dtype_name(d) && strcmp(dtype, safetensors_dtype_name(d)) == 0)
            size_bytes = td_dtype_size(d);
    for (size_t i = 0; i < json_array_size(shape); i++)
        size_bytes *= (uint64_t)json_integer_value(json_array_get(shape, i));
    return size_bytes;
}

/* Gives each tensor the offsets that its dtype and shape call for, and the file that much data. */
static void lay_out(blob *b, const part *p, size_t header_bytes) {
    const size_t header_at = p->at + sizeof(uint64_t), old_bytes = p->size - sizeof(uint64_t) - header_bytes;
    json_auto_t *header = json_loadb((const char *)b->bytes + header_at, header_bytes, 0, NULL);
    uint64_t end = 0;
    const char *key;
    json_t *item;
    json_object_foreach(header, key, item) {
        const uint64_t begin = end;
        end += measure_tensor(item);
        if (strcmp(key, SAFETENSORS_METADATA) != 0)
            json_object_set_new(item, "data_offsets", json_pack("[I, I]", (json_int_t)begin, (json_int_t)end));
    }
    char *text = json_dumps(header, JSON_COMPACT);
    if (text && blob_splice(b, header_at, header_bytes, text, strlen(text))) {
        const size_t kept_bytes = end < old_bytes ? end : old_bytes;
        memcpy(b->bytes + p->at, &(uint64_t){strlen(text)}, sizeof(uint64_t));
        blob_splice(b, header_at + strlen(text) + kept_bytes, old_bytes - kept_bytes, NULL, end - kept_bytes);
    }
    free(text);
}

static void mend(blob *b, const part *p, bool lays_out) {
    if (p->size <= sizeof(uint64_t) || strstr(p->name, ".json"))
        return;
    const uint64_t header_bytes = measure_object(b->bytes + p->at + sizeof header_bytes, p->size - sizeof header_bytes);
    memcpy(b->bytes + p->at, &header_bytes, sizeof header_bytes);
    if (lays_out)
        lay_out(b, p, header_bytes);
}

void fuzz_mutate(blob *input) {
    fuzz_mutate_bytes(input);
    if (one_in(8))
        return;
    part parts[MAX_FILES] = {{.size = input->size}};
    const size_t n = split(parts, input->bytes, input->size);
    const bool lays_out = one_in(3);
    for (size_t i = n ? n : 1; i-- > 0;)
        mend(input, &parts[i], lays_out);
}
