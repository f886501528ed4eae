/* Requests that stand a good chance of succeeding, made from the op table. */
#ifndef TESTS_FUZZ_INVENT_H
#define TESTS_FUZZ_INVENT_H

#include "tests/fuzz/support/message.h"

/* `earlier` are the requests that its connection has sent, whose outputs it uses. */
Tensord__Request *invent_request(const Tensord__Request *const *earlier, size_t n_earlier);

#endif
