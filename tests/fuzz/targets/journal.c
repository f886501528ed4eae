/* The input is a script of a journal's records, each under its key, which gets the checksums that it needs. Steps for
 * key 0 damage the file. A daemon either refuses the journal and leaves it alone, or serves what it has recovered, and
 * then recovers again from the journal that it has written itself. */
#include "daemon/base/store.h"
#include "daemon/objects/array.h"
#include "tests/fuzz/support/rig.h"
#include "tests/fuzz/support/script.h"
#include "tests/fuzz/support/store.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { LOG_START = 128, FILE_BYTES = 8 << 10, N_SEGMENTS = 6, SEGMENT_BYTES = 256 << 10, MAX_PROBED = 6 };

/* A sound record can stand for 768 MiB of empty slots, which recovery must not refuse while the system has them. This
 * system has not, and so the daemon must refuse to start. Any other large allocation is still a finding. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's --wrap chooses the name. */
void *__real_bookkeeping_calloc(size_t n, size_t item_bytes);
WRAP(void *, bookkeeping_calloc, (size_t n, size_t item_bytes)) {
    enum { MOST_SLOTS = 1 << 20 };
    return item_bytes == sizeof(array_slot) && n > MOST_SLOTS && n <= ARRAY_MAX_SLOTS
               ? NULL
               : __real_bookkeeping_calloc(n, item_bytes);
}

/* ---- The file, as docs/restarts.md has it ---- */

typedef struct {
    char magic[8];
    uint64_t version, header_checksum, mark;
    uint64_t start, end, log_checksum, entry_checksum;
} header;

typedef struct {
    uint32_t key, size_bytes;
} prefix;

static void append_number(blob *b, uint64_t number) {
    for (; number >= 0x80; number >>= 7)
        blob_append(b, &(uint8_t){(uint8_t)(number | 0x80)}, 1);
    blob_append(b, &(uint8_t){(uint8_t)number}, 1);
}

/* It starts with strings, of several lengths. Returns its inode. */
static uint64_t store_segment(unsigned id) {
    static const uint32_t strings[] = {0, 4, 'a', 0, 0, 8, 'b', 'c', 0, UINT32_MAX};
    char name[32];
    struct stat file;
    const int fd = memfd_create("segment", MFD_CLOEXEC);
    REQUIRE(ftruncate(fd, SEGMENT_BYTES) == 0 && pwrite(fd, strings, sizeof strings, 64) > 0 && fstat(fd, &file) == 0);
    snprintf(name, sizeof name, "segment%u", id);
    store_put(name, fd);
    return file.st_ino;
}

/* A segment whose inode is given as 0 is put in the store, and its record gets the real one. */
static void append_record(blob *file, const script_step *step, uint64_t inodes[N_SEGMENTS]) {
    const uint8_t *fields = step->bytes;
    const size_t at = file->size;
    blob_append(file, NULL, sizeof(prefix));
    if (step->size >= 3 && fields[0] == JOURNAL_SEGMENT && fields[1] < N_SEGMENTS && fields[2] == 0) {
        inodes[fields[1]] = inodes[fields[1]] ? inodes[fields[1]] : store_segment(fields[1]);
        blob_append(file, fields, 2);
        append_number(file, inodes[fields[1]]);
        fields += 3;
    }
    blob_append(file, fields, (size_t)(step->bytes + step->size - fields));
    memcpy(file->bytes + at, &(prefix){step->action, (uint32_t)(file->size - at - sizeof(prefix))}, sizeof(prefix));
}

static void mend(blob *file) {
    header *h = (header *)file->bytes;
    h->log_checksum = 0;
    for (uint64_t at = h->start, n; at < h->end && at <= file->size - sizeof(prefix); at += n) {
        prefix p;
        memcpy(&p, file->bytes + at, sizeof p);
        n = sizeof p + p.size_bytes;
        if (n <= file->size - at)
            h->log_checksum = XXH3_64bits_withSeed(file->bytes + at, n, h->log_checksum);
    }
    h->header_checksum = XXH3_64bits(h, offsetof(header, header_checksum));
    h->entry_checksum = XXH3_64bits(&h->start, offsetof(header, entry_checksum) - offsetof(header, start));
}

/* A place, the bits to flip there, and what to do then. */
static void damage(blob *file, const uint8_t how[4]) {
    const size_t at = (how[0] | (size_t)how[1] << 8) % file->size;
    file->bytes[at] ^= how[2];
    if (how[3] % 4 < 2 && file->size >= LOG_START)
        mend(file);
    if (how[3] % 4 == 3)
        file->size = at + 1;
}

