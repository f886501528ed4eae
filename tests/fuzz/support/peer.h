/* A daemon that says what a script tells it to. libtensord's connect reaches it, and it acts whenever libtensord would
 * sleep. Left to itself, it greets, resumes, shares a segment, and refuses everything else. If the script has an odd
 * number of steps, it offers a request ring. */
#ifndef TESTS_FUZZ_PEER_H
#define TESTS_FUZZ_PEER_H

#include "tests/fuzz/support/script.h"

enum { PEER_INLINE_BYTES = 16, PEER_SEGMENT_BYTES = 16 << 10 };

typedef enum {
    PEER_ANSWER,        /* The oldest request that it would not answer by itself. The step's id is replaced. */
    PEER_ANSWER_OLDEST, /* Any request. */
    PEER_ANSWER_NEWEST,
    PEER_SEND_FRAME,
    PEER_SEND_BYTES, /* Or, if there are 3, 6, 9 and so on, it scribbles on its ring. */
    PEER_HANG_UP,
    PEER_GO_AWAY, /* It hangs up, and refuses the next connection. */
    PEER_STALL,
    PEER_N_ACTIONS
} peer_action;

void peer_begin(const script *s);
void peer_end(void);
/* Takes the steps that are the peer's, and gives the next that is not, or NULL. */
const script_step *peer_next_call(void);

#endif
