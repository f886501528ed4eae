/* What stats, clients and top share. */
#ifndef CLI_COMMANDS_MONITOR_H
#define CLI_COMMANDS_MONITOR_H

#include "client/cli/listing.h"

#include <stdio.h>

/* These add members to the JSON object that is open. */
void stats_json(const listing *s);
void clients_json(const listing *s);

/* Lists the largest clients, and then the other holders. `brief` leaves columns out, for a narrow screen. */
td_code clients_print(const listing *s, size_t most_clients, bool brief, FILE *to, td_status *st);

/* The listing has the statistics and the holders. */
td_code prometheus_print(const listing *s, td_status *st);

#endif
