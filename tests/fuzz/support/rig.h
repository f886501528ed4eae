/* The whole daemon inside the target's own thread, with clients on socket pairs. Nothing happens between calls, so an
 * input decides when the workers run and when time passes. Every reply must parse, and every message be printable. */
#ifndef TESTS_FUZZ_RIG_H
#define TESTS_FUZZ_RIG_H

#include "daemon/session/service.h"
#include "proto/frame.h"
#include "tests/fuzz/support/message.h"

enum { RIG_N_CLIENTS = 4 };
/* How each client starts. The others have shared memory, and can use a request ring. A forked child takes the place of
 * the plain one. */
enum { RIG_PLAIN_CLIENT = 2, RIG_READ_ONLY_CLIENT = 3 };

typedef struct {
    bool has_store, has_small_chunks, has_low_limits, has_rings, has_tiny_chores;
} rig_options;

/* Every input goes between these two. The second ends the daemon. If all in it came from requests, it is tidy: deleting
 * the names and waiting must free everything. */
void rig_begin(rig_options options);
void rig_end(bool is_tidy);

td_code rig_start(td_status *st);
/* After a crash, the journal stays as it was at that moment. */
void rig_stop(bool crashes);
service *rig_service(void);

/* A client connects, and says Hello, when it first sends. */
void rig_send(size_t client, const void *bytes, size_t size);
void rig_send_frame(size_t client, const void *bytes, size_t size);
/* Overwrites the headers of the client's request ring, if it has one. It then reads no more replies. */
void rig_scribble(size_t client, const uint8_t *bytes, size_t size);
void rig_connect_silently(size_t client);
void rig_disconnect(size_t client);
/* The descriptors of segments that it has been sent: locks a range of each, or closes them all. */
void rig_lease(size_t client, off_t start, off_t length);
void rig_unmap(size_t client);

/* Runs the daemon and reads its replies, until nothing more happens. */
void rig_settle(bool runs_workers);
void rig_wait_ms(uint64_t ms);
/* Sends a request and settles. Returns the last reply, which lasts as messages do, or NULL if there is none. */
const Tensord__Reply *rig_call(size_t client, Tensord__Request *request);

/* ---- Building requests ---- */

Tensord__Request *request_new(const char *op, uint64_t first_output, uint32_t n_outputs);
/* Returns the argument, for the caller to give it a value of this form. */
Tensord__Argument *request_add(Tensord__Request *r, const char *name, Tensord__Argument__ValueCase form);
#define REQUEST_ADD(r, name, FORM) request_add((r), (name), TENSORD__ARGUMENT__VALUE_##FORM)

static inline ProtobufCBinaryData bytes_of(const char *string) {
    return (ProtobufCBinaryData){strlen(string), (uint8_t *)string};
}

#endif
