#include "tests/fuzz/support/store.h"

#include "daemon/base/supervisor.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CAPACITY = 12 };

typedef struct {
    char name[32];
    int fd;
    ino_t inode;
} stored;

static struct {
    bool exists;
    stored files[CAPACITY], passed[CAPACITY];
    size_t n_files, n_passed;
} store;

static ino_t inode_of(int fd) {
    struct stat file;
    return fstat(fd, &file) == 0 ? file.st_ino : 0;
}

void store_reset(bool exists) {
    while (store.n_files)
        close(store.files[--store.n_files].fd);
    store.exists = exists;
}

void store_put(const char *name, int fd) {
    REQUIRE(fd >= 0 && store.n_files < CAPACITY);
    stored *file = &store.files[store.n_files++];
    *file = (stored){.fd = fd, .inode = inode_of(fd)};
    snprintf(file->name, sizeof file->name, "%s", name);
}

void store_end_daemon(void) {
    for (const stored *file = store.passed; file < store.passed + store.n_passed; file++)
        if (inode_of(file->fd) == file->inode)
            close(file->fd);
    store.n_passed = 0;
}

WRAP(bool, supervisor_has_store, (void)) { return store.exists; }
WRAP(size_t, supervisor_store_capacity, (void)) { return CAPACITY; }

WRAP(void, supervisor_forget, (const char *name)) {
    for (size_t i = store.n_files; i-- > 0;) {
        if (strcmp(store.files[i].name, name) == 0) {
            close(store.files[i].fd);
            store.files[i] = store.files[--store.n_files];
        }
    }
}

WRAP(td_code, supervisor_store, (int fd, const char *name, td_status *st)) {
    (void)st;
    __wrap_supervisor_forget(name);
    store_put(name, fcntl(fd, F_DUPFD_CLOEXEC, 0));
    return TD_OK;
}

/* The copies have high numbers, which nothing else takes once the daemon has closed them. */
WRAP(size_t, supervisor_stored, (const supervisor_file **out)) {
    static supervisor_file files[CAPACITY];
    for (size_t i = 0; i < store.n_files; i++) {
        store.passed[i] = store.files[i];
        store.passed[i].fd = fcntl(store.files[i].fd, F_DUPFD_CLOEXEC, 512);
        files[i] = (supervisor_file){store.passed[i].fd, store.passed[i].name};
    }
    *out = files;
    return store.n_passed = store.n_files;
}
