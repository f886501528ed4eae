/* A view never changes, whatever happens to its handle, name, client, process or daemon. */
#include "tests/unit/client/fixture.h"

#include "client/lib/base/lease.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { VIEW_BYTES = 4 * MIB, SEED = 77, MOST_OF_BUDGET = BUDGET_BYTES / 10 * 9 };

static void view_outlives_its_handle_name_and_client(void **state) {
    const fixture *f = *state;
    td_client *reader = connect_again(f);
    td_handle *x, *unviewed = put_pattern(reader, 32 * MIB, 0);
    td_view *view;
    publish_pattern(f->client, "x", VIEW_BYTES, SEED);
    assert_ok(td_get(&x, reader, "x", TD_NO_WAIT, &status));
    assert_ok(td_tensor_data(&view, x, &status));
    td_release(x);
    assert_ok(td_delete(reader, "x", &status));
    refill(f->client);
    assert_true(has_pattern(view, VIEW_BYTES, SEED));

    td_close(reader);
    await_counter(f->client, "bytes_in_use", VIEW_BYTES);
    assert_true(refill(f->client) >= MOST_OF_BUDGET);
    assert_true(has_pattern(view, VIEW_BYTES, SEED));
    td_view_release(view);
    await_counter(f->client, "bytes_in_use", 0);
    td_release(unviewed);
}

static void closed_client_gives_back_each_view_as_it_goes(void **state) {
    const fixture *f = *state;
    td_client *reader = connect_again(f);
    td_view *views[4];
    for (uint32_t i = 0; i < 4; i++)
        views[i] = view_pattern(reader, VIEW_BYTES, i);
    td_close(reader);
    for (uint32_t i = 0; i < 4; i++) {
        refill(f->client);
        assert_true(has_pattern(views[i], VIEW_BYTES, i));
        td_view_release(views[i]);
        await_counter(f->client, "bytes_in_use", (3 - i) * VIEW_BYTES);
    }
}

static void view_outlives_a_connection_that_breaks_unnoticed(void **state) {
    const fixture *f = *state;
    td_client *reader = connect_again(f);
    td_view *view = view_pattern(reader, VIEW_BYTES, SEED);
    shutdown(socket_of(reader), SHUT_RDWR);
    await_counter(f->client, "connections", 1);
    refill(f->client);
    assert_true(has_pattern(view, VIEW_BYTES, SEED));
    td_view_release(view);
    td_close(reader);
    await_counter(f->client, "bytes_in_use", 0);
}

static void view_outlives_the_daemon(void **state) {
    fixture *f = *state;
    td_view *large = view_pattern(f->client, VIEW_BYTES, SEED), *small = view_pattern(f->client, 64, SEED);
    kill_daemon(f);
    assert_fails(td_poll(f->client, &status), TD_UNAVAILABLE, "");
    assert_true(has_pattern(large, VIEW_BYTES, SEED) && has_pattern(small, 64, SEED));
    td_view_release(large), td_view_release(small);
}

static void view_outlives_a_daemon_that_shuts_down(void **state) {
    (void)state;
    fixture *f;
    fixture_setup((void **)&f);
    td_view *view = view_pattern(f->client, VIEW_BYTES, SEED);
    td_close(f->client);
    assert_true(has_pattern(view, VIEW_BYTES, SEED));
    td_view_release(view);
}

static void view_stops_an_op_from_writing_in_place(void **state) {
    const fixture *f = *state;
    td_handle *x = put_pattern(f->client, VIEW_BYTES, SEED), *sum;
    td_view *view;
    assert_ok(td_tensor_data(&view, x, &status));
    td_request *r = td_request_new(f->client, "AddN");
    td_request_add_move(r, "inputs", x);
    add_pattern(r, "inputs", VIEW_BYTES, 1);
    assert_ok(td_request_run(r, &sum, 1, &status));
    assert_true(has_pattern(view, VIEW_BYTES, SEED));
    td_view_release(view), td_release(x), td_release(sum);
}

static void more_views_than_leases_all_survive(void **state) {
    const fixture *f = *state;
    enum { N_VIEWS = 2 * TD_MAX_LEASED_RANGES + 100, SIZE_BYTES = 36 * KIB };
    td_client *reader = connect_again(f);
    td_view *views[N_VIEWS];
    for (uint32_t i = 0; i < N_VIEWS; i++)
        views[i] = view_pattern(reader, SIZE_BYTES, i);
    for (uint32_t i = 1; i < N_VIEWS; i += 2)
        td_view_release(views[i]);
    td_close(reader);
    await_counter(f->client, "connections", 1);
    refill(f->client);
    for (uint32_t i = 0; i < N_VIEWS; i += 2) {
        assert_true(has_pattern(views[i], SIZE_BYTES, i));
        td_view_release(views[i]);
    }
    await_counter(f->client, "bytes_in_use", 0);
}

