/* Pointing one loaded object's imports elsewhere. Unlike interposing, this leaves the rest of the process alone: the
 * Python interpreter, the C library, drivers and sanitizers. */
#ifndef TESTS_FAULTS_SHIM_REBIND_H
#define TESTS_FAULTS_SHIM_REBIND_H

#include <stdbool.h>

/* `choose` gives the new address for a symbol, or NULL to leave it. A NULL file is the program. False if the file is
 * not loaded. */
bool rebind(const char *file, void *(*choose)(const char *symbol));

#endif