static blob make_file(const script *s) {
    uint64_t inodes[N_SEGMENTS] = {0};
    blob file = {0};
    blob_append(&file, NULL, LOG_START);
    for (const script_step *step = s->steps; step < s->steps + s->n; step++)
        if (step->action)
            append_record(&file, step, inodes);
    *(header *)file.bytes =
        (header){"tensordJ", JOURNAL_VERSION, .mark = 0x3131313131313131, .start = LOG_START, .end = file.size};
    blob_append(&file, NULL, FILE_BYTES - file.size % FILE_BYTES);
    mend(&file);
    for (const script_step *step = s->steps; step < s->steps + s->n; step++)
        if (!step->action && step->size >= 4)
            damage(&file, step->bytes);
    return file;
}

/* ---- Using what was recovered ---- */

static uint64_t last_handle;

static Tensord__Request *on(const char *op, const char *parameter, uint64_t number, uint32_t n_outputs) {
    Tensord__Request *r = request_new(op, last_handle + 1, n_outputs);
    last_handle += n_outputs;
    r->fetch_bytes = 256;
    if (parameter)
        REQUEST_ADD(r, parameter, HANDLE)->handle = number;
    return r;
}

static const Tensord__Reply *ask(Tensord__Request *r) {
    const Tensord__Reply *reply = rig_call(RIG_PLAIN_CLIENT, r);
    REQUIRE(reply);
    return reply;
}

static void use_array(uint64_t number) {
    const int64_t first = (int64_t)ask(on("Length", "value", number, 0))->first_index;
    ask(on("TensorArrayConcatV3", "handle", number, 2));
    for (int64_t i = 0; i < 2; i++) {
        Tensord__Request *read = on("TensorArrayReadV3", "handle", number, 1);
        REQUEST_ADD(read, "index", INTEGER)->integer = first + i;
        ask(read);
        Tensord__Request *write = on("TensorArrayWriteV3", "handle", number, 0);
        REQUEST_ADD(write, "index", INTEGER)->integer = first + 1 - i;
        REQUEST_ADD(write, "value", HANDLE)->handle = read->first_output;
        if (ask(write)->code == TD_INVALID_ARGUMENT) {
            REQUEST_ADD(write, "rank", INTEGER)->integer = i;
            ask(write);
        }
    }
    Tensord__Request *append = on("ArrayAppend", "handle", number, 0);
    REQUEST_ADD(append, "value", HANDLE)->handle = last_handle;
    ask(append);
    Tensord__Request *gradient = on("TensorArrayGradV3", "handle", number, 1);
    REQUEST_ADD(gradient, "source", TEXT)->text = bytes_of("a");
    ask(gradient);
    ask(on("TensorArrayConcatV3", "handle", gradient->first_output, 2));
}

static void use(uint64_t number) {
    /* Whatever it is, this says so. */
    Tensord__Request *publish = on("Publish", "value", number, 0), *get = on("Get", NULL, 0, 1);
    REQUEST_ADD(publish, "name", TEXT)->text = REQUEST_ADD(get, "name", TEXT)->text = bytes_of("probe");
    const Tensord__Reply *got = ask(publish)->code == TD_OK ? ask(get) : NULL;
    const Tensord__Kind kind = got && got->n_outputs ? got->outputs[0]->kind : TENSORD__KIND__KIND_NONE;
    if (kind == TENSORD__KIND__KIND_TENSOR) {
        ask(on("Snapshot", "input", number, 1));
    } else if (kind == TENSORD__KIND__KIND_ARRAY) {
        use_array(number);
    } else if (kind == TENSORD__KIND__KIND_QUEUE) {
        ask(on("QueueGet", "queue", number, 1));
        Tensord__Request *put = on("QueuePut", "queue", number, 0);
        REQUEST_ADD(put, "value", HANDLE)->handle = last_handle;
        ask(put);
    } else if (kind == TENSORD__KIND__KIND_BUNDLE && got->n_entries) {
        Tensord__Request *item = on("BundleItem", "bundle", number, 1);
        REQUEST_ADD(item, "key", TEXT)->text = got->entries[0]->name;
        ask(item);
    }
}

