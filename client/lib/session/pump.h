/* The socket: queueing frames, sending, receiving, and waiting. Only the waits block. */
#ifndef TD_CONNECTION_H
#define TD_CONNECTION_H

#include "client/lib/state/client.h"
#include "proto/tensord.pb-c.h"

/* As td_frame_take. Needs no lock. */
td_code td_reply_take(Tensord__Reply **out, td_stream *frames, td_arena *arena, td_status *st);

/* Queues a frame, with the releases that were waiting for a ride. */
td_code td_connection_queue(td_client *c, Tensord__Request *request, td_status *st);
/* The value that sent_bytes will have once all that is queued now has been sent. */
static inline uint64_t td_connection_position(const td_client *c) { return c->sent_bytes + td_stream_length(&c->out); }

/* These do nothing between connections. A release rides along with the next frame unless it is urgent; the
 * others are always urgent. */
void td_connection_release(td_client *c, uint64_t handle, bool urgent);
void td_connection_acknowledge(td_client *c, uint64_t request);
void td_connection_cancel(td_client *c, uint64_t request);

/* Sends what the socket will take. It may also receive, and so end requests, or replace the connection. */
void td_connection_send(td_client *c);
/* Takes all that has arrived, with the same effects. */
void td_connection_receive(td_client *c);
/* Sends and receives until done(subject), the deadline, or there is no connection, and returns done(subject). The lock
 * is let go meanwhile. */
bool td_connection_wait(td_client *c, bool (*done)(const void *subject), const void *subject, int64_t deadline);
/* The same, but other threads are kept out. */
bool td_connection_wait_locked(td_client *c, bool (*done)(const void *subject), const void *subject, int64_t deadline);
/* Sends urgent releases. If they fill the socket, and no later call is due that would send the rest, waits briefly for
 * room. */
void td_connection_send_releases(td_client *c);
void td_connection_update_watch(td_client *c);
/* Makes every waiting thread look again. */
void td_connection_notify(td_client *c);

/* Ends the connection, and drops all that belongs to it except its requests and handles. */
void td_connection_drop(td_client *c);
/* Closes every descriptor, without a word to the daemon. */
void td_connection_close(td_client *c);

#endif
