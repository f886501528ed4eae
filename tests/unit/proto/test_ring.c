/* Two ends of a request ring in one process. */
#include "proto/ring.h"
#include "tests/unit/cmocka.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct {
    td_rings daemon, client;
    td_stream sent, received;
} pair;

/* Both ends use one mapping, since ThreadSanitizer knows memory by its address. */
static int connect_pair(void **state) {
    static pair p;
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    p = (pair){.daemon = {.socket_sent_bytes = 1, .socket_received_bytes = 1}};
    assert_int_equal(close(td_rings_create(&p.daemon, ends[0])), 0);
    p.client = p.daemon;
    p.client.in = p.daemon.out;
    p.client.out = p.daemon.in;
    p.client.write_limit = p.client.out.size;
    p.client.socket = ends[1];
    td_rings_begin_writing(&p.client);
    td_rings_begin_writing(&p.daemon);
    assert_int_equal(td_rings_count_received(&p.client, 0) + td_rings_count_received(&p.daemon, 0), 0);
    *state = &p;
    return 0;
}

static int close_pair(void **state) {
    pair *p = *state;
    close(p->daemon.socket);
    close(p->client.socket);
    td_rings_unmap(p->daemon.memory);
    td_stream_deinit(&p->sent);
    td_stream_deinit(&p->received);
    return 0;
}

static ssize_t take_bells(const td_rings *r) {
    char bells[64];
    const ssize_t n = recv(r->socket, bells, sizeof bells, 0);
    return n < 0 ? 0 : n;
}

static int write_text(pair *p, const char *text, bool always_ring) {
    assert_true(td_stream_append(&p->sent, text, strlen(text)));
    return td_rings_write(&p->client, &p->sent, td_stream_length(&p->sent), always_ring);
}

static void assert_read(pair *p, const char *text) {
    assert_int_equal(td_rings_read(&p->daemon, &p->received), 0);
    assert_int_equal(td_stream_length(&p->received), strlen(text));
    assert_memory_equal(p->received.data + p->received.start, text, strlen(text));
    td_stream_consume(&p->received, strlen(text));
}

static void only_a_sleeper_gets_a_bell(void **state) {
    pair *p = *state;
    const td_ring_wants bytes = {.bytes = true};
    assert_int_equal(write_text(p, "a", false) + write_text(p, "b", false), 0);
    assert_int_equal(take_bells(&p->daemon), 1);
    assert_false(td_rings_may_sleep(&p->daemon, bytes));
    assert_read(p, "ab");
    assert_true(td_rings_may_sleep(&p->daemon, bytes));
    td_rings_stay_awake(&p->daemon);
    assert_int_equal(write_text(p, "c", false), 0);
    assert_int_equal(take_bells(&p->daemon), 0);
    assert_true(td_rings_have_news(&p->daemon, bytes));
}

static void frames_end_and_bells_begin_within_one_read(void **state) {
    pair *p = *state;
    p->daemon.reads = false;
    p->client.out.header->socket_bytes = 11;
    assert_int_equal(td_rings_count_received(&p->daemon, 6), 6);
    assert_false(p->daemon.reads);
    assert_int_equal(td_rings_count_received(&p->daemon, 6), 4);
    assert_int_equal(td_rings_count_received(&p->daemon, 6), 0);
}

static void frames_go_on_in_the_socket_after_a_return(void **state) {
    pair *p = *state;
    assert_true(td_stream_append(&p->sent, "ab", 2));
    assert_int_equal(td_rings_write(&p->daemon, &p->sent, 2, true), 0);
    assert_true(td_rings_return_to_socket(&p->daemon));
    assert_int_equal(send(p->daemon.socket, "\1c", 2, 0), 2);

    assert_true(td_stream_reserve(&p->received, 8));
    assert_int_equal(recv(p->client.socket, p->received.data, 8, 0), 4);
    assert_int_equal(td_rings_count_received(&p->client, 4), 0);
    assert_int_equal(td_rings_follow_return(&p->client, &p->received, 4), 0);
    assert_int_equal(td_stream_length(&p->received), 4);
    assert_memory_equal(p->received.data + p->received.start, "ab\1c", 4);
    assert_int_equal(td_rings_count_received(&p->client, 5), 5);
}

