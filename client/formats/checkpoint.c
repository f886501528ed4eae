/* Every shard's header is checked before any data is read. Only one shard is open at a time, since there may be more of
 * them than a process has descriptors. */
#include "client/formats/cleanup.h"
#include "client/formats/fail.h"
#include "client/formats/path.h"
#include "client/formats/safetensors.h"
#include "client/formats/source.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#define EXTENSION ".safetensors"
#define DIGITS "0123456789"

typedef struct {
    loader *loader;
    const char *sibling; /* A path in the shards' folder. */
    json_t *shards;      /* An object whose keys are the shards' names. */
    json_t *weight_map;  /* The index's shard for each key, or NULL. */
    json_t *owners;      /* The shard in which each key has been found. */
    json_t *metadata;
    loader_need need;
} checkpoint;

static void checkpoint_deinit(checkpoint *c) {
    json_decref(c->shards);
    json_decref(c->owners);
    json_decref(c->metadata);
}

/* ---- Shards ---- */

/* As in transformers, a tensor that the index does not list is loaded too. One that the index puts in another
 * shard is a stale copy. */
static td_code claim_items(checkpoint *c, safetensors_header *h, const char *shard, td_status *st) {
    for (safetensors_item *item = h->items; item < h->items + h->n_items; item++) {
        const char *listed = json_string_value(json_object_get(c->weight_map, item->key));
        const char *owner = json_string_value(json_object_get(c->owners, item->key));
        item->skipped = listed && strcmp(listed, shard) != 0;
        if (item->skipped)
            continue;
        if (owner && strcmp(owner, shard) != 0)
            return fail_invalid(st, "tensor '%s' is also in '%s'", TD_QUOTED(item->key), TD_QUOTED(owner));
        if (json_object_set_new(c->owners, item->key, json_string_nocheck(shard)) < 0)
            return td_fail_memory(st, "a checkpoint's keys");
    }
    return TD_OK;
}

static td_code visit_shard(checkpoint *c, const char *shard, bool reads, td_status *st) {
    char path[PATH_MAX];
    struct stat file;
    if (!path_beside(path, c->sibling, shard) || stat(path, &file) < 0)
        return errno == ENOENT ? (td_code)td_fail(st, TD_NOT_FOUND, "the file is missing") : fail_errno(st, "read");
    if (!S_ISREG(file.st_mode))
        return fail_invalid(st, "expected a regular file");
    __attribute__((cleanup(source_deinit))) source from;
    __attribute__((cleanup(safetensors_header_deinit))) safetensors_header h = {0};
    TD_TRY(source_init(&from, path, &c->loader->meter, st));
    TD_TRY(identify_require(&from, FORMAT_SAFETENSORS, st));
    TD_TRY(safetensors_header_read(&h, &from, st));
    TD_TRY(claim_items(c, &h, shard, st));
    if (!reads)
        return safetensors_plan(&c->need, c->loader, &h, st);
    if (h.metadata && json_object_update_missing(c->metadata, h.metadata) < 0)
        return td_fail_memory(st, "metadata");
    return safetensors_read(c->loader, &from, &h, st);
}

