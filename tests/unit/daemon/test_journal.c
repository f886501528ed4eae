#include "daemon/base/journal.h"
#include "tests/unit/cmocka.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static int fd;
static td_status st;

static int create(void **state) {
    (void)state;
    assert_int_equal(journal_create(&fd, &st), TD_OK);
    journal_pause(false);
    return 0;
}

static int destroy(void **state) {
    (void)state;
    journal_close();
    return close(fd);
}

static td_code reload(void) {
    journal_close();
    const td_code code = journal_load(fd, &st);
    journal_pause(false);
    return code;
}

static size_t count(journal_kind kind) {
    size_t n = 0;
    for (journal_reader r = {0}; journal_next(&r, kind);)
        n++;
    return n;
}

static void fields_come_back_as_they_were(void **state) {
    (void)state;
    static const uint64_t numbers[] = {0, 127, 128, UINT32_MAX, INT64_MAX, UINT64_MAX};
    enum { N = sizeof numbers / sizeof *numbers };
    const text name = {"a\0b", 3};
    journal_start(JOURNAL_NAME);
    journal_add_text(name);
    for (size_t i = 0; i < N; i++)
        journal_add(numbers[i]);
    journal_put(&(journal_key){0});
    assert_int_equal(reload(), TD_OK);

    journal_reader r = {0};
    assert_true(journal_next(&r, JOURNAL_NAME));
    assert_true(text_equal(journal_take_text(&r), name));
    journal_reader early = r, strict = r;
    for (size_t i = 0; i < N; i++)
        assert_int_equal(journal_take(&r, numbers[i]), numbers[i]);
    assert_int_equal(journal_check(&r, true, &st), TD_OK);
    assert_int_equal(journal_check(&early, true, &st), TD_DATA_LOSS);
    journal_take(&r, 1);
    assert_true(r.bad);
    journal_take(&strict, 0);
    assert_int_equal(journal_take(&strict, 126), 0);
    assert_true(strict.bad);
}

static void random_changes_match_a_model_in_bounded_space(void **state) {
    (void)state;
    enum { N_THINGS = 5000, N_STEPS = 400000 };
    static journal_key keys[N_THINGS];
    static uint64_t values[N_THINGS];
    unsigned short seed[3] = {1, 2, 3};
    for (size_t step = 1; step <= N_STEPS; step++) {
        const size_t thing = (size_t)nrand48(seed) % N_THINGS;
        if (nrand48(seed) % 3)
            JOURNAL_PUT(&keys[thing], JOURNAL_ITEM, thing, values[thing] = (uint64_t)nrand48(seed));
        else
            journal_drop(&keys[thing]);
        if (step % (N_STEPS / 16))
            continue;
        assert_int_equal(reload(), TD_OK);
        size_t n_left = 0;
        for (size_t i = 0; i < N_THINGS; i++)
            n_left += keys[i] != 0;
        for (journal_reader r = {0}; journal_next(&r, JOURNAL_ITEM); n_left--) {
            const uint64_t i = journal_take(&r, N_THINGS - 1);
            assert_int_equal(r.key, keys[i]);
            assert_int_equal(journal_take(&r, UINT64_MAX), values[i]);
        }
        assert_int_equal(n_left, 0);
    }
    assert_in_range(journal_key_limit(), 1, N_THINGS + 1);
    assert_in_range(journal_size_bytes(), 1, 2 << 20);
}

/* Reads the file in a child, so that this process goes on with its compaction. */
static void check_as_a_later_daemon(const journal_key *keys, const uint64_t *values, size_t n_things) {
    const pid_t reader = fork();
    if (reader == 0) {
        size_t n_left = 0;
        for (size_t i = 0; i < n_things; i++)
            n_left += keys[i] != 0;
        bool is_right = reload() == TD_OK;
        for (journal_reader r = {0}; is_right && journal_next(&r, JOURNAL_ITEM); n_left--) {
            const uint64_t i = journal_take(&r, n_things - 1);
            is_right = r.key == keys[i] && journal_take(&r, UINT64_MAX) == values[i];
        }
        _exit(!is_right || n_left);
    }
    int status;
    waitpid(reader, &status, 0);
    assert_int_equal(status, 0);
}

