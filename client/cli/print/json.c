#include "client/cli/print/json.h"

#include "proto/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static struct {
    char pending[1 << 20];
    size_t n_pending;
    int depth;
    bool needs_comma, printed;
} document;

static void flush(void) {
    fwrite(document.pending, 1, document.n_pending, stdout);
    document.printed = document.depth > 0 && (document.printed || document.n_pending > 0);
    document.n_pending = 0;
}

void json_discard(void) {
    if (document.printed)
        putchar('\n');
    document.n_pending = 0;
    document.depth = 0;
    document.needs_comma = document.printed = false;
}

static void append(const char *text, size_t length) {
    for (size_t i = 0; i < length; i++) {
        if (document.n_pending == sizeof document.pending)
            flush();
        document.pending[document.n_pending++] = text[i];
    }
}

static void append_escape(uint32_t unit) {
    char text[8];
    append(text, (size_t)snprintf(text, sizeof text, "\\u%04x", unit & 0xffffU));
}

static void append_string(const char *bytes, size_t length) {
    append("\"", 1);
    for (size_t at = 0; at < length;) {
        uint32_t c = 0xdc00U | (uint8_t)bytes[at];
        const size_t n = td_utf8_decode(&c, bytes + at, length - at);
        if (c == '"' || c == '\\')
            append("\\", 1);
        if (c >= ' ' && c <= '~') {
            append(bytes + at, 1);
        } else if (c > 0xffff) {
            append_escape(0xd800 + ((c - 0x10000) >> 10));
            append_escape(0xdc00 + (c & 0x3ff));
        } else {
            append_escape(c);
        }
        at += n ? n : 1;
    }
    append("\"", 1);
}

static void start_item(const char *key) {
    if (key && document.depth == 0) {
        append("{", 1);
        document.depth++;
    }
    if (document.needs_comma)
        append(", ", 2);
    if (key) {
        append_string(key, strlen(key));
        append(": ", 2);
    }
    document.needs_comma = true;
}

void json_open(const char *key, char bracket) {
    start_item(key);
    append(&bracket, 1);
    document.depth++;
    document.needs_comma = false;
}

void json_close(char bracket) {
    append(&bracket, 1);
    document.needs_comma = --document.depth > 0;
    if (document.depth == 0)
        append("\n", 1);
}

void json_end(void) {
    if (document.depth > 0)
        json_close('}');
    flush();
}

void json_raw(const char *key, const char *text) {
    start_item(key);
    append(text, strlen(text));
}

void json_bool(const char *key, bool value) { json_raw(key, value ? "true" : "false"); }

void json_number(const char *key, uint64_t value) {
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, value);
    json_raw(key, text);
}

void json_number_or_null(const char *key, uint64_t value, bool is_known) {
    if (is_known)
        json_number(key, value);
    else
        json_raw(key, "null");
}

void json_text(const char *key, const char *text) {
    if (text)
        json_bytes(key, text, strlen(text));
    else
        json_raw(key, "null");
}

void json_bytes(const char *key, const char *bytes, size_t length) {
    start_item(key);
    append_string(bytes, length);
}
