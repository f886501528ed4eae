/* A member's key is its name without ".npy". Names are not paths here, but are to whoever unpacks the file. */
#include "client/formats/cleanup.h"
#include "client/formats/fail.h"
#include "client/formats/npy.h"
#include "client/formats/path.h"
#include "client/formats/source.h"
#include "client/formats/zip.h"
#include "proto/protocol.h"

#include <stdio.h>

#define SUFFIX ".npy"
enum { SUFFIX_BYTES = sizeof SUFFIX - 1 };

/* ---- Loading ---- */

/* The member of the key that has the same index in the loader. */
typedef struct {
    const zip_entry *entry;
    stored_tensor tensor;
} array;

/* What archivers add when a folder of .npy files is zipped. */
static bool is_clutter(const zip_entry *e) {
    const char *slash = strrchr(e->name, '/'), *base = slash ? slash + 1 : e->name;
    return (slash && !*base && e->size_bytes == 0) || strcmp(base, ".DS_Store") == 0 ||
           (strncmp(e->name, "__MACOSX/", 9) == 0 && strncmp(base, "._", 2) == 0);
}

/* As in NumPy, a member replaces an earlier one of the same name, which is how an archive is updated by appending. */
static td_code add_array(array *arrays, json_t *indices, loader *l, const zip_entry *e, td_status *st) {
    const size_t length = strlen(e->name);
    const bool has_suffix = length >= SUFFIX_BYTES && strcmp(e->name + length - SUFFIX_BYTES, SUFFIX) == 0;
    FREED char *key = cleanup_alloc(length, 1);
    if (!key)
        return td_fail_memory(st, "a key");
    memcpy(key, e->name, length - (has_suffix ? SUFFIX_BYTES : 0));
    const json_t *earlier = json_object_get(indices, key);
    size_t index = (size_t)json_integer_value(earlier);
    if (earlier && strcmp(arrays[index].entry->name, e->name) != 0)
        return fail_invalid(st, "members '%s' and '%s' would have the same key", TD_QUOTED(arrays[index].entry->name),
                            TD_QUOTED(e->name));
    if (!earlier)
        TD_TRY(loader_add_key(&index, l, key, st));
    arrays[index].entry = e;
    return json_object_set_new(indices, key, json_integer((json_int_t)index)) ? td_fail_memory(st, "a key") : TD_OK;
}

static td_code plan_array(array *a, loader_need *need, loader *l, const char *key, const source *from, td_status *st) {
    __attribute__((cleanup(zip_member_deinit))) zip_member m;
    TD_TRY(zip_member_init(&m, from, a->entry, st));
    TD_TRY(identify_require(&m.source, FORMAT_NPY, st));
    TD_TRY(npy_header_read(&a->tensor, &m.source, st));
    return loader_plan(need, l, key, &a->tensor, st);
}

static td_code read_array(td_handle **out, loader *l, const array *a, const array *next, const source *from,
                          td_status *st) {
    __attribute__((cleanup(zip_member_deinit))) zip_member m;
    stored_tensor again;
    TD_TRY(zip_member_init(&m, from, a->entry, st));
    TD_TRY(npy_header_read(&again, &m.source, st));
    TD_TRY(loader_read(out, l, &m.source, &a->tensor, next ? &next->tensor : NULL, st));
    return zip_member_finish(&m, st);
}

td_code npz_load(td_handle **out, loader *l, source *from, td_status *st) {
    __attribute__((cleanup(zip_directory_deinit))) zip_directory d = {0};
    /* The directory is at the end. UTF-32 and headers make an archive larger than its tensors. */
    TD_TRY(source_make_seekable(from, 4 * l->room_bytes + (64 << 20), st));
    TD_TRY(zip_directory_read(&d, from, st));
    for (size_t i = 0; i < d.n_entries; i++)
        if (path_ends_with(d.entries[i].name, "/data.pkl"))
            return fail_invalid(st, "it is a PyTorch checkpoint: a pickle, which is never loaded; use safetensors");
    FREED array *arrays = cleanup_alloc(d.n_entries, sizeof *arrays);
    json_auto_t *indices = json_object();
    if (!arrays || !indices)
        return td_fail_memory(st, "an archive's directory");
    for (size_t i = 0; i < d.n_entries; i++)
        if (!is_clutter(&d.entries[i]))
            TD_TRY(add_array(arrays, indices, l, &d.entries[i], st));

    loader_need need = {0};
    for (array *a = arrays; a->entry; a++)
        TD_TRY(fail_within(plan_array(a, &need, l, l->keys[a - arrays], from, st), "member", a->entry->name, st));
    TD_TRY(loader_expect(l, &need, st));
    for (const array *a = arrays; a->entry; a++) {
        const td_code code = read_array(&l->tensors[a - arrays], l, a, a[1].entry ? a + 1 : NULL, from, st);
        TD_TRY(fail_within(code, "member", a->entry->name, st));
    }
    return loader_make_bundle(out, l, NULL, st);
}

/* ---- Saving ---- */

static td_code check_entry(const td_entry *entry, td_status *st) {
    /* Escaping changes just the characters that a terminal or Windows would act on. */
    char escaped[TD_MAX_NAME_BYTES + sizeof "..."];
    if (strcmp(td_text_escape(escaped, sizeof escaped, entry->name, strlen(entry->name)), entry->name) != 0)
        return fail_invalid(st, "a path in a .npz may have no control character or backslash; use .safetensors");
    if (!path_stays_inside(entry->name))
        return fail_invalid(st, "as a path in a .npz, the key would lead out of the archive; use .safetensors");
    return npy_check_dtype(entry->info->dtype, st);
}

static td_code write_entry(const saver *s, zip_directory *d, const td_entry *entry, td_status *st) {
    __attribute__((cleanup(cleanup_view))) td_view *view = NULL;
    char name[TD_MAX_NAME_BYTES + sizeof SUFFIX];
    snprintf(name, sizeof name, "%s" SUFFIX, entry->name);
    TD_TRY(saver_view(&view, s, entry, st));
    return zip_write_member(s->to, d, name, npy_write, td_view_data(view), st);
}

td_code npz_save(const saver *s, td_status *st) {
    const td_entry *const *entries = s->contents.entries;
    __attribute__((cleanup(zip_directory_deinit))) zip_directory d = {0};
    for (size_t i = 0; i < s->contents.n_entries; i++)
        TD_TRY(fail_within(check_entry(entries[i], st), "tensor", entries[i]->name, st));
    TD_TRY(zip_directory_init(&d, s->contents.n_entries, st));
    for (size_t i = 0; i < s->contents.n_entries; i++)
        TD_TRY(fail_within(write_entry(s, &d, entries[i], st), "tensor", entries[i]->name, st));
    return zip_write_directory(s->to, &d, st);
}
