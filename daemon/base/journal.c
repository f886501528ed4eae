/* The file is a header and a log of puts and drops. The header says which stretch of the log counts, and gives its
 * checksum. It has two such entries, so that one store of a word switches from the old state to the new. */
#include "daemon/base/journal.h"

#include "daemon/base/log.h"
#include "proto/resources.h"
#include "proto/shortage.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    LOG_START = 128,
    RESERVED_BYTES = 64 << 10,
    RESERVED_KEYS = 1024,
    SLACK_BYTES = 256 << 10, /* Of dead records, below which compacting is not worth it. */
    MAX_NUMBER_BYTES = 10,
    /* Growing, compacting and shrinking hold the loop, so each goes in steps. */
    MOST_GROWTH_BYTES = 1 << 20,
    LEAST_STEP_BYTES = 4 << 10, /* What each commit copies of a compaction. */
    LONG_STEP_BYTES = 256 << 10,
    SHRINK_FACTOR = 16, /* Cutting a byte off the file costs this much less than copying one. */
};

static const char magic[8] = "tensordJ";
/* No flipped bit or zeroed byte turns one of these into another. */
static const uint64_t entry_selectors[2] = {0x3131313131313131, 0x4e4e4e4e4e4e4e4e}, given_up = 0x9797979797979797;

typedef struct {
    uint64_t start, end, checksum;
    uint64_t own_checksum;
} stretch;

typedef struct {
    char magic[sizeof magic]; /* These three are the same in every version. */
    uint64_t version, own_checksum;
    _Atomic uint64_t selector;
    stretch entries[2];
} header;

typedef struct {
    journal_key key;
    uint32_t size_bytes; /* Of what follows: the kind and the fields. 0 for a drop. */
} prefix;

static struct {
    int fd;
    uint8_t *file; /* NULL if there is no journal. */
    size_t capacity_bytes;
    size_t most_bytes; /* RLIMIT_FSIZE, as it was when the file last grew. */
    bool is_on, is_dirty;
    stretch log;
    size_t cursor; /* The end of the record that is being written. */
    size_t depth, live_bytes;
    size_t committed_end;

    /* A compaction copies the live records in order of their keys, and the log counts until it has copied the last.
     * It copies to the front of the file if they fit before the log, and otherwise appends them to the log. */
    enum { RESTING, COPYING_TO_FRONT, COPYING_TO_END, SHRINKING } upkeep;
    stretch copies;
    size_t next_copied_key;

    /* By key: twice the offset of its record, or if it is free, 1 plus twice the next free key. */
    uint64_t *places;
    size_t n_keys, key_capacity;
    journal_key free_key;
} journal;

static header *head(void) { return (header *)(void *)journal.file; }
static bool is_live(uint64_t key) { return key && key < journal.n_keys && journal.places[key] % 2 == 0; }
static size_t offset_of(uint64_t key) { return journal.places[key] / 2; }

static prefix prefix_at(size_t offset) {
    prefix p;
    memcpy(&p, journal.file + offset, sizeof p);
    return p;
}

static size_t bytes_at(size_t offset) { return sizeof(prefix) + prefix_at(offset).size_bytes; }

/* Takes the record at the end of the stretch into the stretch. */
static void extend(stretch *s) {
    const size_t size_bytes = bytes_at(s->end);
    s->checksum = XXH3_64bits_withSeed(journal.file + s->end, size_bytes, s->checksum);
    s->end += size_bytes;
}

static uint64_t checksum_of_entry(const stretch *s) { return XXH3_64bits(s, offsetof(stretch, own_checksum)); }
static uint64_t checksum_of_header(const header *h) { return XXH3_64bits(h, offsetof(header, own_checksum)); }

static void commit(void) {
    const size_t unused = head()->selector == entry_selectors[0];
    journal.log.own_checksum = checksum_of_entry(&journal.log);
    head()->entries[unused] = journal.log;
    journal.is_dirty = false;
    journal.committed_end = journal.log.end;
    atomic_store_explicit(&head()->selector, entry_selectors[unused], memory_order_release);
    /* Nor may the compiler move a later write, to memory that this has freed, ahead of it. */
    atomic_signal_fence(memory_order_seq_cst);
}

/* ---- Room ---- */

static bool remap(size_t size_bytes) {
    void *file = mremap(journal.file, journal.capacity_bytes, size_bytes, MREMAP_MAYMOVE);
    if (file == MAP_FAILED)
        return false;
    journal.file = file;
    journal.capacity_bytes = size_bytes;
    return true;
}

