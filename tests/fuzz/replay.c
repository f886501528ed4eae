/* Runs a target on the files that are named, in a build without libFuzzer. */
#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

void fuzz_mutate_bytes(blob *b) {
    (void)b;
    abort();
}

static void replay(const char *path) {
    FILE *file = fopen(path, "rbe");
    struct stat about;
    REQUIRE(file && fstat(fileno(file), &about) == 0);
    const size_t size = (size_t)about.st_size;
    uint8_t *bytes = malloc(size ? size : 1);
    REQUIRE(bytes && fread(bytes, 1, size, file) == size);
    fclose(file);
    fuzz_run(bytes, size);
    free(bytes);
}

int main(int argc, char **argv) {
    REQUIRE(argc > 1);
    for (int i = 1; i < argc; i++) {
        dprintf(fileno(stdout), "%s\n", argv[i]);
        replay(argv[i]);
    }
    return EXIT_SUCCESS;
}