static void a_large_journal_is_right_all_through_its_compactions(void **state) {
    (void)state;
    enum { N_THINGS = 2000, N_STEPS = 40000, CHECK_EVERY = 97 };
    static journal_key keys[N_THINGS];
    static uint64_t values[N_THINGS];
    static const char filler[200];
    unsigned short seed[3] = {4, 5, 6};
    for (size_t step = 1; step <= N_STEPS; step++) {
        const size_t thing = (size_t)nrand48(seed) % N_THINGS;
        if (nrand48(seed) % 4) {
            journal_start(JOURNAL_ITEM);
            journal_add(thing);
            journal_add(values[thing] = step);
            journal_add_text((text){filler, sizeof filler});
            journal_put(&keys[thing]);
        } else {
            journal_drop(&keys[thing]);
        }
        if (step % CHECK_EVERY == 0)
            check_as_a_later_daemon(keys, values, N_THINGS);
    }
    assert_in_range(journal_size_bytes(), 1, 3 << 20);
}

static void trimming_ends_with_a_small_file(void **state) {
    (void)state;
    enum { N_THINGS = 1000000, N_KEPT = 10 };
    static journal_key keys[N_THINGS];
    static uint64_t values[N_KEPT];
    for (size_t i = 0; i < N_THINGS; i++)
        JOURNAL_PUT(&keys[i], JOURNAL_ITEM, i, 0);
    for (size_t i = N_KEPT; i < N_THINGS; i++)
        journal_drop(&keys[i]);
    while (journal_trim())
        check_as_a_later_daemon(keys, values, N_KEPT);
    check_as_a_later_daemon(keys, values, N_KEPT);
    assert_in_range(journal_size_bytes(), 1, 2 << 20);
}

static void the_file_shrinks_after_a_peak(void **state) {
    (void)state;
    static char filler[1 << 16];
    journal_key keys[256] = {0};
    for (size_t i = 0; i < 256; i++) {
        journal_start(JOURNAL_NAME);
        journal_add_text((text){filler, sizeof filler});
        journal_put(&keys[i]);
    }
    for (size_t i = 0; i < 256; i++)
        journal_drop(&keys[i]);
    for (uint64_t i = 0; i < 100000; i++)
        JOURNAL_PUT(&keys[0], JOURNAL_ITEM, i);
    struct stat file;
    assert_int_equal(fstat(fd, &file), 0);
    assert_in_range(file.st_size, 1, 2 << 20);
    assert_int_equal(reload(), TD_OK);
    assert_int_equal(count(JOURNAL_NAME), 0);
}

enum { N_ACCOUNTS = 64 };

/* Gives every account the number of the round, in one change, for ever. */
static void write_rounds(volatile uint64_t *last_ended) {
    journal_key keys[N_ACCOUNTS];
    for (journal_key i = 0; i < N_ACCOUNTS; i++)
        keys[i] = i + 1;
    for (;;) {
        journal_begin();
        for (size_t i = 0; i < N_ACCOUNTS; i++)
            JOURNAL_PUT(&keys[i], JOURNAL_SLOT, *last_ended + 1);
        journal_end();
        ++*last_ended;
    }
}

static void a_kill_leaves_each_change_whole_or_absent(void **state) {
    (void)state;
    volatile uint64_t *last_ended = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (size_t i = 0; i < N_ACCOUNTS; i++)
        JOURNAL_PUT(&(journal_key){0}, JOURNAL_SLOT, 0);
    for (uint64_t kills = 0; kills < 100; kills++) {
        const uint64_t enough = *last_ended + 1 + 7 * kills;
        const pid_t writer = fork();
        if (writer == 0)
            write_rounds(last_ended);
        while (*last_ended < enough)
            sched_yield();
        kill(writer, SIGKILL);
        waitpid(writer, NULL, 0);

        assert_int_equal(reload(), TD_OK);
        assert_int_equal(count(JOURNAL_SLOT), N_ACCOUNTS);
        for (journal_reader r = {0}; journal_next(&r, JOURNAL_SLOT);) {
            const uint64_t round = journal_take(&r, UINT64_MAX);
            *last_ended += r.key == 1 && round == *last_ended + 1;
            assert_int_equal(round, *last_ended);
        }
    }
    munmap((void *)last_ended, 8);
}

