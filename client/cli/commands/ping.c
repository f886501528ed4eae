/* ping: a health check. A daemon that has answered the connection's greeting is serving. */
#include "client/cli/cli.h"
#include "client/cli/print/json.h"

#include <stdio.h>

/* The library allows a second more. */
enum { ANSWER_MS = 2000 };

static void set_timeouts(const invocation *in, td_connect_options *options) {
    if (in->flags[FLAG_TIMEOUT])
        options->timeout_ms = in->numbers[FLAG_TIMEOUT];
    else
        options->answer_ms = ANSWER_MS;
}

static td_code ping(const invocation *in, td_status *st) {
    (void)st;
    const char *address = td_client_address(in->client);
    if (in->json)
        json_text("socket", address);
    else
        printf("tensord answers at %s\n", TD_QUOTED(address));
    return TD_OK;
}

const command command_ping = {
    .name = "ping",
    .summary = "Succeed only if a daemon answers",
    .details = "It has 3 seconds. With --timeout it has that long, and need not have started.\n",
    .flags = FLAG(TIMEOUT),
    .adjust_connection = set_timeouts,
    .run = ping,
};