/* The handles of one client. */
static void resume(void) {
    const detached_session *a = (const detached_session *)rig_service()->detached.by_session.first;
    if (!a)
        return;
    Tensord__Request *r = request_new("Resume", 0, 0);
    Tensord__Integers *numbers = message_new(&tensord__integers__descriptor);
    numbers->values = message_alloc(MAX_PROBED, sizeof *numbers->values);
    table_for_each(table_entry, entry, &a->handles) {
        if (numbers->n_values < MAX_PROBED)
            numbers->values[numbers->n_values++] = (int64_t)container_of(entry, handle, entry)->number;
    }
    REQUEST_ADD(r, "session", INTEGER)->integer = (int64_t)a->client.session;
    REQUEST_ADD(r, "handles", INTEGERS)->integers = numbers;
    ask(r);
    for (size_t i = 0; i < numbers->n_values; i++)
        use((uint64_t)numbers->values[i]);
}

static void use_everything(void) {
    last_handle = 1000;
    const Tensord__Reply *listed = ask(request_new("List", 0, 0));
    ask(request_new("ListHolders", 0, 0));
    resume();
    for (size_t i = 0; i < listed->n_entries && i < MAX_PROBED; i++) {
        Tensord__Request *get = on("Get", NULL, 0, 1);
        REQUEST_ADD(get, "name", TEXT)->text = listed->entries[i]->name;
        ask(get);
        use(get->first_output);
    }
}

/* A count that no daemon could have reached may be accepted, and then be raised past what the next one accepts. */
static bool has_huge_count(const script *s) {
    for (const script_step *step = s->steps; step < s->steps + s->n; step++) {
        const int kind = step->size ? step->bytes[0] : JOURNAL_NOTHING;
        const bool counts = kind == JOURNAL_VERSIONS || kind == JOURNAL_NAME || kind == JOURNAL_ARRAY ||
                            kind == JOURNAL_SLOT || kind == JOURNAL_ITEM;
        for (size_t i = 0, n_long = 0; counts && i < step->size; i++)
            if ((n_long = step->bytes[i] >= 0x80 ? n_long + 1 : 0) == 8)
                return true;
    }
    return false;
}

void fuzz_run(const uint8_t *bytes, size_t size) {
    script s;
    script_parse(&s, bytes, size);
    rig_begin((rig_options){.has_store = true});
    const blob file = make_file(&s);
    const int fd = memfd_create("journal", MFD_CLOEXEC);
    REQUIRE(write(fd, file.bytes, file.size) == (ssize_t)file.size);
    store_put("journal", fd);
    td_status failure;
    if (rig_start(&failure) == TD_OK) {
        use_everything();
        rig_stop(true);
        if (!has_huge_count(&s))
            REQUIRE_OK(rig_start(&st));
        REQUIRE(!store_was_lost());
    } else {
        uint8_t *after = message_alloc(file.size + 1, 1);
        REQUIRE(pread(fd, after, file.size + 1, 0) == (ssize_t)file.size && memcmp(after, file.bytes, file.size) == 0);
        require_printable(failure.message);
    }
    free(file.bytes);
    rig_end(false);
}

/* ---- Changing. Records are mostly numbers, many of them the keys of others ---- */

static void change_number(blob *fields, const script *before) {
    size_t start = 1 + random_below(fields->size), end = start;
    while (start > 1 && fields->bytes[start - 1] >= 0x80)
        start--;
    const bool inserts = one_in(8);
    while (!inserts && end < fields->size && fields->bytes[end++] >= 0x80) {
    }
    blob number = {0};
    append_number(&number,
                  before->n && one_in(4) ? before->steps[random_below(before->n)].action : message_any_number());
    blob_splice(fields, start, inserts ? 0 : end - start, number.bytes, one_in(12) ? 0 : number.size);
    free(number.bytes);
}

static void alter(uint8_t *action, blob *payload, bool is_new, const script *before) {
    if (is_new && one_in(8)) {
        blob_splice(payload, 0, 0, &(uint32_t){(uint32_t)random_below(UINT32_MAX) & 0xffff01ff}, 4);
        return;
    }
    if (is_new || one_in(10))
        *action = (uint8_t)(1 + random_below(48));
    if (is_new && before->n && !one_in(3)) {
        const script_step *model = &before->steps[random_below(before->n)];
        blob_splice(payload, 0, 0, model->bytes, model->size);
    } else if (is_new) {
        for (size_t n = random_below(14); n > 0; n--)
            blob_splice(payload, payload->size, 0,
                        &(uint8_t){(uint8_t)random_below(payload->size ? 4 : JOURNAL_N_KINDS)}, 1);
    }
    if (payload->size == 0 || one_in(6))
        fuzz_mutate_bytes(payload);
    else
        change_number(payload, before);
}

void fuzz_mutate(blob *input) { script_mutate(input, alter); }