static void client_without_descriptors_says_so_and_recovers(void **state) {
    const fixture *f = *state;
    td_handle *x = put_pattern(f->client, VIEW_BYTES, SEED);
    td_view *view;
    const struct rlimit old = exhaust_descriptors();
    const td_code code = td_tensor_data(&view, x, &status);
    setrlimit(RLIMIT_NOFILE, &old);
    assert_fails(code, TD_RESOURCE_EXHAUSTED, "file descriptors");
    assert_true(holds_pattern(x, VIEW_BYTES, SEED));
    td_release(x);
    assert_int_equal(counter(f->client, "bytes_in_use"), 0);
}

/* ---- Forks. A child answers each byte on its socket with whether its view is intact ---- */

static _Noreturn void serve_checks(int socket, const td_view *view) {
    for (char question; read(socket, &question, 1) == 1;)
        if (write(socket, &(bool){has_pattern(view, VIEW_BYTES, SEED)}, 1) != 1)
            _exit(1);
    _exit(0);
}

/* Returns 0 in the child. Each process gets its end of a socket pair. */
static pid_t fork_with_socket(int *out, bool without_descriptors) {
    int ends[2];
    struct rlimit old;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    if (without_descriptors)
        old = exhaust_descriptors();
    const pid_t pid = fork();
    if (without_descriptors)
        setrlimit(RLIMIT_NOFILE, &old);
    assert_true(pid >= 0);
    *out = ends[pid == 0];
    close(ends[pid != 0]);
    return pid;
}

static void assert_view_is_intact(int socket) {
    bool intact = false;
    assert_int_equal(send(socket, "?", 1, MSG_NOSIGNAL), 1);
    assert_int_equal(read(socket, &intact, 1), 1);
    assert_true(intact);
}

static void check_child_keeps_view(const fixture *f, bool closes_first, bool without_descriptors) {
    td_client *parent = connect_again(f);
    td_view *view = view_pattern(parent, VIEW_BYTES, SEED);
    int socket;
    if (closes_first)
        td_disconnect(parent);
    const pid_t child = fork_with_socket(&socket, without_descriptors);
    if (child == 0)
        serve_checks(socket, view);
    td_view_release(view);
    assert_true(refill(closes_first ? f->client : parent) >= MOST_OF_BUDGET);
    assert_view_is_intact(socket);
    td_close(parent);
    await_counter(f->client, "connections", 1);
    refill(f->client);
    assert_view_is_intact(socket);
    close(socket);
    assert_exits_cleanly(child);
    await_counter(f->client, "bytes_in_use", 0);
}

static void child_keeps_a_view_that_its_parent_releases(void **state) { check_child_keeps_view(*state, false, false); }
static void child_keeps_a_view_of_a_closed_client(void **state) { check_child_keeps_view(*state, true, false); }

static void child_keeps_a_view_even_without_a_lease_of_its_own(void **state) {
    check_child_keeps_view(*state, false, true);
    check_child_keeps_view(*state, true, true);
}

static void orphan_keeps_a_view_and_nothing_else_of_its_parents(void **state) {
    const fixture *f = *state;
    int socket;
    const pid_t parent = fork_with_socket(&socket, false);
    if (parent == 0) {
        td_client *client = connect_again(f);
        const td_view *view = view_pattern(client, VIEW_BYTES, SEED);
        if (fork() == 0)
            serve_checks(socket, view);
        view_pattern(client, 32 * MIB, 0);
        raise(SIGKILL);
    }
    assert_int_equal(waitpid(parent, NULL, 0), parent);
    await_counter(f->client, "connections", 1);
    await_counter(f->client, "bytes_in_use", VIEW_BYTES);
    assert_true(refill(f->client) >= MOST_OF_BUDGET);
    assert_view_is_intact(socket);
    close(socket);
    await_counter(f->client, "bytes_in_use", 0);
}

