/* Who keeps a device's memory alive. */
#ifndef DAEMON_SESSION_HOLDERS_H
#define DAEMON_SESSION_HOLDERS_H

#include "daemon/memory/usage.h"
#include "daemon/session/session.h"

#define ANY_KIND (~0U)

/* Each of these adds one sort of holder to a count, and returns the bytes that were new to it. */
size_t holders_count_handles(const usage *c, const table *handles, unsigned kinds);
size_t holders_count_names(const usage *c, const service *s);
size_t holders_count_tickets(const usage *c, const service *s);
size_t holders_count_detached(const usage *c, const service *s);

/* Adds the device's largest holders to a message. */
void holders_name_largest(service *s, const device *d, td_status *st);

#endif
