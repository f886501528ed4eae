/* Stands in for a service manager's descriptor store. */
#ifndef TESTS_FUZZ_STORE_H
#define TESTS_FUZZ_STORE_H

#include <stdbool.h>

/* Empties it, and says whether the next daemon finds one. */
void store_reset(bool exists);
/* Takes the descriptor. */
void store_put(const char *name, int fd);
/* Closes the copies that a daemon has been given and has not taken, as its exit would. */
void store_end_daemon(void);

#endif