static void nothing_changes_while_it_is_paused(void **state) {
    (void)state;
    journal_key key = 0;
    JOURNAL_PUT(&key, JOURNAL_ITEM, 1);
    journal_pause(true);
    journal_drop(&key);
    JOURNAL_PUT(&key, JOURNAL_SLOT, 1);
    assert_int_equal(reload(), TD_OK);
    assert_int_equal(count(JOURNAL_ITEM), 1);
    assert_int_equal(count(JOURNAL_SLOT), 0);
}

static void flip(off_t bit) {
    uint8_t byte;
    assert_int_equal(pread(fd, &byte, 1, bit / 8), 1);
    byte ^= (uint8_t)(1 << bit % 8);
    assert_int_equal(pwrite(fd, &byte, 1, bit / 8), 1);
}

static void a_flipped_bit_is_reported_or_harmless(void **state) {
    (void)state;
    journal_key keys[3] = {0};
    for (uint64_t i = 0; i < 3; i++)
        JOURNAL_PUT(&keys[i], JOURNAL_ITEM, 1000 + i);
    journal_drop(&keys[1]);
    size_t n_reported = 0;
    for (off_t bit = 0; bit < 8L * 256; bit++) {
        flip(bit);
        const td_code code = reload();
        n_reported += code == TD_DATA_LOSS;
        if (code != TD_DATA_LOSS) {
            assert_int_equal(code, TD_OK);
            assert_int_equal(count(JOURNAL_ITEM), 2);
            for (journal_reader r = {0}; journal_next(&r, JOURNAL_ITEM);)
                assert_int_equal(journal_take(&r, UINT64_MAX), 999 + r.key);
        }
        flip(bit);
    }
    /* The header with one of its entries, three puts and a drop. */
    assert_int_equal(n_reported, 8 * (64 + 3 * 11 + 8));
}

static void a_short_file_is_damaged(void **state) {
    (void)state;
    JOURNAL_PUT(&(journal_key){0}, JOURNAL_ITEM, 1);
    for (off_t size = 137; size >= 0; size--) {
        assert_int_equal(ftruncate(fd, size), 0);
        assert_int_equal(reload(), TD_DATA_LOSS);
        assert_non_null(strstr(st.message, "cut short"));
    }
}

static void a_later_version_is_too_new_and_not_damaged(void **state) {
    (void)state;
    uint64_t header[3];
    assert_int_equal(pread(fd, header, sizeof header, 0), sizeof header);
    header[1] = JOURNAL_VERSION + 1;
    header[2] = XXH3_64bits(header, 16);
    assert_int_equal(pwrite(fd, header, sizeof header, 0), sizeof header);
    assert_int_equal(reload(), TD_FAILED_PRECONDITION);
}

static void a_journal_that_cannot_grow_refuses_and_then_gives_up(void **state) {
    (void)state;
    struct rlimit old;
    getrlimit(RLIMIT_FSIZE, &old);
    signal(SIGXFSZ, SIG_IGN);
    const pid_t writer = fork();
    if (writer == 0) {
        close(STDERR_FILENO);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, old.rlim_max});
        while (journal_reserve(0, &st) == TD_OK && journal_is_on())
            JOURNAL_PUT(&(journal_key){0}, JOURNAL_ITEM, 1);
        const bool was_warned = journal_is_on();
        while (journal_is_on())
            JOURNAL_PUT(&(journal_key){0}, JOURNAL_ITEM, 1);
        _exit(!was_warned);
    }
    int status;
    waitpid(writer, &status, 0);
    assert_int_equal(status, 0);
    assert_int_equal(reload(), TD_DATA_LOSS);
    assert_non_null(strstr(st.message, "gave up"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, create, destroy)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(fields_come_back_as_they_were),
        TEST(random_changes_match_a_model_in_bounded_space),
        TEST(the_file_shrinks_after_a_peak),
        TEST(a_large_journal_is_right_all_through_its_compactions),
        TEST(trimming_ends_with_a_small_file),
        TEST(a_kill_leaves_each_change_whole_or_absent),
        TEST(nothing_changes_while_it_is_paused),
        TEST(a_flipped_bit_is_reported_or_harmless),
        TEST(a_short_file_is_damaged),
        TEST(a_later_version_is_too_new_and_not_damaged),
        TEST(a_journal_that_cannot_grow_refuses_and_then_gives_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
