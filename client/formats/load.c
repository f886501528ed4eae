/* A reader may leave a handle in its output even when it fails. */
#include "client/formats/cleanup.h"
#include "client/formats/fail.h"
#include "client/formats/lists.h"
#include "client/formats/npy.h"
#include "client/formats/path.h"
#include "client/formats/safetensors.h"
#include "client/formats/source.h"

#include <stdio.h>
#include <sys/stat.h>

#define ANY_FORMAT "a .npy, .npz, safetensors or JSON file"

enum { MAX_JSON_BYTES = 1 << 30 };

static td_code load_json(td_handle **out, loader *l, source *from, const char *path, td_status *st) {
    FREED char *contents = NULL;
    const source start = *from;
    size_t length;
    td_code code = source_read_all(&contents, &length, from, MAX_JSON_BYTES, "JSON", st);
    if (code == TD_OK)
        code = td_text_check_file(contents, length, st);
    const char *text = code == TD_OK ? contents + td_text_bom_bytes(contents) : start.peeked;
    const char first = text[strspn(text, " \t\r\n")];
    if (code == TD_OK && first == '{')
        return checkpoint_load_index(out, l, text, path ? path : "", st);
    if (code == TD_OK)
        code = lists_load(out, l, text, st);
    /* A file that starts with a digit is more often a table, or anything else, than one number gone wrong. */
    if (code == TD_INVALID_ARGUMENT && !l->options.dtype && (first == '-' || (first >= '0' && first <= '9')))
        return identify_refuse(&start, ANY_FORMAT, st);
    return code;
}

static td_code load_file(td_handle **out, loader *l, const char *path, td_status *st) {
    __attribute__((cleanup(source_deinit))) source from;
    TD_TRY(source_init(&from, path, &l->meter, st));
    TD_TRY(source_peek(&from, st));
    switch (identify_format(&from)) {
    case FORMAT_NPY:
        return npy_load(out, l, &from, st);
    case FORMAT_NPZ:
        return npz_load(out, l, &from, st);
    case FORMAT_SAFETENSORS:
        return safetensors_load(out, l, &from, st);
    case FORMAT_JSON:
        return load_json(out, l, &from, path, st);
    default:
        return identify_refuse(&from, ANY_FORMAT, st);
    }
}

static td_code load_folder(td_handle **out, loader *l, const char *folder, td_status *st) {
    char name[NAME_MAX + 1], path[PATH_MAX + sizeof name];
    bool is_numbered;
    TD_TRY(fail_in_file(checkpoint_find(name, &is_numbered, folder, st), folder, st));
    snprintf(path, sizeof path, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name);
    if (is_numbered)
        return fail_in_file(checkpoint_load_numbered(out, l, path, st), folder, st);
    return fail_in_file(load_file(out, l, path, st), path, st);
}

td_code formats_load(td_handle **out, td_client *client, const char *path, const formats_load_options *options,
                     td_status *st) {
    TD_TRY(path_check(path, st));
    __attribute__((cleanup(loader_deinit))) loader l;
    __attribute__((cleanup(cleanup_handle))) td_handle *value = NULL;
    const char *name = path ? path : "standard input";
    const td_info *info;
    struct stat file;
    TD_TRY(fail_in_file(loader_init(&l, client, options, st), name, st));
    if (path && stat(path, &file) == 0 && S_ISDIR(file.st_mode))
        TD_TRY(load_folder(&value, &l, path, st));
    else
        TD_TRY(fail_in_file(load_file(&value, &l, path, st), name, st));
    TD_TRY(fail_in_file(td_handle_info(&info, value, st), name, st));
    TD_TRY(fail_in_file(meter_finish(&l.meter, st), name, st));
    *out = value;
    value = NULL;
    return TD_OK;
}