/* The pages are allocated now, so that writing them cannot raise SIGBUS. */
static bool have_bytes(size_t end) {
    const size_t old_bytes = journal.capacity_bytes;
    if (end <= old_bytes)
        return true;
    const size_t spare_bytes = end / 8 < MOST_GROWTH_BYTES ? end / 8 : MOST_GROWTH_BYTES;
    size_t size_bytes = (end + spare_bytes) / RESERVED_BYTES * RESERVED_BYTES + RESERVED_BYTES;
    journal.most_bytes = td_rlimit_bytes(RLIMIT_FSIZE);
    if (end <= journal.most_bytes && size_bytes > journal.most_bytes)
        size_bytes = journal.most_bytes;
    errno = posix_fallocate(journal.fd, (off_t)old_bytes, (off_t)(size_bytes - old_bytes));
    return errno == 0 && remap(size_bytes);
}

static bool have_keys(size_t n) {
    if (n <= journal.key_capacity)
        return true;
    errno = ENOMEM;
    uint64_t *places = n <= UINT32_MAX ? realloc(journal.places, 2 * n * sizeof *places) : NULL;
    if (!places)
        return false;
    journal.places = places;
    journal.key_capacity = 2 * n < UINT32_MAX ? 2 * n : UINT32_MAX;
    return true;
}

td_code journal_reserve(size_t more_bytes, td_status *st) {
    if (!journal.file ||
        (have_bytes(journal.log.end + RESERVED_BYTES + more_bytes) && have_keys(journal.n_keys + RESERVED_KEYS)))
        return TD_OK;
    return td_fail(st, TD_RESOURCE_EXHAUSTED, "the restart journal cannot grow: %s", TD_ERROR_TEXT(errno));
}

static void give_up(void) {
    log_error("the restart journal cannot grow (%s), so no tensor will survive the next restart", TD_ERROR_TEXT(errno));
    head()->selector = given_up;
    journal_close();
}

/* How long the log may get between compactions. */
static size_t usual_bytes(void) { return 2 * journal.live_bytes + sizeof(prefix) * journal.n_keys + SLACK_BYTES; }

static bool is_oversized(void) { return journal.capacity_bytes > 6 * usual_bytes(); }

/* Under a limit on its size, a file that is mostly dead is compacted while there is still room for the copy. */
static bool is_cramped(void) {
    return journal.log.end + journal.live_bytes + (size_t)2 * RESERVED_BYTES > journal.most_bytes &&
           journal.log.end - LOG_START > 2 * journal.live_bytes;
}

/* ---- Compaction ---- */

static bool is_copying(void) { return journal.upkeep == COPYING_TO_FRONT || journal.upkeep == COPYING_TO_END; }

static void start_copying(bool to_front) {
    const size_t start = to_front ? LOG_START : journal.log.end;
    journal.upkeep = to_front ? COPYING_TO_FRONT : COPYING_TO_END;
    journal.copies = (stretch){start, start, 0, 0};
    journal.next_copied_key = 1;
}

static void start_compaction(void) {
    const bool to_front = LOG_START + journal.live_bytes <= journal.log.start;
    if (to_front || journal.log.end + journal.live_bytes <= journal.most_bytes)
        start_copying(to_front);
}

/* Copies a record of the log to the front. If the front is full, the compaction starts again at the end. */
static void copy_to_front(size_t offset) {
    const prefix p = prefix_at(offset);
    if (journal.copies.end + bytes_at(offset) > journal.log.start) {
        start_copying(false);
        return;
    }
    memcpy(journal.file + journal.copies.end, journal.file + offset, bytes_at(offset));
    if (p.size_bytes)
        journal.places[p.key] = 2 * journal.copies.end;
    extend(&journal.copies);
}

/* Takes the record at the log's end into the log. The copies get it too, unless its key's turn is yet to come. */
static void extend_log(void) {
    const size_t offset = journal.log.end;
    extend(&journal.log);
    if (journal.upkeep == COPYING_TO_END)
        extend(&journal.copies);
    else if (journal.upkeep == COPYING_TO_FRONT && prefix_at(offset).key < journal.next_copied_key)
        copy_to_front(offset);
}

/* False if the file cannot grow. The room that is kept for a request stays free, unless this is the last chance. */
static bool copy_to_end(size_t key) {
    const size_t size_bytes = bytes_at(offset_of(key));
    if (!have_bytes(journal.log.end + size_bytes + (is_cramped() ? 0 : RESERVED_BYTES)))
        return false;
    memcpy(journal.file + journal.log.end, journal.file + offset_of(key), size_bytes);
    journal.places[key] = 2 * journal.log.end;
    extend_log();
    return true;
}

