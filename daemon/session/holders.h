/* Who keeps a device's memory alive. */
#ifndef DAEMON_SESSION_HOLDERS_H
#define DAEMON_SESSION_HOLDERS_H

#include "daemon/device/device.h"

typedef struct service service;

/* What the last census found, while it is too fresh to repeat. All zeros is none. */
typedef struct {
    const device *counted;
    uint64_t fresh_until_ns;
    char text[320];
} holders_note;

/* Adds the device's largest holders to a message. */
void holders_name_largest(service *s, const device *d, td_status *st);

#endif
