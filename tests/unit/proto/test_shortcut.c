/* The shortcuts against protobuf-c, on random messages. These are made from the descriptors, so they have every field.
 */
#include "proto/shortcut.h"
#include "tests/unit/cmocka.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { N_MESSAGES = 4000, MAX_BYTES = 1 << 16 };

static const ProtobufCMessageDescriptor *const types[] = {&tensord__request__descriptor, &tensord__reply__descriptor};
static uint8_t expected[MAX_BYTES], got[MAX_BYTES];

static size_t below(size_t n) { return (size_t)lrand48() % n; }
static uint64_t any_number(void) { return ((uint64_t)mrand48() << 32 ^ (uint64_t)lrand48()) >> below(64); }

static uint8_t *any_text(size_t *length, td_arena *arena) {
    *length = below(8) ? below(12) : below(300);
    uint8_t *text = td_arena_alloc(arena, *length + 1, 1);
    for (size_t i = 0; i < *length; i++)
        text[i] = (uint8_t)(1 + below(255));
    text[*length] = '\0';
    return text;
}

static ProtobufCMessage *any_message(const ProtobufCMessageDescriptor *type, td_arena *arena);

/* Returns the size of such a member. No message contains itself. NOLINTNEXTLINE(misc-no-recursion) */
static size_t fill_member(void *member, const ProtobufCFieldDescriptor *field, td_arena *arena) {
    size_t length;
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        *(void **)member = any_message(field->descriptor, arena);
        return sizeof(void *);
    case PROTOBUF_C_TYPE_STRING:
        *(void **)member = any_text(&length, arena);
        return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES:
        ((ProtobufCBinaryData *)member)->data = any_text(&((ProtobufCBinaryData *)member)->len, arena);
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_BOOL:
        *(protobuf_c_boolean *)member = (protobuf_c_boolean)below(3);
        return sizeof(protobuf_c_boolean);
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_ENUM:
        *(uint32_t *)member = (uint32_t)any_number();
        return sizeof(uint32_t);
    default:
        *(uint64_t *)member = any_number();
        return sizeof(uint64_t);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static ProtobufCMessage *any_message(const ProtobufCMessageDescriptor *type, td_arena *arena) {
    char *m = td_arena_alloc(arena, 1, type->sizeof_message);
    protobuf_c_message_init(type, m);
    for (const ProtobufCFieldDescriptor *f = type->fields; f < type->fields + type->n_fields; f++) {
        /* A rare field hides the others, so it is set rarely. */
        if (type == &tensord__reply__descriptor && f->id > 8 ? below(12) : below(2))
            continue;
        if (f->label == PROTOBUF_C_LABEL_REPEATED) {
            const size_t n = below(f->type == PROTOBUF_C_TYPE_MESSAGE || below(4) ? 4 : 40);
            char *items = td_arena_alloc(arena, n, sizeof(ProtobufCBinaryData));
            *(size_t *)(m + f->quantifier_offset) = n;
            *(void **)(m + f->offset) = items;
            for (size_t i = 0; i < n; i++)
                items += fill_member(items, f, arena);
        } else {
            fill_member(m + f->offset, f, arena);
            if (f->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
                *(uint32_t *)(m + f->quantifier_offset) = f->id;
        }
    }
    return (ProtobufCMessage *)m;
}

static void packing_gives_the_same_bytes_within_its_room(void **state) {
    (void)state;
    srand48(1);
    size_t n_taken = 0;
    for (size_t i = 0; i < N_MESSAGES; i++) {
        td_arena arena;
        td_arena_init(&arena, NULL, 0, SIZE_MAX);
        const ProtobufCMessage *m = any_message(&tensord__reply__descriptor, &arena);
        const size_t length = protobuf_c_message_pack(m, expected);
        const size_t room_bytes = below(2) ? length + 1000 : below(length + 200);
        memset(got + room_bytes, 0xa5, 1000);
        const size_t taken = td_shortcut_pack(got, room_bytes, m);
        for (size_t j = 0; j < 1000; j++)
            assert_int_equal(got[room_bytes + j], 0xa5);
        if (taken) {
            assert_int_equal(taken, length);
            assert_memory_equal(got, expected, length);
            n_taken++;
        }
        td_arena_deinit(&arena);
    }
    assert_true(n_taken > N_MESSAGES / 5);
}

/* Returns whether the shortcut took it. Two messages are the same if they pack the same. */
static bool unpacks_the_same(const ProtobufCMessageDescriptor *type, const uint8_t *bytes, size_t length) {
    static uint8_t repacked[MAX_BYTES];
    td_arena arena;
    td_arena_init(&arena, NULL, 0, SIZE_MAX);
    const ProtobufCMessage *quick = td_shortcut_unpack(type, &arena, bytes, length);
    if (quick) {
        ProtobufCMessage *reference = protobuf_c_message_unpack(type, NULL, length, bytes);
        assert_non_null(reference);
        const size_t n = protobuf_c_message_pack(reference, repacked);
        assert_int_equal(protobuf_c_message_pack(quick, got), n);
        assert_memory_equal(got, repacked, n);
        protobuf_c_message_free_unpacked(reference, NULL);
    }
    td_arena_deinit(&arena);
    return quick != NULL;
}

static void unpacking_gives_the_same_message_even_after_damage(void **state) {
    (void)state;
    srand48(2);
    size_t n_taken[2] = {0};
    for (size_t i = 0; i < N_MESSAGES; i++) {
        td_arena arena;
        td_arena_init(&arena, NULL, 0, SIZE_MAX);
        const size_t length = protobuf_c_message_pack(any_message(types[i % 2], &arena), expected);
        n_taken[i % 2] += unpacks_the_same(types[i % 2], expected, length);
        for (int j = 0; j < 8 && length; j++) {
            unpacks_the_same(types[i % 2], expected, below(length));
            expected[below(length)] ^= (uint8_t)(1 << below(8));
            unpacks_the_same(types[i % 2], expected, length);
        }
        td_arena_deinit(&arena);
    }
    assert_true(n_taken[0] > N_MESSAGES / 10 && n_taken[1] > N_MESSAGES / 10);
}

/* Declining would be right, but slow. */
static void every_field_of_a_request_is_taken(void **state) {
    (void)state;
    srand48(3);
    for (size_t i = 0; i < N_MESSAGES; i++) {
        td_arena arena;
        td_arena_init(&arena, NULL, 0, SIZE_MAX);
        const Tensord__Request *r = (Tensord__Request *)any_message(&tensord__request__descriptor, &arena);
        const size_t length = protobuf_c_message_pack(&r->base, expected);
        bool has_values = true;
        for (size_t j = 0; j < r->n_arguments; j++)
            has_values &= r->arguments[j]->value_case != TENSORD__ARGUMENT__VALUE__NOT_SET;
        if (has_values)
            assert_true(unpacks_the_same(&tensord__request__descriptor, expected, length));
        td_arena_deinit(&arena);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(packing_gives_the_same_bytes_within_its_room),
        cmocka_unit_test(unpacking_gives_the_same_message_even_after_damage),
        cmocka_unit_test(every_field_of_a_request_is_taken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
