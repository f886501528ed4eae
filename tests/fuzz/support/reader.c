#include "tests/fuzz/support/reader.h"

#include "tests/fuzz/support/stand_in.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    sink sink;
    blob bytes;
} memory_sink;

static td_code push_to_memory(sink *to, const void *bytes, size_t n, td_status *st) {
    (void)st;
    blob_append(&((memory_sink *)to)->bytes, bytes, n);
    return TD_OK;
}

/* Empty if the writer refuses. */
static blob save(const reader_format *format, td_handle *value) {
    memory_sink to = {.sink.push = push_to_memory};
    td_entry only = {.name = "only"};
    const td_bundle *contents = &(td_bundle){.entries = &(const td_entry *){&only}, .n_entries = 1};
    td_handle_info(&only.info, value, NULL);
    if (only.info->kind == TD_KIND_BUNDLE)
        td_bundle_contents(&contents, value, NULL);
    td_status st;
    const saver s = {&to.sink, value, format->kind == TD_KIND_BUNDLE, *contents};
    if (only.info->kind == format->kind && format->save(&s, &st) != TD_OK) {
        REQUIRE(st.code == TD_INVALID_ARGUMENT);
        require_printable(st.message);
        to.bytes.size = 0;
    }
    return to.bytes;
}

static void check_round_trip(const reader_format *format, td_handle *value) {
    const blob first = save(format, value);
    td_handle *again = NULL;
    if (first.size) {
        REQUIRE_OK(formats_load(&again, NULL, fuzz_file(first.bytes, first.size), NULL, &st));
        REQUIRE(format->loses_nan_bits || stand_in_equal(value, again));
        const blob second = save(format, again);
        REQUIRE(blob_equal(&first, &second));
        free(second.bytes);
    }
    td_release(again);
    free(first.bytes);
}

/* NULL if it is refused. */
static td_handle *load(const char *path, td_dtype dtype) {
    td_handle *value = NULL;
    td_status st;
    const td_code code = formats_load(&value, NULL, path, &(formats_load_options){.dtype = dtype}, &st);
    if (code != TD_OK) {
        REQUIRE(!value && code == st.code);
        REQUIRE(code == TD_INVALID_ARGUMENT || code == TD_NOT_FOUND || code == TD_RESOURCE_EXHAUSTED);
        require_printable(st.message);
    }
    return value;
}

static void check_pipe(const td_handle *from_file, const uint8_t *bytes, size_t size, td_dtype dtype) {
    int ends[2];
    REQUIRE(pipe2(ends, O_CLOEXEC) == 0 && write(ends[1], bytes, size) == (ssize_t)size);
    REQUIRE(dup2(ends[0], STDIN_FILENO) == STDIN_FILENO);
    close(ends[0]);
    close(ends[1]);
    td_handle *piped = load(NULL, dtype);
    REQUIRE(piped && from_file ? stand_in_equal(piped, from_file) : !piped && !from_file);
    td_release(piped);
}

void reader_check_bytes(const reader_format *format, const uint8_t *bytes, size_t size, td_dtype dtype) {
    const char *path = fuzz_file(bytes, size);
    const uint64_t descriptors = fuzz_free_descriptors();
    td_handle *value = load(path, dtype);
    /* Only some, since a pipe costs buffers of a megabyte. */
    if (size % 16 == 0 && size <= PIPE_BUF)
        check_pipe(value, bytes, size, dtype);
    if (value)
        check_round_trip(format, value);
    td_release(value);
    REQUIRE(stand_in_count() == 0 && fuzz_free_descriptors() == descriptors);
}

void reader_check_folder(const reader_format *format, const char *path) {
    const uint64_t descriptors = fuzz_free_descriptors();
    td_handle *value = load(path, TD_DTYPE_NONE);
    REQUIRE(fuzz_free_descriptors() == descriptors);
    if (value)
        check_round_trip(format, value);
    td_release(value);
    REQUIRE(stand_in_count() == 0);
}
