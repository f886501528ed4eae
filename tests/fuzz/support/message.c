#include "tests/fuzz/support/message.h"

#include "proto/frame.h"
#include "proto/shortcut.h"

#include <stdlib.h>
#include <string.h>

static td_arena arena = {.max_heap_bytes = SIZE_MAX};

void *message_alloc(size_t n, size_t item_bytes) {
    void *items = td_arena_alloc(&arena, n, item_bytes);
    REQUIRE(items);
    return memset(items, 0, n * item_bytes);
}

void message_forget_all(void) {
    td_arena_deinit(&arena);
    td_arena_init(&arena, NULL, 0, SIZE_MAX);
}

void *message_new(const ProtobufCMessageDescriptor *type) {
    void *m = message_alloc(1, type->sizeof_message);
    protobuf_c_message_init(type, m);
    return m;
}

static void *allocate(void *from, size_t size) { return td_arena_alloc(from, 1, size); }
static void keep(void *from, void *item) { (void)from, (void)item; }

void *message_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *bytes, size_t size) {
    return protobuf_c_message_unpack(type, &(ProtobufCAllocator){allocate, keep, &arena}, size, bytes);
}

static blob packed_copy(const ProtobufCMessage *m) {
    blob b = {.size = protobuf_c_message_get_packed_size(m)};
    b.bytes = message_alloc(b.size, 1);
    REQUIRE(protobuf_c_message_pack(m, b.bytes) == b.size);
    return b;
}

void message_pack(blob *out, const void *message) {
    const blob b = packed_copy(message);
    blob_splice(out, 0, out->size, b.bytes, b.size);
}

/* ---- The shortcuts ---- */

static void check_packing(const ProtobufCMessage *m, const blob *expected, size_t room_bytes) {
    blob got = {.bytes = malloc(room_bytes + 1)};
    REQUIRE(got.bytes);
    uint8_t *const start = got.bytes++; /* So that the room ends where ASan watches. */
    got.size = td_shortcut_pack(got.bytes, room_bytes, m);
    REQUIRE(got.size == 0 || blob_equal(&got, expected));
    free(start);
}

void *message_check_codec(const ProtobufCMessageDescriptor *type, const uint8_t *bytes, size_t size) {
    ProtobufCMessage *reference = message_unpack(type, bytes, size);
    const ProtobufCMessage *quick = td_shortcut_unpack(type, &arena, bytes, size);
    REQUIRE(reference || !quick);
    if (!reference)
        return NULL;
    const blob expected = packed_copy(reference), got = quick ? packed_copy(quick) : expected;
    REQUIRE(blob_equal(&got, &expected));
    check_packing(reference, &expected, 2 * size + 1024);
    check_packing(reference, &expected, 96 + size * 37 % (size + 97));
    return reference;
}

/* ---- Changing ---- */

uint64_t message_any_number(void) {
    static const unsigned shifts[] = {4, 7, 8, 10, 12, 16, 17, 20, 24, 30, 31, 32, 40, 60, 61, 62, 63};
    if (!one_in(4))
        return random_below(one_in(2) ? 4 : 26);
    const uint64_t near = (one_in(3) ? 0 : UINT64_C(1) << PICK(shifts)) + random_below(3) - 1;
    return one_in(4) ? -near : near;
}

static uint64_t changed_number(uint64_t old) { return one_in(3) ? old + random_below(5) - 2 : message_any_number(); }

/* With a NUL after it. */
static ProtobufCBinaryData changed_bytes(const void *old, size_t size) {
    enum { GROWTH_BYTES = 32 };
    blob b = {message_alloc(size + GROWTH_BYTES + 1, 1), 0, size + GROWTH_BYTES};
    blob_splice(&b, 0, 0, old, size);
    /* A tensor's data is of little use at another size. */
    b.capacity = size && one_in(2) ? size : b.capacity;
    fuzz_mutate_bytes(&b);
    b.bytes[b.size] = '\0';
    return (ProtobufCBinaryData){b.size, b.bytes};
}