static int compare_names(const void *a, const void *b) {
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

/* Both passes check everything, in case a shard is replaced between them. */
static td_code visit_shards(checkpoint *c, const char *const *names, size_t n, bool reads, td_status *st) {
    json_object_clear(c->owners);
    for (size_t i = 0; i < n; i++)
        TD_TRY(fail_within(visit_shard(c, names[i], reads, st), "shard", names[i], st));
    const char *key;
    const json_t *shard;
    json_object_foreach(c->weight_map, key, shard) {
        if (!json_object_get(c->owners, key))
            return fail_invalid(st, "the index puts tensor '%s' in shard '%s', which does not have it", TD_QUOTED(key),
                                TD_QUOTED(json_string_value(shard)));
    }
    return TD_OK;
}

static td_code load_shards(td_handle **out, checkpoint *c, td_status *st) {
    c->owners = json_object();
    c->metadata = json_object();
    FREED const char **names = cleanup_alloc(json_object_size(c->shards), sizeof *names);
    if (!c->owners || !c->metadata || !names)
        return td_fail_memory(st, "a checkpoint");
    size_t n = 0;
    for (void *at = json_object_iter(c->shards); at; at = json_object_iter_next(c->shards, at))
        names[n++] = json_object_iter_key(at);
    qsort(names, n, sizeof *names, compare_names);
    TD_TRY(visit_shards(c, names, n, false, st));
    TD_TRY(loader_expect(c->loader, &c->need, st));
    TD_TRY(visit_shards(c, names, n, true, st));
    return loader_make_bundle(out, c->loader, c->metadata, st);
}

static td_code add_shard(checkpoint *c, const char *name, td_status *st) {
    return json_object_set_new_nocheck(c->shards, name, json_null()) < 0 ? td_fail_memory(st, "a checkpoint") : TD_OK;
}

td_code checkpoint_load_index(td_handle **out, loader *l, const char *text, const char *path, td_status *st) {
    json_auto_t *index = NULL;
    TD_TRY(object_parse(&index, text, strlen(text), JSON_DECODE_INT_AS_REAL, "the JSON", st));
    __attribute__((cleanup(checkpoint_deinit))) checkpoint c = {
        .loader = l, .sibling = path, .shards = json_object(), .weight_map = json_object_get(index, "weight_map")};
    if (!c.weight_map)
        return fail_invalid(st, "expected nested lists or a checkpoint's index, got an object with no \"weight_map\"");
    if (json_object_size(c.weight_map) == 0)
        return fail_invalid(st, "expected \"weight_map\" to be an object that lists tensors");
    const char *key;
    const json_t *value;
    json_object_foreach(c.weight_map, key, value) {
        const char *shard = json_string_value(value);
        if (!shard || !*shard)
            return fail_invalid(st, "tensor '%s': expected the name of a shard", TD_QUOTED(key));
        if (!path_stays_inside(shard))
            return fail_invalid(st, "shard '%s' is outside the index's folder", TD_QUOTED(shard));
        TD_TRY(add_shard(&c, shard, st));
    }
    return load_shards(out, &c, st);
}

/* ---- Numbered shards ---- */

/* Where the parts of "model-00001-of-00002.safetensors" are. */
typedef struct {
    int stem_bytes, n_digits, count;
    const char *rest; /* From "-of-" on. */
} numbering;

static bool parse_numbering(numbering *out, const char *name) {
    for (const char *of = name; (of = strstr(of, "-of-")); of++) {
        const char *number = of, *count = of + strlen("-of-");
        while (number > name && strchr(DIGITS, number[-1]))
            number--;
        const size_t n_count_digits = strspn(count, DIGITS);
        if (number < of && n_count_digits && n_count_digits <= 6) {
            *out = (numbering){(int)(number - name), (int)(of - number), (int)strtol(count, NULL, 10), of};
            return out->count > 0;
        }
    }
    return false;
}

static bool are_one_set(const char *a, const char *b) {
    numbering x, y;
    return parse_numbering(&x, a) && parse_numbering(&y, b) && x.stem_bytes == y.stem_bytes &&
           strncmp(a, b, (size_t)x.stem_bytes) == 0 && strcmp(x.rest, y.rest) == 0;
}

/* Most writers count from 1. Those that count from 0 disagree on whether the last number is the count. */
td_code checkpoint_load_numbered(td_handle **out, loader *l, const char *path, td_status *st) {
    __attribute__((cleanup(checkpoint_deinit))) checkpoint c = {.loader = l, .sibling = path, .shards = json_object()};
    const char *name = basename(path);
    numbering n;
    if (!parse_numbering(&n, name))
        return fail_invalid(st, "expected the name of a numbered shard");
    bool from_zero = false;
    for (int i = 0; i <= n.count; i++) {
        char shard[PATH_MAX], shard_path[PATH_MAX];
        struct stat file;
        const int width = name[n.stem_bytes] == '0' ? n.n_digits : 1;
        snprintf(shard, sizeof shard, "%.*s%0*d%s", n.stem_bytes, name, width, i, n.rest);
        const bool optional = i == 0 || (i == n.count && from_zero);
        if (optional && (!path_beside(shard_path, path, shard) || lstat(shard_path, &file) < 0))
            continue;
        from_zero |= i == 0;
        TD_TRY(add_shard(&c, shard, st));
    }
    return load_shards(out, &c, st);
}

/* ---- Folders ---- */

typedef struct {
    const char *usual; /* The name that is chosen if the folder has it. */
    bool has_usual, are_unrelated;
    size_t count;
    char first[NAME_MAX + 1], second[NAME_MAX + 1]; /* By name, whatever order the folder has. */
} candidates;

static void consider(candidates *c, const char *name) {
    c->has_usual |= strcmp(name, c->usual) == 0;
    c->are_unrelated |= c->count && !are_one_set(name, c->first);
    if (c->count == 0 || strverscmp(name, c->first) < 0) {
        memcpy(c->second, c->first, sizeof c->second);
        snprintf(c->first, sizeof c->first, "%s", name);
    } else if (c->count == 1 || strverscmp(name, c->second) < 0) {
        snprintf(c->second, sizeof c->second, "%s", name);
    }
    c->count++;
}

td_code checkpoint_find(char name[NAME_MAX + 1], bool *is_numbered, const char *folder, td_status *st) {
    candidates indices = {.usual = "model" EXTENSION ".index.json"}, files = {.usual = "model" EXTENSION};
    bool has_pickles = false, has_folders = false;
    DIR *listing = opendir(folder);
    if (!listing)
        return fail_errno(st, "read");
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *found = entry->d_name;
        if (*found == '.')
            continue;
        if (strcasestr(found, EXTENSION ".index.") && path_ends_with(found, ".json"))
            consider(&indices, found);
        else if (path_ends_with(found, EXTENSION))
            consider(&files, found);
        has_folders |= entry->d_type == DT_DIR;
        has_pickles |= path_ends_with(found, ".bin") || path_ends_with(found, ".pt") || path_ends_with(found, ".pth");
    }
    closedir(listing);

    const candidates *c = indices.has_usual || (indices.count && !files.has_usual) ? &indices : &files;
    if (c->count == 0)
        return td_fail(st, TD_NOT_FOUND, "the folder has no " EXTENSION " file or index%s",
                       has_pickles   ? "; PyTorch's own files are pickles, which are never loaded"
                       : has_folders ? "; the folders in it are not searched, so name one"
                                     : "");
    if (!c->has_usual && c->are_unrelated)
        return fail_invalid(st, "the folder has more than one checkpoint, such as '%s' and '%s'; name the file to load",
                            TD_QUOTED(c->first), TD_QUOTED(c->second));
    snprintf(name, NAME_MAX + 1, "%s", c->has_usual ? c->usual : c->first);
    *is_numbered = c == &files && parse_numbering(&(numbering){0}, name);
    return TD_OK;
}
