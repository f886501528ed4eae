/* Making bundles, and taking tensors from them. */
#include "daemon/objects/bundle.h"
#include "daemon/base/ledger.h"

#include "daemon/session/call.h"
#include "proto/protocol.h"

static td_code check_text(text t, const char *what, size_t most_bytes, td_status *st) {
    if (t.length > most_bytes)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a %s of at most %zu bytes, got %zu: '%s'", what, most_bytes,
                       t.length, ESCAPED(t));
    if (!td_text_is_valid(t.bytes, t.length))
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a %s in UTF-8 without a NUL, got '%s'", what, ESCAPED(t));
    return TD_OK;
}

static td_code add_items(bundle *b, call *c, td_status *st) {
    const argument *values = call_argument(c, "values");
    texts keys;
    TD_TRY(call_texts(&keys, c, "keys", st));
    if (keys.n != values->n_inputs)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a value for each of %zu keys, got %zu", keys.n,
                       values->n_inputs);
    for (size_t i = 0; i < keys.n; i++) {
        TD_TRY(check_text(keys.values[i], "key", TD_MAX_NAME_BYTES, st));
        TD_TRY(bundle_add(b, keys.values[i], input_tensor(&values->inputs[i]), text_of(""), st));
    }
    return TD_OK;
}

static td_code add_metadata(bundle *b, call *c, td_status *st) {
    const bool appends = call_int(c, "append_metadata", false);
    texts keys, values;
    TD_TRY(call_texts(&keys, c, "metadata_keys", st));
    TD_TRY(call_texts(&values, c, "metadata_values", st));
    if (keys.n != values.n)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a value for each of %zu metadata keys, got %zu", keys.n,
                       values.n);
    /* An append cannot be undone, so nothing that can fail may follow it. */
    if (appends && keys.n != 1)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected one value to append, got %zu", keys.n);
    for (size_t i = 0; i < keys.n; i++) {
        TD_TRY(check_text(keys.values[i], "metadata key", TD_MAX_NAME_BYTES, st));
        TD_TRY(check_text(values.values[i], "metadata value", TD_MAX_METADATA_BYTES, st));
        const bool has_key = appends && table_find(&b->metadata, keys.values[i].bytes, keys.values[i].length);
        const size_t total_bytes = b->metadata_bytes + (has_key ? 0 : keys.values[i].length) + values.values[i].length;
        if (total_bytes > TD_MAX_METADATA_BYTES)
            return td_fail(st, TD_INVALID_ARGUMENT, "expected at most %d bytes of metadata, got %zu",
                           TD_MAX_METADATA_BYTES, total_bytes);
        TD_TRY(appends ? bundle_append(b, keys.values[i], values.values[i], st)
                       : bundle_add(b, keys.values[i], NULL, values.values[i], st));
    }
    return TD_OK;
}

static bool can_extend(const input *base) {
    const object *o = base->object;
    return base->moved && handle_is_unshared(base->handle) && o->refs == 1 && !o->weak_names && !o->saved;
}

/* Copying the base at each step would make a large bundle quadratic. Once this has succeeded, so must the request. */
static td_code extend(bundle *b, call *c, td_status *st) {
    const size_t n_items = table_count(&b->items), n_pairs = table_count(&b->metadata);
    if (add_items(b, c, st) == TD_OK && add_metadata(b, c, st) == TD_OK)
        return TD_OK;
    bundle_truncate(b, n_items, n_pairs);
    return st->code;
}

td_code op_make_bundle(call *c, td_status *st) {
    const input *base = call_input(c, "base");
    TD_TRY(call_place_literals(c, c->service->devices.preferred, st));
    c->omits_contents = call_int(c, "more", false);
    bundle *b = base ? bundle_of(base->object) : NULL;
    /* The last step's reply can still be refused for its length. */
    if (b && can_extend(base) && (c->omits_contents || ledger_check_long_reply(NULL) == TD_OK)) {
        c->outputs[0] = &b->object;
    } else {
        TD_TRY(bundle_new(&b, b, st));
        TD_TRY(call_return_new(c, &b->object, st));
    }
    return extend(b, c, st);
}

td_code op_bundle_item(call *c, td_status *st) {
    const text key = call_text(c, "key");
    tensor *t = bundle_find(bundle_of(call_input(c, "bundle")->object), key);
    if (!t)
        return td_fail(st, TD_NOT_FOUND, "the bundle has no key '%s'", ESCAPED(key));
    return call_return(c, 0, t);
}
