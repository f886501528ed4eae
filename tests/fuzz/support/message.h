/* Messages of tensord.proto, handled through their descriptors, so that new fields are fuzzed too. */
#ifndef TESTS_FUZZ_MESSAGE_H
#define TESTS_FUZZ_MESSAGE_H

#include "proto/arena.h"
#include "proto/tensord.pb-c.h"
#include "tests/fuzz/fuzz.h"

/* Where the functions below allocate, until message_forget_all. */
void *message_alloc(size_t n, size_t item_bytes);
void message_forget_all(void);

void *message_new(const ProtobufCMessageDescriptor *type);
/* As protobuf-c does it. NULL if the bytes are no such message. */
void *message_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *bytes, size_t size);
/* Leaves the blob as it is if there is no room. */
void message_pack(blob *out, const void *message);
/* The same as message_unpack, after checking that both shortcuts agree with protobuf-c on it. */
void *message_check_codec(const ProtobufCMessageDescriptor *type, const uint8_t *bytes, size_t size);

/* Mostly small, and otherwise near a limit. */
uint64_t message_any_number(void);
/* Changes a field at any depth, or now and then the bytes. */
void message_mutate(blob *packed, const ProtobufCMessageDescriptor *type);

#endif