static bool copy_some(size_t most_bytes) {
    for (size_t bytes = 0; bytes < most_bytes && journal.next_copied_key < journal.n_keys; bytes++) {
        const size_t key = journal.next_copied_key++;
        if (!is_live(key))
            continue;
        bytes += bytes_at(offset_of(key));
        if (journal.upkeep == COPYING_TO_FRONT) {
            copy_to_front(offset_of(key));
        } else if (!copy_to_end(key)) {
            journal.next_copied_key--;
            commit();
            return false;
        }
    }
    if (journal.next_copied_key >= journal.n_keys) {
        journal.log = journal.copies;
        journal.upkeep = journal.upkeep == COPYING_TO_FRONT && is_oversized() ? SHRINKING : RESTING;
    }
    commit();
    return true;
}

static void shrink(size_t most_bytes) {
    const size_t used_bytes = journal.log.end + RESERVED_BYTES;
    size_t size_bytes = 3 * usual_bytes() > used_bytes ? 3 * usual_bytes() : used_bytes;
    const bool is_last_step = journal.capacity_bytes <= size_bytes + most_bytes;
    size_bytes = is_last_step ? size_bytes : journal.capacity_bytes - most_bytes;
    const bool has_shrunk = size_bytes < journal.capacity_bytes && remap(size_bytes);
    if (has_shrunk && ftruncate(journal.fd, (off_t)size_bytes) < 0)
        log_warning("cannot shrink the restart journal: %s", strerror(errno));
    if (is_last_step || !has_shrunk)
        journal.upkeep = RESTING;
}

/* Takes a step that costs about as much as copying so many bytes. False if the file has no room for it. */
static bool keep_up(size_t most_bytes) {
    if (is_copying() && !copy_some(most_bytes))
        return false;
    if (journal.upkeep == SHRINKING)
        shrink(SHRINK_FACTOR * most_bytes);
    return true;
}

/* ---- Writing ---- */

void journal_begin(void) { journal.depth++; }
size_t journal_depth(void) { return journal.depth; }

void journal_end(void) {
    if (--journal.depth > 0 || !journal.is_on || !journal.is_dirty)
        return;
    const size_t written_bytes = journal.log.end - journal.committed_end;
    commit();
    if (!is_copying() && (journal.log.end - journal.log.start > usual_bytes() || is_cramped()))
        start_compaction();
    if (journal.upkeep != RESTING)
        (void)keep_up(journal.live_bytes < LONG_STEP_BYTES / 2 || is_cramped() ? LONG_STEP_BYTES + usual_bytes()
                                                                               : LEAST_STEP_BYTES + 4 * written_bytes);
}

static bool have_room(size_t size_bytes) {
    for (int n_waits = 0; journal.is_on && !have_bytes(journal.cursor + size_bytes);)
        if (!td_shortage_wait(&n_waits))
            give_up();
    return journal.is_on;
}

static void set_place(journal_key key, uint64_t place) {
    if (is_live(key))
        journal.live_bytes -= bytes_at(offset_of(key));
    journal.places[key] = place;
    if (is_live(key))
        journal.live_bytes += bytes_at(offset_of(key));
}

static void free_key(journal_key key) {
    set_place(key, 1 + 2 * (uint64_t)journal.free_key);
    journal.free_key = key;
}

static void link_free_keys(void) {
    journal.free_key = 0;
    for (size_t key = journal.n_keys - 1; key > 0; key--)
        if (!is_live(key))
            free_key((journal_key)key);
}

static void append(journal_key key) {
    const prefix p = {key, (uint32_t)(journal.cursor - journal.log.end - sizeof p)};
    memcpy(journal.file + journal.log.end, &p, sizeof p);
    if (p.size_bytes)
        set_place(key, 2 * journal.log.end);
    else
        free_key(key);
    journal_begin();
    extend_log();
    journal.is_dirty = true;
    journal_end();
}

void journal_start(journal_kind kind) {
    journal.cursor = journal.log.end + sizeof(prefix);
    journal_add(kind);
}

void journal_add(uint64_t number) {
    if (!have_room(MAX_NUMBER_BYTES))
        return;
    uint8_t *next = journal.file + journal.cursor;
    for (; number >= 0x80; number >>= 7)
        *next++ = (uint8_t)(number | 0x80);
    *next++ = (uint8_t)number;
    journal.cursor = (size_t)(next - journal.file);
}

void journal_add_text(text t) {
    journal_add(t.length);
    if (t.length && have_room(t.length)) {
        memcpy(journal.file + journal.cursor, t.bytes, t.length);
        journal.cursor += t.length;
    }
}

