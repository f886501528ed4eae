/* The pump moves frames through the transport, and gives each reply to its request. So any of these may end requests,
 * or replace the connection. Only the waits block. */
#ifndef TD_PUMP_H
#define TD_PUMP_H

#include "client/lib/session/session.h"

/* Sends what the transport will take. */
void td_pump_send(td_client *c);
/* Takes all that has arrived. */
void td_pump_receive(td_client *c);
/* td_poll, for a caller that holds the lock. */
td_code td_pump_poll(td_client *c, td_status *st);

/* Sends and receives until is_done(subject), the deadline, or there is no connection, and returns is_done(subject).
 * The lock is let go meanwhile. */
bool td_pump_wait(td_client *c, td_condition *is_done, const void *subject, int64_t deadline);
/* As td_pump_wait, but other threads are kept out. */
bool td_pump_wait_locked(td_client *c, td_condition *is_done, const void *subject, int64_t deadline);
/* Waits until no thread spins or polls, once the connection has ended. */
void td_pump_wait_for_others(td_client *c);
/* Sends urgent releases. If they fill the transport, and no later call is due that would send the rest, waits briefly
 * for room. */
void td_pump_send_releases(td_client *c);

#endif
