#include "proto/text.h"

#include <stdio.h>

static bool is_character(uint32_t c) { return c <= 0x10ffff && (c < 0xd800 || c > 0xdfff); }

/* Inline, because every name in a request passes through td_text_valid_bytes. */
static inline size_t decode(uint32_t *out, const char *text, size_t length) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char lead = (unsigned char)text[0];
    if (lead < 0x80) {
        *out = lead;
        return 1;
    }
    const size_t n = lead >= 0xf8 ? 0 : lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : lead >= 0xc0 ? 2 : 0;
    if (n == 0 || n > length)
        return 0;
    uint32_t c = lead & (0x7fU >> n);
    for (size_t i = 1; i < n; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        c = c << 6 | (uint32_t)(text[i] & 0x3f);
    }
    if (c < least[n] || !is_character(c))
        return 0;
    *out = c;
    return n;
}

size_t td_utf8_decode(uint32_t *out, const char *text, size_t length) { return decode(out, text, length); }

size_t td_utf8_encode(char out[TD_UTF8_MAX_BYTES], uint32_t c) {
    static const uint8_t leads[] = {0, 0, 0xc0, 0xe0, 0xf0};
    if (!is_character(c))
        return 0;
    const size_t n = c < 0x80 ? 1 : c < 0x800 ? 2 : c < 0x10000 ? 3 : 4;
    for (size_t i = n - 1; i > 0; i--, c >>= 6)
        out[i] = (char)(0x80 | (c & 0x3f));
    out[0] = (char)(leads[n] | c);
    return n;
}

size_t td_text_valid_bytes(const char *text, size_t length) {
    size_t at = 0;
    for (uint32_t c = 0; at < length; c = 0) {
        const size_t n = decode(&c, text + at, length - at);
        if (c == 0)
            break;
        at += n;
    }
    return at;
}

size_t td_text_line_of(const char *text, const char *at) {
    size_t line = 1;
    for (; text < at; text++)
        line += *text == '\n' || (*text == '\r' && text[1] != '\n');
    return line;
}

td_code td_text_check_file(const char *text, size_t length, td_status *st) {
    const char *end = text + td_text_valid_bytes(text, length);
    if (end < text + length)
        return td_fail(st, TD_INVALID_ARGUMENT, "line %zu: " TD_NOT_UTF8, td_text_line_of(text, end), (uint8_t)*end);
    return TD_OK;
}

static bool is_printable(uint32_t c) {
    return c >= 0x20 && !(c >= 0x7f && c < 0xa0) && !(c >= 0x2028 && c <= 0x202e) && !(c >= 0x2066 && c <= 0x2069);
}

const char *td_text_escape(char *out, size_t capacity, const char *text, size_t length) {
    size_t used = 0;
    for (size_t at = 0; at < length;) {
        uint32_t c = 0;
        size_t taken = decode(&c, text + at, length - at), n = taken;
        char piece[5] = "\\\\";
        if (c == '\\') {
            n = 2;
        } else if (is_printable(c)) {
            memcpy(piece, text + at, n);
        } else {
            n = (size_t)snprintf(piece, sizeof piece, "\\x%02x", (unsigned char)text[at]);
            taken = 1;
        }
        if (used + n + sizeof "..." > capacity) {
            snprintf(out + used, capacity - used, "...");
            return out;
        }
        memcpy(out + used, piece, n);
        used += n;
        at += taken;
    }
    out[used] = '\0';
    return out;
}

void td_text_blank_unprintable(char *text) {
    for (const char *end = text + strlen(text); text < end;) {
        uint32_t c = 0;
        const size_t n = decode(&c, text, (size_t)(end - text));
        if (is_printable(c))
            text += n;
        else
            *text++ = ' ';
    }
}

const char *td_size_format(char out[TD_SIZE_TEXT_BYTES], uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    double value = (double)bytes;
    for (; bytes >= 1024; bytes /= 1024, unit++)
        value /= 1024;
    snprintf(out, TD_SIZE_TEXT_BYTES, "%.*f %s", value == (double)(int)value ? 0 : 1, value, units[unit]);
    return out;
}
