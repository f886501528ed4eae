#include "daemon/base/store.h"

#include "daemon/base/log.h"
#include "daemon/base/supervisor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { NAME_BYTES = 32 };
static const char journal_name[] = "journal", segment_prefix[] = "segment";

static struct store {
    int journal_fd;
    bool was_lost;
    supervisor_file *files; /* Those that have been taken have -1. */
    size_t n_files;
} store = {.journal_fd = -1};

static int take(const char *name) {
    for (size_t i = 0; i < store.n_files; i++) {
        const int fd = store.files[i].fd;
        if (fd >= 0 && strcmp(store.files[i].name, name) == 0) {
            store.files[i].fd = -1;
            return fd;
        }
    }
    return -1;
}

static const char *name_segment(char name[NAME_BYTES], uint64_t id) {
    snprintf(name, NAME_BYTES, "%s%" PRIu64, segment_prefix, id);
    return name;
}

int store_take_segment(uint64_t id) { return take(name_segment((char[NAME_BYTES]){0}, id)); }

/* Discarded segments are never written again, so the views that clients have of them stay as they are. */
bool store_discard_rest(void) {
    bool has_discarded = false;
    for (supervisor_file *f = store.files; f < store.files + store.n_files; f++) {
        if (f->fd >= 0 && text_starts_with(text_of(f->name), text_of(segment_prefix))) {
            supervisor_forget(f->name);
            close(take(f->name));
            has_discarded = true;
        }
    }
    return has_discarded;
}

td_code store_open(td_status *st) {
    if (!supervisor_has_store())
        return TD_OK;
    const supervisor_file *stored;
    const size_t n = supervisor_stored(&stored);
    if (!(store.files = calloc(n + 1, sizeof *store.files)))
        return td_fail_memory(st, "the stored descriptors");
    for (size_t i = 0; i < n; i++)
        store.files[i] = stored[i];
    store.n_files = n;

    store.journal_fd = take(journal_name);
    td_code code = store.journal_fd >= 0 ? journal_load(store.journal_fd, st) : TD_NOT_FOUND;
    if (code == TD_NOT_FOUND && store_discard_rest())
        code = td_fail(st, TD_DATA_LOSS, "the descriptor store has segments, but no restart journal");
    if (code == TD_DATA_LOSS) {
        log_error("%s. The tensors that it listed are lost", st->message);
        store.was_lost = true;
        store_discard_rest();
        if (store.journal_fd >= 0)
            close(store.journal_fd);
        store.journal_fd = -1;
    } else if (code != TD_NOT_FOUND) {
        return code;
    }
    TD_TRY(journal_create(&store.journal_fd, st));
    return supervisor_store(store.journal_fd, journal_name, st);
}

bool store_was_lost(void) { return store.was_lost; }

td_code store_add_segment(int fd, uint64_t id, td_status *st) {
    if (!journal_is_on())
        return TD_OK;
    if (id >= supervisor_store_capacity())
        return td_fail(st, TD_RESOURCE_EXHAUSTED,
                       "the service manager stores only %zu descriptors (FileDescriptorStoreMax=), and all are in use",
                       supervisor_store_capacity());
    return supervisor_store(fd, name_segment((char[NAME_BYTES]){0}, id), st);
}

void store_close(void) {
    journal_close();
    if (store.journal_fd >= 0)
        close(store.journal_fd);
    free(store.files);
    store = (struct store){.journal_fd = -1};
}