static size_t member_bytes(const ProtobufCFieldDescriptor *f) {
    switch (f->type) {
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_BOOL:
    case PROTOBUF_C_TYPE_ENUM:
    case PROTOBUF_C_TYPE_UINT32:
        return sizeof(uint32_t);
    default:
        return sizeof(uint64_t);
    }
}

/* NOLINTBEGIN(misc-no-recursion): no message contains itself. */
static void change_message(ProtobufCMessage *m);

static void change_member(void *member, const ProtobufCFieldDescriptor *f) {
    ProtobufCBinaryData *bytes = member;
    char **pointer = member;
    if (f->type == PROTOBUF_C_TYPE_MESSAGE) {
        *pointer = *pointer ? *pointer : message_new(f->descriptor);
        change_message((ProtobufCMessage *)*pointer);
    } else if (f->type == PROTOBUF_C_TYPE_STRING) {
        *pointer = (char *)changed_bytes(*pointer, *pointer ? strlen(*pointer) : 0).data;
    } else if (f->type == PROTOBUF_C_TYPE_BYTES) {
        *bytes = changed_bytes(bytes->data, bytes->len);
    } else if (f->type == PROTOBUF_C_TYPE_BOOL) {
        *(protobuf_c_boolean *)member = !*(protobuf_c_boolean *)member;
    } else if (member_bytes(f) == sizeof(uint32_t)) {
        *(uint32_t *)member = (uint32_t)changed_number(*(uint32_t *)member);
    } else {
        *(uint64_t *)member = changed_number(*(uint64_t *)member);
    }
}

static void change_list(char **items, size_t *n, const ProtobufCFieldDescriptor *f) {
    const size_t size = member_bytes(f), at = random_below(*n) * size;
    if (*n && one_in(8)) {
        memmove(*items + at, *items + at + size, --*n * size - at);
    } else if (*n && !one_in(6)) {
        change_member(*items + at, f);
    } else {
        char *grown = message_alloc(*n + 1, size);
        if (*n)
            memcpy(grown, *items, *n * size);
        if (*n && one_in(2))
            memcpy(grown + *n * size, grown + at, size);
        else
            change_member(grown + *n * size, f);
        *items = grown;
        ++*n;
    }
}

static bool is_set(const char *m, const ProtobufCFieldDescriptor *f) {
    if (f->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return *(const uint32_t *)(m + f->quantifier_offset) == f->id;
    if (f->label == PROTOBUF_C_LABEL_REPEATED)
        return *(const size_t *)(m + f->quantifier_offset) > 0;
    return memcmp(m + f->offset, &(ProtobufCBinaryData){0}, member_bytes(f)) != 0;
}

/* Prefers the fields that are set, and most of all those that hold messages. */
static void change_message(ProtobufCMessage *m) {
    const ProtobufCMessageDescriptor *type = m->descriptor;
    const ProtobufCFieldDescriptor *f;
    char *base = (char *)m;
    do
        f = &type->fields[random_below(type->n_fields)];
    while (!one_in(!is_set(base, f) ? 24 : f->type == PROTOBUF_C_TYPE_MESSAGE ? 1 : 5));
    if (f->flags & PROTOBUF_C_FIELD_FLAG_ONEOF && !is_set(base, f)) {
        memset(base + f->offset, 0, member_bytes(f));
        *(uint32_t *)(base + f->quantifier_offset) = f->id;
    }
    if (f->label == PROTOBUF_C_LABEL_REPEATED)
        change_list((char **)(base + f->offset), (size_t *)(base + f->quantifier_offset), f);
    else
        change_member(base + f->offset, f);
}
/* NOLINTEND(misc-no-recursion) */

void message_mutate(blob *packed, const ProtobufCMessageDescriptor *type) {
    ProtobufCMessage *m = one_in(8) ? NULL : message_unpack(type, packed->bytes, packed->size);
    if (m) {
        change_message(m);
        message_pack(packed, m);
    } else {
        fuzz_mutate_bytes(packed);
    }
}