void journal_put(journal_key *key) {
    if (!journal.is_on)
        return;
    errno = EFBIG;
    if (journal.cursor - journal.log.end > UINT32_MAX)
        give_up();
    for (int n_waits = 0; journal.is_on && !have_keys(journal.n_keys + 1);)
        if (!td_shortage_wait(&n_waits))
            give_up();
    if (!journal.is_on)
        return;
    if (!*key && journal.free_key) {
        *key = journal.free_key;
        journal.free_key = (journal_key)(journal.places[*key] / 2);
    } else if (!*key) {
        *key = (journal_key)journal.n_keys++;
        journal.places[*key] = 1;
    }
    append(*key);
}

void journal_put_numbers(journal_key *key, journal_kind kind, const uint64_t *numbers, size_t n) {
    journal_start(kind);
    for (size_t i = 0; i < n; i++)
        journal_add(numbers[i]);
    journal_put(key);
}

void journal_drop_key(journal_key key) {
    journal.cursor = journal.log.end + sizeof(prefix);
    if (have_room(0))
        append(key);
}

static void forget_last_free_keys(void) {
    size_t n_keys = journal.n_keys;
    while (n_keys > 1 && !is_live(n_keys - 1))
        n_keys--;
    if (n_keys + RESERVED_KEYS > journal.n_keys / 2)
        return;
    journal.n_keys = n_keys;
    link_free_keys();
    uint64_t *places = realloc(journal.places, (n_keys + RESERVED_KEYS) * sizeof *places);
    if (places) {
        journal.places = places;
        journal.key_capacity = n_keys + RESERVED_KEYS;
    }
}

bool journal_trim(void) {
    if (!journal.is_on || journal.depth > 0)
        return false;
    if (journal.upkeep == RESTING) { /* The file must keep room for any key that the copies have. */
        forget_last_free_keys();
        if (!is_oversized())
            return false;
        start_compaction();
    }
    const size_t old_bytes = journal.capacity_bytes;
    const bool was_at_end = journal.upkeep == COPYING_TO_END;
    /* After a compaction to the end of the file, another can go to the front. */
    return keep_up(LONG_STEP_BYTES) && (journal.upkeep != RESTING || was_at_end || journal.capacity_bytes < old_bytes);
}

/* ---- Opening ---- */

static td_code map(int fd, size_t size_bytes, td_status *st) {
    void *file = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (file == MAP_FAILED)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "cannot map the restart journal: %s", TD_ERROR_TEXT(errno));
    journal.fd = fd;
    journal.file = file;
    journal.capacity_bytes = size_bytes;
    journal.most_bytes = td_rlimit_bytes(RLIMIT_FSIZE);
    journal.n_keys = 1;
    return TD_OK;
}

td_code journal_create(int *fd, td_status *st) {
    const int created = memfd_create("tensord-journal", MFD_CLOEXEC);
    const int error = created < 0 || fchmod(created, 0600) < 0 ? errno : posix_fallocate(created, 0, RESERVED_BYTES);
    if (error)
        td_status_set(st, TD_RESOURCE_EXHAUSTED, "cannot create the restart journal: %s", TD_ERROR_TEXT(error));
    if (error || map(created, RESERVED_BYTES, st) != TD_OK) {
        if (created >= 0)
            close(created);
        return TD_RESOURCE_EXHAUSTED;
    }
    memcpy(head()->magic, magic, sizeof magic);
    head()->version = JOURNAL_VERSION;
    head()->own_checksum = checksum_of_header(head());
    journal.log = (stretch){LOG_START, LOG_START, 0, 0};
    commit();
    *fd = created;
    return TD_OK;
}

static td_code fail_damaged(const char *how, td_status *st) {
    return td_fail(st, TD_DATA_LOSS, "the restart journal is damaged: %s", how);
}

static td_code read_header(td_status *st) {
    const header *h = head();
    if (memcmp(h->magic, magic, sizeof magic) != 0 || h->own_checksum != checksum_of_header(h))
        return fail_damaged("its header is not a journal's", st);
    if (h->version != JOURNAL_VERSION)
        return td_fail(st, TD_FAILED_PRECONDITION,
                       "the restart journal has version %" PRIu64 ", and this tensord reads only version %d",
                       h->version, JOURNAL_VERSION);
    if (h->selector == given_up)
        return td_fail(st, TD_DATA_LOSS, "the last daemon gave up its restart journal for want of memory");
    const stretch *s = &h->entries[h->selector == entry_selectors[1]];
    if ((h->selector != entry_selectors[0] && h->selector != entry_selectors[1]) ||
        s->own_checksum != checksum_of_entry(s))
        return fail_damaged("its header's checksum is wrong", st);
    if (s->start < LOG_START || s->start > s->end || s->end > journal.capacity_bytes)
        return fail_damaged("it has been cut short", st);
    journal.log = *s;
    journal.committed_end = s->end;
    return TD_OK;
}

