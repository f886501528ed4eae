/* The host's allocator, checked against what the kernel says that its segments hold. */
#include "daemon/device/host/internal.h"
#include "tests/unit/cmocka.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { LIMIT_BYTES = 16 << 20 };

typedef struct {
    uv_loop_t loop;
    mailbox mailbox;
    device *host;
    device_work work;
    bool done;
} fixture;

static int start(void **state) {
    fixture *f = *state = calloc(1, sizeof *f);
    td_status st;
    return !f || uv_loop_init(&f->loop) || mailbox_init(&f->mailbox, &f->loop, &st) ||
           host_new(&f->host, &f->loop, &f->mailbox, &(host_options){LIMIT_BYTES, 2, 64 << 10}, &st);
}

static int stop(void **state) {
    fixture *f = *state;
    f->host->methods->close(f->host);
    mailbox_close(&f->mailbox);
    uv_run(&f->loop, UV_RUN_DEFAULT);
    const int error = uv_loop_close(&f->loop);
    free(f);
    return error;
}

static void work_ended(mail *m) { container_of(m, fixture, work.done)->done = true; }

/* NULL if it does not fit. */
static buffer *allocate_filled(fixture *f, size_t size, int byte) {
    buffer *b;
    td_status st;
    const td_code code = buffer_new(&b, f->host, size, &st);
    if (code != TD_OK) {
        assert_int_equal(code, TD_RESOURCE_EXHAUSTED);
        return NULL;
    }
    f->work = (device_work){.fresh = &b, .n_fresh = 1, .done.deliver = work_ended};
    for (f->done = device_submit(f->host, &f->work); !f->done;)
        uv_run(&f->loop, UV_RUN_ONCE);
    f->work.fresh = NULL;
    assert_int_equal(f->work.status.code, TD_OK);
    assert_int_equal((uintptr_t)b->memory.base % 64, 0);
    memset(b->memory.base, byte, size);
    return b;
}

static size_t bytes_in_segments(fixture *f) {
    const host *h = host_of(f->host);
    while (!list_is_empty(&h->pages.punches))
        uv_run(&f->loop, UV_RUN_ONCE);
    size_t bytes = 0;
    for (size_t i = 0; i < h->n_segments; i++) {
        struct stat file;
        assert_int_equal(fstat(h->segments[i]->fd, &file), 0);
        bytes += (size_t)file.st_blocks * 512;
    }
    return bytes;
}

static void check_and_free(buffer *b, int byte) {
    const unsigned char *bytes = b->memory.base;
    assert_int_equal(bytes[0], byte);
    assert_int_equal(memcmp(bytes, bytes + 1, b->memory.size - 1), 0);
    buffer_unref(b);
}

static void random_buffers_keep_their_bytes_within_the_budget(void **state) {
    fixture *f = *state;
    enum { N_BUFFERS = 200 };
    buffer *live[N_BUFFERS] = {0};
    size_t n_refused = 0;
    srand48(1);
    for (int step = 0; step < 6000; step++) {
        const int i = (int)(lrand48() % N_BUFFERS);
        const size_t size = 1 + (size_t)lrand48() % ((size_t)2 << lrand48() % 22);
        if (live[i])
            check_and_free(live[i], i + 1);
        live[i] = allocate_filled(f, size, i + 1);
        n_refused += !live[i];
        /* Only the pages that buffers share with free space may be wasted. */
        if (!live[i])
            assert_true(f->host->in_use_bytes + size > LIMIT_BYTES - (size_t)N_BUFFERS * 2 * 4096);
        if (step % 50 == 0)
            assert_in_range(bytes_in_segments(f), f->host->in_use_bytes, LIMIT_BYTES);
    }
    assert_true(n_refused > 0);
    for (int i = 0; i < N_BUFFERS; i++)
        if (live[i])
            check_and_free(live[i], i + 1);
    assert_int_equal(f->host->in_use_bytes, 0);
    check_and_free(allocate_filled(f, LIMIT_BYTES, 7), 7);
}

static void a_freed_buffer_is_reused_warm(void **state) {
    fixture *f = *state;
    buffer *first = allocate_filled(f, 3 << 20, 1), *fence = allocate_filled(f, 1 << 20, 2);
    const host_location was = host_locate(first);
    assert_true(was.fresh);
    buffer_unref(first);
    buffer *second = allocate_filled(f, 3 << 20, 3);
    assert_false(host_locate(second).fresh);
    assert_int_equal(host_locate(second).offset_bytes, was.offset_bytes);
    buffer_unref(second);
    buffer_unref(fence);
}

static void idle_pages_go_back_after_two_rounds_of_trimming(void **state) {
    fixture *f = *state;
    uv_timer_t *timer = &host_of(f->host)->trim_timer;
    buffer *kept = allocate_filled(f, 1 << 20, 1);
    buffer_unref(allocate_filled(f, 8 << 20, 2));
    assert_true(uv_is_active((uv_handle_t *)timer));
    timer->timer_cb(timer);
    assert_int_equal(bytes_in_segments(f), 9 << 20);
    timer->timer_cb(timer);
    assert_int_equal(bytes_in_segments(f), 1 << 20);
    check_and_free(kept, 1);
}

/* The cache takes no buffer whose pages were new. */
static void warm_small_heap(fixture *f) {
    enum { N_BUFFERS = 96 };
    buffer *warm[N_BUFFERS];
    for (size_t i = 0; i < N_BUFFERS; i++)
        warm[i] = allocate_filled(f, 32 << 10, 0);
    for (size_t i = 0; i < N_BUFFERS; i++)
        buffer_unref(warm[i]);
}

