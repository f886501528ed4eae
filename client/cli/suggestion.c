#include "client/cli/cli.h"

#include <ctype.h>

enum { MOST_EDITS = 3 };

static bool is_alike(char a, char b) { return tolower((unsigned char)a) == tolower((unsigned char)b); }

/* Whether this many insertions, deletions, replacements and swaps of neighbours turn one text into the other. */
static bool is_within(const char *a, const char *b, size_t n_edits) { // NOLINT(misc-no-recursion): n_edits bounds it.
    for (; *a && is_alike(*a, *b); a++)
        b++;
    if (!*a || !*b)
        return strnlen(*a ? a : b, n_edits + 1) <= n_edits;
    if (n_edits-- == 0)
        return false;
    return is_within(a + 1, b + 1, n_edits) || is_within(a + 1, b, n_edits) || is_within(a, b + 1, n_edits) ||
           (is_alike(a[0], b[1]) && is_alike(a[1], b[0]) && is_within(a + 2, b + 2, n_edits));
}

/* SIZE_MAX for a candidate that is not near. A slip of one key beats a beginning, which beats more slips. */
static size_t cost_of(const char *typed, const char *candidate) {
    const size_t step = 1 << 16;
    const size_t length = strlen(typed), other = strlen(candidate), longer = length > other ? length : other;
    const char *within = length >= 3 ? strcasestr(candidate, typed) : NULL;
    for (size_t n = 0; n <= MOST_EDITS && n < longer && 3 * n <= length + 2; n++) {
        if (n == 2 && within == candidate)
            break;
        if (is_within(typed, candidate, n))
            return 2 * n * step;
    }
    return within ? (within == candidate ? 3 * step : (2 * MOST_EDITS + 1) * step) + other : SIZE_MAX;
}

void suggestion_consider(void *context, const char *candidate) {
    suggestion *s = context;
    const size_t cost = cost_of(s->typed, candidate);
    if (cost != SIZE_MAX && (!*s->best || cost < s->cost)) {
        td_text_escape(s->best, sizeof s->best, candidate, strlen(candidate));
        s->cost = cost;
    }
}

td_code suggestion_offer(const suggestion *s, const char *advice, td_status *st) {
    if (*s->best)
        td_status_set(st, st->code, "%s; did you mean '%s'?", st->message, s->best);
    else if (advice)
        td_status_set(st, st->code, "%s; %s", st->message, advice);
    return st->code;
}
