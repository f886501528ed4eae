#include "tests/fuzz/support/script.h"

#include <stdlib.h>
#include <string.h>

enum { PREFIX_BYTES = 3 };

void script_parse(script *out, const uint8_t *bytes, size_t size) {
    out->n = 0;
    for (size_t at = 0; size - at >= PREFIX_BYTES && out->n < SCRIPT_MAX_STEPS;) {
        const size_t claimed = bytes[at + 1] | (size_t)bytes[at + 2] << 8, left = size - at - PREFIX_BYTES;
        out->steps[out->n] = (script_step){bytes[at], bytes + at + PREFIX_BYTES, claimed < left ? claimed : left};
        at += PREFIX_BYTES + out->steps[out->n++].size;
    }
}

static void insert(script *s, size_t at, script_step step) {
    s->n -= s->n == SCRIPT_MAX_STEPS;
    at = at < s->n ? at : s->n;
    memmove(s->steps + at + 1, s->steps + at, (s->n++ - at) * sizeof step);
    s->steps[at] = step;
}

static script_step take(script *s, size_t at) {
    const script_step step = s->steps[at];
    memmove(s->steps + at, s->steps + at + 1, (--s->n - at) * sizeof step);
    return step;
}

static void change_step(script *s, size_t at, bool is_new, blob *payload, script_change_fn *change) {
    script_step step = is_new ? (script_step){0} : take(s, at);
    script before = *s;
    before.n = at;
    blob_splice(payload, 0, 0, step.bytes, step.size);
    change(&step.action, payload, is_new, &before);
    insert(s, at, (script_step){step.action, payload->bytes, payload->size});
}

void script_mutate(blob *input, script_change_fn *change) {
    uint8_t storage[SCRIPT_MAX_STEP_BYTES];
    script s;
    script_parse(&s, input->bytes, input->size);
    const size_t at = random_below(s.n), choice = s.n ? random_below(16) : 15;
    if (choice < 2)
        take(&s, at);
    else if (choice == 2)
        insert(&s, random_below(s.n + 1), s.steps[at]);
    else if (choice == 3)
        insert(&s, random_below(s.n), take(&s, at));
    else if (choice < 10)
        change_step(&s, at, false, &(blob){storage, 0, sizeof storage}, change);
    else
        change_step(&s, one_in(2) ? s.n : at, true, &(blob){storage, 0, sizeof storage}, change);

    blob joined = {0};
    for (const script_step *step = s.steps; step < s.steps + s.n; step++) {
        blob_append(&joined, (uint8_t[]){step->action, (uint8_t)step->size, (uint8_t)(step->size >> 8)}, PREFIX_BYTES);
        blob_append(&joined, step->bytes, step->size);
    }
    blob_splice(input, 0, input->size, joined.bytes, joined.size);
    free(joined.bytes);
}
