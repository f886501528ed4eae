/* Whether to keep looking for a message instead of going to sleep. Waking a thread costs more than a small request
 * does, so both ends look for a while, and yield the core between looks. That is wasted on a slow peer, and on a busy
 * machine a yield can lose the core for a whole time slice. So spins are paid for from a credit, which those that
 * succeed earn. After a few that run out in a row there are none, until a message comes soon enough. Under a CPU quota
 * there are none either. */
#ifndef TD_SPIN_H
#define TD_SPIN_H

#include <stdbool.h>
#include <stdint.h>

/* All zeros is ready for use. Times are on the monotonic clock. */
typedef struct {
    int64_t start_ns, credit_ns;
    int64_t now_ns;   /* As of the last look. */
    int n_misses;     /* Spins in a row that ran out. */
    bool shares_core; /* The last yield let another thread run. */
} td_spin;

/* Begins a spin if the credit allows one, and returns whether it did. */
bool td_spin_begin(td_spin *s, int64_t now_ns);
bool td_spin_may_go_on(const td_spin *s);
/* Asks has_news over and over for a moment, then yields the core and asks once more. Returns its last answer. Without
 * has_news, it only yields. */
bool td_spin_look(td_spin *s, bool (*has_news)(void *context), void *context);
/* A spin that ends while it may go on has found what it looked for. */
void td_spin_end(td_spin *s);
/* Whether spins have stopped because messages come too late. Then td_spin_note_message must hear of each that comes. */
bool td_spin_is_discouraged(const td_spin *s);
void td_spin_note_message(td_spin *s, int64_t now_ns);

#endif
