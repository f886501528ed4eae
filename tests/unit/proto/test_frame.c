#include "proto/frame.h"
#include "proto/tensord.pb-c.h"
#include "tests/unit/cmocka.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

static void move_bytes(td_stream *to, td_stream *from, size_t most) {
    const size_t n = most < td_stream_length(from) ? most : td_stream_length(from);
    if (n == 0)
        return;
    assert_true(td_stream_reserve(to, n));
    memcpy(to->data + to->end, from->data + from->start, n);
    to->end += n;
    td_stream_consume(from, n);
}

static size_t size_of_frame(uint64_t id) { return id * 7919 % 9000; }

static void frames_survive_any_cuts(void **state) {
    (void)state;
    enum { N_FRAMES = 2000 };
    static uint8_t bytes[9000];
    td_stream sent = {0}, received = {0};
    srand48(1);
    for (uint64_t n_sent = 0, n_received = 0; n_received < N_FRAMES;) {
        if (n_sent < N_FRAMES) {
            Tensord__Request request = TENSORD__REQUEST__INIT;
            request.id = ++n_sent;
            request.op = (ProtobufCBinaryData){size_of_frame(n_sent), memset(bytes, (int)n_sent, sizeof bytes)};
            assert_int_equal(td_frame_append(&sent, &request.base, NULL), TD_OK);
        }
        if (td_stream_length(&sent))
            move_bytes(&received, &sent, 1 + (size_t)lrand48() % 9000);
        td_arena arena;
        td_arena_init(&arena, NULL, 0, TD_MAX_UNPACKED_BYTES);
        const bool ready = td_frame_is_ready(&received);
        ProtobufCMessage *message;
        assert_int_equal(td_frame_take(&message, &received, &tensord__request__descriptor, &arena, NULL), TD_OK);
        assert_int_equal(message != NULL, ready);
        if (message) {
            const Tensord__Request *request = (Tensord__Request *)message;
            assert_int_equal(request->id, ++n_received);
            assert_int_equal(request->op.len, size_of_frame(n_received));
            assert_memory_equal(request->op.data, memset(bytes, (int)n_received, sizeof bytes), request->op.len);
        }
        td_arena_deinit(&arena);
    }
    td_stream_deinit(&sent);
    td_stream_deinit(&received);
}

static void an_oversized_message_is_not_appended(void **state) {
    (void)state;
    static uint8_t bytes[TD_MAX_FRAME_BYTES];
    td_stream s = {0};
    Tensord__Request request = TENSORD__REQUEST__INIT;
    request.op = (ProtobufCBinaryData){sizeof bytes, bytes};
    assert_int_equal(td_frame_append(&s, &request.base, NULL), TD_INVALID_ARGUMENT);
    assert_int_equal(td_stream_length(&s), 0);
    td_stream_deinit(&s);
}

static void an_arena_is_aligned_and_keeps_to_its_cap(void **state) {
    (void)state;
    alignas(max_align_t) char storage[64];
    td_arena arena;
    td_arena_init(&arena, storage, sizeof storage, 1 << 20);
    assert_ptr_equal(td_arena_alloc(&arena, 1, 3), storage);
    assert_null(td_arena_alloc(&arena, SIZE_MAX / 2, 3));
    size_t total = 0;
    for (char *item; (item = td_arena_alloc(&arena, 1, 1001)); total += 1001) {
        assert_int_equal((uintptr_t)item % alignof(max_align_t), 0);
        memset(item, 1, 1001);
    }
    assert_in_range(total, 950 << 10, 1 << 20);
    td_arena_deinit(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_survive_any_cuts),
        cmocka_unit_test(an_oversized_message_is_not_appended),
        cmocka_unit_test(an_arena_is_aligned_and_keeps_to_its_cap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