static void private_view_keeps_its_writes_to_itself(void **state) {
    const fixture *f = *state;
    const size_t sizes[] = {64, VIEW_BYTES + 4};
    for (size_t i = 0; i < 4; i++) {
        const size_t size_bytes = sizes[i % 2];
        td_handle *x = put_pattern(f->client, size_bytes, SEED);
        td_view *own;
        assert_true(holds_pattern(x, size_bytes, SEED));
        struct rlimit old;
        if (i >= 2)
            old = exhaust_descriptors();
        const td_code code = td_tensor_data_private(&own, x, &status);
        if (i >= 2)
            setrlimit(RLIMIT_NOFILE, &old);
        assert_ok(code);
        assert_true(has_pattern(own, size_bytes, SEED));
        fill_pattern((void *)td_view_data(own)->bytes, size_bytes, 1);
        assert_true(has_pattern(own, size_bytes, 1) && holds_pattern(x, size_bytes, SEED));
        td_view_release(own), td_release(x);
        assert_int_equal(counter(f->client, "bytes_in_use"), 0);
    }
}

static void private_view_outlives_everything_in_a_child_too(void **state) {
    const fixture *f = *state;
    td_client *parent = connect_again(f);
    td_handle *x = put_pattern(parent, VIEW_BYTES, SEED);
    td_view *view;
    int socket;
    assert_ok(td_tensor_data_private(&view, x, &status));
    td_release(x);
    const pid_t child = fork_with_socket(&socket, false);
    if (child == 0)
        serve_checks(socket, view);
    td_close(parent);
    fill_pattern((void *)td_view_data(view)->bytes, VIEW_BYTES / 2, 0);
    td_view_release(view);
    await_counter(f->client, "connections", 1);
    assert_true(refill(f->client) >= MOST_OF_BUDGET);
    assert_view_is_intact(socket);
    close(socket);
    assert_exits_cleanly(child);
    await_counter(f->client, "bytes_in_use", 0);
}

static void cover_includes_every_range_and_opens_the_widest_gaps(void **state) {
    (void)state;
    enum { N = 1000, WIDE = 1 << 20 };
    unsigned seed = 1;
    td_range given[N], cover[N];
    for (uint64_t i = 0; i < N; i++) {
        const uint64_t begin = i % 4 * 2 * WIDE + (uint64_t)rand_r(&seed) % WIDE;
        given[i] = cover[i] = (td_range){begin, begin + 1 + (uint64_t)rand_r(&seed) % 999};
    }
    assert_int_equal(td_ranges_cover(cover, N), TD_MAX_LEASED_RANGES);
    for (size_t k = 0; k < TD_MAX_LEASED_RANGES; k++)
        assert_true(cover[k].end - cover[k].begin < WIDE && (k == 0 || cover[k].begin > cover[k - 1].end));
    for (size_t i = 0; i < N; i++) {
        size_t n_covering = 0;
        for (size_t k = 0; k < TD_MAX_LEASED_RANGES; k++)
            n_covering += cover[k].begin <= given[i].begin && given[i].end <= cover[k].end;
        assert_int_equal(n_covering, 1);
    }
}

static void cover_joins_many_ranges_across_narrow_gaps_only(void **state) {
    (void)state;
    enum { N = 200, STRIDE = 9000, LENGTH = 8000, FAR = 1 << 30 };
    td_range ranges[N];
    for (uint64_t n = TD_FEW_RANGES; n <= N; n += N - TD_FEW_RANGES) {
        for (uint64_t i = 0; i < n; i++)
            ranges[i] = (td_range){i / 100 * FAR + i * STRIDE, i / 100 * FAR + i * STRIDE + LENGTH};
        assert_int_equal(td_ranges_cover(ranges, n), n == N ? 2 : n);
    }
    assert_true(ranges[0].end == 99 * STRIDE + LENGTH && ranges[1].begin == FAR + 100 * STRIDE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        daemon_test(view_outlives_its_handle_name_and_client),
        daemon_test(closed_client_gives_back_each_view_as_it_goes),
        daemon_test(view_outlives_a_connection_that_breaks_unnoticed),
        daemon_test(view_outlives_the_daemon),
        cmocka_unit_test(view_outlives_a_daemon_that_shuts_down),
        daemon_test(view_stops_an_op_from_writing_in_place),
        daemon_test(more_views_than_leases_all_survive),
        daemon_test(client_without_descriptors_says_so_and_recovers),
        daemon_test(child_keeps_a_view_that_its_parent_releases),
        daemon_test(child_keeps_a_view_of_a_closed_client),
        daemon_test(child_keeps_a_view_even_without_a_lease_of_its_own),
        daemon_test(orphan_keeps_a_view_and_nothing_else_of_its_parents),
        daemon_test(private_view_keeps_its_writes_to_itself),
        daemon_test(private_view_outlives_everything_in_a_child_too),
        cmocka_unit_test(cover_includes_every_range_and_opens_the_widest_gaps),
        cmocka_unit_test(cover_joins_many_ranges_across_narrow_gaps_only),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
