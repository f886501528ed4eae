/* What libtensord writes by hand, as protobuf-c reads it. The numbers and lengths lie where a varint grows. */
#include "client/lib/state/request.h"
#include "tests/unit/cmocka.h"

#include <stdlib.h>

static const int64_t NUMBERS[] = {0,         1,        -1, 63, 64, -65, 127, 128, 16383, 16384, INT64_C(1) << 56,
                                  INT64_MAX, INT64_MIN};
enum { N_NUMBERS = sizeof NUMBERS / sizeof *NUMBERS };

static td_client client;

static int tear_down(void **state) {
    (void)state;
    td_outbox_close(td_client_outbox(&client));
    td_free_list_deinit(&client.free_requests);
    td_free_list_deinit(&client.free_arguments);
    return 0;
}

static Tensord__Request *take_frame(void) {
    td_stream *frames = &td_client_outbox(&client)->frames;
    uint32_t length;
    memcpy(&length, frames->data + frames->start, sizeof length);
    assert_int_equal(sizeof length + length, td_stream_length(frames));
    Tensord__Request *m = tensord__request__unpack(NULL, length, frames->data + frames->start + sizeof length);
    assert_non_null(m);
    assert_int_equal(m->base.n_unknown_fields, 0);
    td_stream_consume(frames, sizeof length + length);
    return m;
}

/* Frees the request. */
static Tensord__Request *encode(td_request *r, td_envelope envelope) {
    assert_null(r->failure);
    const td_arguments *a = r->arguments;
    assert_int_equal(td_outbox_add_request(td_client_outbox(&client), &envelope, a->body, a->length, NULL), TD_OK);
    td_request_abandon(r);
    return take_frame();
}

static void assert_bytes(ProtobufCBinaryData got, const void *expected, size_t length) {
    assert_int_equal(got.len, length);
    if (length)
        assert_memory_equal(got.data, expected, length);
}

static void numbers_and_handles_arrive_whole(void **state) {
    (void)state;
    for (size_t i = 0; i < N_NUMBERS; i++) {
        const uint64_t number = (uint64_t)NUMBERS[i];
        td_handle handle = {.client = &client, .number = number, .refs = 1};
        td_request *r = td_request_make(&client, "Op");
        td_request_add_int(r, "int", NUMBERS[i]);
        td_request_add_ints(r, "ints", NUMBERS, i);
        td_argument *late = td_request_add_unbound(r, "late");
        td_request_hold_handle(r, "move", &handle, true);
        td_request_add_int(r, "timeout_ms", 5);
        td_request_set_timeout(r, NUMBERS[i]);
        td_argument_bind_handle(r, late, &handle);
        Tensord__Request *m = encode(r, (td_envelope){number, number ^ 1, 3, 4, number ^ 2, number ^ 3, i % 2});

        assert_true(m->id == number && m->first_output == (number ^ 1) && m->n_outputs == 3 && m->fetch_bytes == 4);
        assert_true(m->view == (number ^ 2) && m->expiry_ms == (number ^ 3) && m->independent == (int)(i % 2));
        assert_true(m->will_acknowledge && m->n_arguments == 5);
        assert_bytes(m->op, "Op", 2);
        Tensord__Argument **got = m->arguments;
        assert_true(got[0]->value_case == TENSORD__ARGUMENT__VALUE_INTEGER && got[0]->integer == NUMBERS[i]);
        assert_bytes((ProtobufCBinaryData){got[1]->integers->n_values * 8, (uint8_t *)got[1]->integers->values},
                     NUMBERS, i * 8);
        assert_true(got[2]->value_case == TENSORD__ARGUMENT__VALUE_HANDLE && got[2]->handle == number);
        assert_true(got[3]->value_case == TENSORD__ARGUMENT__VALUE_MOVE && got[3]->move == number);
        assert_true(got[4]->integer == NUMBERS[i] && handle.refs == 1);
        tensord__request__free_unpacked(m, NULL);
    }
}

static void texts_and_literals_arrive_whole(void **state) {
    (void)state;
    static char text[17000];
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (char)(i % 251);
    for (size_t n = 0; n < 16400; n += n == 400 ? 15900 : 1) {
        const size_t rank = n % N_NUMBERS;
        td_request *r = td_request_make(&client, "Op");
        td_request_add_text(r, "text", text, n);
        td_request_add_inline(r, "", &(td_data){TD_UINT8, rank, NUMBERS, text + 1, n});
        Tensord__Request *m = encode(r, (td_envelope){.id = 1});

        assert_true(m->n_arguments == 2 && m->arguments[0]->value_case == TENSORD__ARGUMENT__VALUE_TEXT);
        assert_bytes(m->arguments[0]->name, "text", 4);
        assert_bytes(m->arguments[0]->text, text, n);
        const Tensord__Literal *literal = m->arguments[1]->literal;
        assert_true(literal->dtype == TD_UINT8 && literal->draft == 0);
        assert_bytes((ProtobufCBinaryData){literal->n_shape * 8, (uint8_t *)literal->shape}, NUMBERS, rank * 8);
        assert_bytes(literal->data, text + 1, n);
        tensord__request__free_unpacked(m, NULL);
    }
}

static void releases_ride_with_the_next_notice(void **state) {
    (void)state;
    td_outbox *outbox = td_client_outbox(&client);
    outbox->is_open = true;
    for (uint64_t i = 1; i < TD_MAX_RIDING_RELEASES; i++)
        td_outbox_release(outbox, UINT64_MAX - i, false);
    td_outbox_cancel(outbox, 300, true);
    Tensord__Request *m = take_frame();
    assert_true(m->n_cancel == 1 && m->cancel[0] == 300 && m->retract && m->n_acknowledge == 0);
    assert_true(m->n_release == TD_MAX_RIDING_RELEASES - 1 && m->release[7] == UINT64_MAX - 8);
    tensord__request__free_unpacked(m, NULL);

    td_outbox_acknowledge(outbox, 301);
    m = take_frame();
    assert_true(m->n_acknowledge == 1 && m->acknowledge[0] == 301 && !m->retract && m->n_release + m->n_cancel == 0);
    tensord__request__free_unpacked(m, NULL);
}

static void arguments_longer_than_a_frame_spoil_the_request(void **state) {
    (void)state;
    static const char text[TD_MAX_FRAME_BYTES / 2];
    const size_t lengths[] = {sizeof text, SIZE_MAX};
    for (size_t i = 0; i < 2; i++) {
        td_request *r = td_request_make(&client, "Op");
        td_request_add_text(r, "first", text, sizeof text);
        assert_null(r->failure);
        td_request_add_text(r, "second", text, lengths[i]);
        assert_int_equal(td_failure_report(r->failure, NULL), TD_INVALID_ARGUMENT);
        td_request_abandon(r);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_and_handles_arrive_whole),
        cmocka_unit_test(texts_and_literals_arrive_whole),
        cmocka_unit_test(releases_ride_with_the_next_notice),
        cmocka_unit_test(arguments_longer_than_a_frame_spoil_the_request),
    };
    return cmocka_run_group_tests(tests, NULL, tear_down);
}