/* The checksum is verified before any key is believed. */
static td_code verify(td_status *st) {
    const uint64_t end = journal.log.end;
    stretch s = {.end = journal.log.start};
    while (end - s.end >= sizeof(prefix) && bytes_at(s.end) <= end - s.end && prefix_at(s.end).key)
        extend(&s);
    return s.end == end && s.checksum == journal.log.checksum ? TD_OK : fail_damaged("its checksum is wrong", st);
}

static td_code index_records(td_status *st) {
    for (size_t offset = journal.log.start; offset < journal.log.end; offset += bytes_at(offset)) {
        const prefix p = prefix_at(offset);
        /* The file has had room for a record of every key, and never shrinks below that. */
        if (p.key > journal.capacity_bytes / sizeof(prefix))
            return fail_damaged("a record's key is out of range", st);
        if (!have_keys((size_t)p.key + 1))
            return td_fail_memory(st, "the restart journal's index");
        while (journal.n_keys <= p.key)
            journal.places[journal.n_keys++] = 1;
        set_place(p.key, p.size_bytes ? 2 * offset : 1);
    }
    link_free_keys();
    return TD_OK;
}

td_code journal_load(int fd, td_status *st) {
    struct stat file;
    if (fstat(fd, &file) < 0)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "cannot examine the restart journal: %s", strerror(errno));
    if (file.st_size < LOG_START)
        return fail_damaged("it has been cut short", st);
    TD_TRY(map(fd, (size_t)file.st_size, st));
    if (read_header(st) == TD_OK && verify(st) == TD_OK && index_records(st) == TD_OK)
        return TD_OK;
    journal_close();
    return st->code;
}

void journal_close(void) {
    if (journal.file)
        munmap(journal.file, journal.capacity_bytes);
    free(journal.places);
    const size_t depth = journal.depth;
    memset(&journal, 0, sizeof journal);
    journal.depth = depth;
}

void journal_pause(bool paused) { journal.is_on = journal.file && !paused; }
bool journal_is_on(void) { return journal.is_on; }
bool journal_is_paused(void) { return journal.file && !journal.is_on; }
size_t journal_size_bytes(void) { return journal.capacity_bytes; }

/* ---- Reading ---- */

size_t journal_key_limit(void) { return journal.n_keys; }

journal_kind journal_kind_of(uint64_t key) {
    return is_live(key) ? (journal_kind)journal.file[offset_of(key) + sizeof(prefix)] : JOURNAL_NOTHING;
}

td_code journal_check_kinds(td_status *st) {
    for (journal_key key = 1; key < journal.n_keys; key++)
        if (is_live(key) && (journal_kind_of(key) == JOURNAL_NOTHING || journal_kind_of(key) >= JOURNAL_N_KINDS))
            return journal_check(&(journal_reader){.key = key}, false, st);
    return TD_OK;
}

bool journal_next(journal_reader *r, journal_kind kind) {
    for (size_t key = (size_t)r->key + 1; key < journal.n_keys; key++) {
        if (journal_kind_of(key) == kind) {
            const uint8_t *record = journal.file + offset_of(key);
            *r = (journal_reader){(journal_key)key, record + sizeof(prefix) + 1, record + bytes_at(offset_of(key)),
                                  false};
            return true;
        }
    }
    return false;
}

uint64_t journal_take(journal_reader *r, uint64_t most) {
    uint64_t number = 0;
    for (int shift = 0; shift < 64 && r->next < r->end; shift += 7) {
        number |= (uint64_t)(*r->next & 0x7f) << shift;
        if (*r->next++ < 0x80 && number <= most)
            return number;
        if (number > most)
            break;
    }
    r->bad = true;
    return 0;
}

text journal_take_text(journal_reader *r) {
    size_t length = journal_take(r, UINT32_MAX);
    if (length > (size_t)(r->end - r->next)) {
        r->bad = true;
        length = 0;
    }
    r->next += length;
    return (text){(const char *)r->next - length, length};
}

td_code journal_check(const journal_reader *r, bool sound, td_status *st) {
    if (sound && !r->bad && r->next == r->end)
        return TD_OK;
    return td_fail(st, TD_DATA_LOSS, "record %" PRIu32 " of the restart journal, of kind %d, makes no sense", r->key,
                   journal_kind_of(r->key));
}