/* Leaves each freed buffer alone on its page. */
static void fill_cache(fixture *f) {
    warm_small_heap(f);
    buffer *tiny[CACHE_MAX_EXTENTS + 1], *gaps[CACHE_MAX_EXTENTS + 1];
    for (size_t i = 0; i <= CACHE_MAX_EXTENTS; i++) {
        tiny[i] = allocate_filled(f, 1 + i * 61 % CACHE_MAX_BYTES, 1);
        gaps[i] = allocate_filled(f, 8 << 10, 2);
    }
    for (size_t i = 0; i <= CACHE_MAX_EXTENTS; i++) {
        check_and_free(tiny[i], 1);
        check_and_free(gaps[i], 2);
    }
    assert_int_equal(host_of(f->host)->cache.n_extents, CACHE_MAX_EXTENTS);
    assert_int_equal(f->host->in_use_bytes, 0);
}

static void a_shelved_buffer_goes_to_one_taker_of_its_size(void **state) {
    fixture *f = *state;
    warm_small_heap(f);
    buffer *first = allocate_filled(f, CACHE_MAX_BYTES, 1);
    const void *place = first->memory.base;
    buffer_unref(first);
    buffer *smaller = allocate_filled(f, CACHE_MAX_BYTES - HEAP_ALIGNMENT, 2);
    buffer *larger = allocate_filled(f, CACHE_MAX_BYTES + 1, 3);
    buffer *same = allocate_filled(f, CACHE_MAX_BYTES - 1, 4), *next = allocate_filled(f, CACHE_MAX_BYTES, 5);
    assert_ptr_equal(same->memory.base, place);
    check_and_free(smaller, 2);
    check_and_free(larger, 3);
    check_and_free(same, 4);
    check_and_free(next, 5);
}

static void the_cache_gives_way_to_a_buffer_of_the_whole_budget(void **state) {
    fixture *f = *state;
    fill_cache(f);
    buffer *whole = allocate_filled(f, LIMIT_BYTES, 3);
    assert_non_null(whole);
    assert_int_equal(bytes_in_segments(f), LIMIT_BYTES);
    check_and_free(whole, 3);
}

static void the_cache_gives_way_to_a_lower_limit(void **state) {
    fixture *f = *state;
    fill_cache(f);
    host_set_limit(f->host, 64 << 10);
    assert_in_range(bytes_in_segments(f), 0, 64 << 10);
}

static void an_idle_cache_gives_its_pages_back(void **state) {
    fixture *f = *state;
    fill_cache(f);
    uv_timer_t *timer = &host_of(f->host)->trim_timer;
    assert_true(uv_is_active((uv_handle_t *)timer));
    timer->timer_cb(timer);
    timer->timer_cb(timer);
    assert_int_equal(bytes_in_segments(f), 0);
}

static void a_buffer_outlasts_the_rest_of_its_huge_page(void **state) {
    fixture *f = *state;
    buffer *large = allocate_filled(f, 8 << 20, 1);
    assert_int_equal((uintptr_t)large->memory.base % TD_HUGE_PAGE_BYTES, 0);
    buffer_unref(large);
    buffer *before = allocate_filled(f, 3 << 20, 2), *kept = allocate_filled(f, 64 << 10, 3);
    assert_false(host_locate(kept).fresh);
    buffer_unref(before);
    pages_trim(&host_of(f->host)->pages, SIZE_MAX, false);
    assert_int_equal(bytes_in_segments(f), 64 << 10);
    /* Huge pages come back only where they cover nothing but the new buffer. */
    buffer *again = allocate_filled(f, 7 << 20, 4);
    assert_int_equal(bytes_in_segments(f), f->host->in_use_bytes);
    check_and_free(kept, 3);
    check_and_free(again, 4);
}

static void chunks_lie_at_multiples_of_their_size(void **state) {
    (void)state;
    const segment s = {.page_bytes = PAGES_CHUNK_BYTES / 8};
    const page_range wanted[] = {{13, 16}, {16, 24}, {24, 25}};
    assert_int_equal(pages_count_chunks(&s, (page_range){13, 25}), 3);
    assert_int_equal(pages_count_chunks(&s, (page_range){16, 24}), 1);
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
        const page_range got = pages_chunk(&s, (page_range){13, 25}, i);
        assert_memory_equal(&got, &wanted[i], sizeof got);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(random_buffers_keep_their_bytes_within_the_budget, start, stop),
        cmocka_unit_test_setup_teardown(a_freed_buffer_is_reused_warm, start, stop),
        cmocka_unit_test_setup_teardown(idle_pages_go_back_after_two_rounds_of_trimming, start, stop),
        cmocka_unit_test_setup_teardown(a_shelved_buffer_goes_to_one_taker_of_its_size, start, stop),
        cmocka_unit_test_setup_teardown(the_cache_gives_way_to_a_buffer_of_the_whole_budget, start, stop),
        cmocka_unit_test_setup_teardown(the_cache_gives_way_to_a_lower_limit, start, stop),
        cmocka_unit_test_setup_teardown(an_idle_cache_gives_its_pages_back, start, stop),
        cmocka_unit_test_setup_teardown(a_buffer_outlasts_the_rest_of_its_huge_page, start, stop),
        cmocka_unit_test(chunks_lie_at_multiples_of_their_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