static void bytes_are_either_read_or_refused_at_a_close(void **state) {
    pair *p = *state;
    assert_int_equal(write_text(p, "before", false), 0);
    td_rings_close(&p->daemon);
    assert_int_equal(write_text(p, "after", false), EPIPE);
    assert_int_equal(write_text(p, "", false), EPIPE);
    assert_int_equal(td_stream_length(&p->sent), strlen("after"));
    assert_read(p, "before");
}

static void bytes_for_a_dead_reader_count_as_unsent(void **state) {
    pair *p = *state;
    td_rings_stay_awake(&p->daemon);
    assert_int_equal(shutdown(p->daemon.socket, SHUT_RDWR), 0);
    assert_int_equal(write_text(p, "late", true), EPIPE);
    assert_int_equal(td_stream_length(&p->sent), strlen("late"));
}

static void cursors_out_of_range_are_refused(void **state) {
    pair *p = *state;
    assert_int_equal(write_text(p, "ab", false), 0);
    assert_read(p, "ab");
    const uint64_t wrong[] = {1, 3 + TD_REQUEST_RING_BYTES, UINT64_MAX};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        p->daemon.in.header->written = wrong[i];
        assert_int_equal(td_rings_read(&p->daemon, &p->received), EPROTO);
        p->daemon.out.header->read = wrong[i];
        assert_true(td_stream_reserve(&p->sent, 2 * TD_REPLY_RING_BYTES));
        assert_int_equal(td_rings_write(&p->daemon, &p->sent, 2 * TD_REPLY_RING_BYTES, false), EPROTO);
    }
}

/* ---- Two threads that sleep whenever they may. A lost bell would hang them ---- */

enum { N_BYTES = 4 << 20, PATIENCE_MS = 30000 };

static uint8_t byte_at(size_t i) { return (uint8_t)(i * 7 + i / 251); }

static bool sleep_for(const td_rings *r, td_ring_wants wants) {
    const bool is_woken = !td_rings_may_sleep(r, wants) || poll(&(struct pollfd){r->socket, POLLIN, 0}, 1, PATIENCE_MS);
    take_bells(r);
    return is_woken;
}

static void *write_all(void *context) {
    pair *p = context;
    bool is_fine = true;
    for (size_t n = 0, i = 0; is_fine && n < N_BYTES; i++) {
        const size_t end = n + (i % 500 ? i % 97 + 1 : 3 * TD_REPLY_RING_BYTES);
        for (; n < end && n < N_BYTES; n++)
            is_fine &= td_stream_append(&p->sent, &(uint8_t){byte_at(n)}, 1);
        while (is_fine && td_stream_length(&p->sent))
            is_fine = sleep_for(&p->daemon, (td_ring_wants){.room = true}) &&
                      td_rings_write(&p->daemon, &p->sent, td_stream_length(&p->sent), false) == 0;
    }
    return is_fine ? p : NULL;
}

static void every_byte_arrives_in_order(void **state) {
    pair *p = *state;
    pthread_t writer;
    assert_int_equal(pthread_create(&writer, NULL, write_all, p), 0);
    size_t n_wrong = 0;
    for (size_t n = 0; n < N_BYTES;) {
        assert_true(sleep_for(&p->client, (td_ring_wants){.bytes = true}));
        assert_int_equal(td_rings_read(&p->client, &p->received), 0);
        for (size_t i = p->received.start; i < p->received.end; i++)
            n_wrong += p->received.data[i] != byte_at(n++);
        td_stream_consume(&p->received, td_stream_length(&p->received));
    }
    void *result;
    assert_int_equal(pthread_join(writer, &result), 0);
    assert_non_null(result);
    assert_int_equal(n_wrong, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, connect_pair, close_pair)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(only_a_sleeper_gets_a_bell),
        TEST(frames_end_and_bells_begin_within_one_read),
        TEST(frames_go_on_in_the_socket_after_a_return),
        TEST(bytes_are_either_read_or_refused_at_a_close),
        TEST(bytes_for_a_dead_reader_count_as_unsent),
        TEST(cursors_out_of_range_are_refused),
        TEST(every_byte_arrives_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
