/* The input is a configuration file. Its lines are also tried as flags. Settings that are accepted print as a file that
 * gives the same settings. */
#include "daemon/base/config.h"
#include "tests/fuzz/fuzz.h"

#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

/* A machine with one user and one group, which need no name service. */
WRAP(struct passwd *, getpwnam, (const char *name)) {
    static struct passwd user = {.pw_uid = 1000};
    return strcmp(name, "user") == 0 ? &user : NULL;
}

WRAP(struct group *, getgrnam, (const char *name)) {
    static struct group group = {.gr_gid = 100};
    return strcmp(name, "users") == 0 ? &group : NULL;
}

WRAP(size_t, machine_memory_bytes, (void)) { return (size_t)16 << 30; }

static bool parse(config *out, int argc, char **argv) {
    td_status st;
    const td_code code = config_parse(out, argc, argv, &st);
    if (code != TD_OK) {
        REQUIRE(code == TD_INVALID_ARGUMENT);
        require_printable(st.message);
    }
    return code == TD_OK;
}

static void check_printing(const config *c) {
    char *text;
    size_t length;
    FILE *to = open_memstream(&text, &length);
    REQUIRE(to);
    config_print(to, c);
    fclose(to);
    /* What a terminal would act on is printed as an escape, which a file does not have. */
    if (!strchr(text, '\\')) {
        config again;
        REQUIRE_OK(config_parse(&again, 3, (char *[]){"tensord", "--config", (char *)fuzz_file(text, length)}, &st));
        again.file = c->file;
        const config_changes changes = config_prepare_reload(&again, c);
        REQUIRE(again.given == c->given && !*changes.applied && !*changes.deferred);
    }
    free(text);
}

static void check_flags(char *text) {
    char *argv[16] = {"tensord"};
    int argc = 1;
    /* These flags would read whatever file they name. */
    if (strstr(text, "config"))
        return;
    while (text && argc < (int)COUNT(argv))
        argv[argc++] = strsep(&text, "\n");
    config c;
    parse(&c, argc, argv);
}

void fuzz_run(const uint8_t *bytes, size_t size) {
    char *argv[] = {"tensord", "--config", (char *)fuzz_file(bytes, size)};
    config c;
    if (parse(&c, COUNT(argv), argv))
        check_printing(&c);
    char *text = strndup((const char *)bytes, size);
    REQUIRE(text);
    check_flags(text);
    free(text);
}

void fuzz_mutate(blob *input) { fuzz_mutate_bytes(input); }
