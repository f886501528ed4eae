#include "proto/text.h"

#include <stdio.h>
#include <string.h>

/* Returns the length of the character at the start of text, or 0 if it is malformed. */
static size_t decode(uint32_t *out, const char *text, size_t length) {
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
    if (c < least[n] || c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff))
        return 0;
    *out = c;
    return n;
}

bool td_text_is_valid(const char *text, size_t length) {
    for (size_t at = 0; at < length;) {
        uint32_t c = 0;
        at += decode(&c, text + at, length - at);
        if (c == 0)
            return false;
    }
    return true;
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
