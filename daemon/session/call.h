/* A request on its way down: its arguments are bound, its inputs awaited and staged, its op planned, the plan run, and
 * its record committed. Until that last step, nothing that anyone can see has changed. */
#ifndef DAEMON_SESSION_CALL_H
#define DAEMON_SESSION_CALL_H

#include "daemon/base/waiter.h"
#include "daemon/plan/context.h"
#include "daemon/plan/strings.h"
#include "daemon/session/session.h"

#include <stdalign.h>

/* Besides a status code, planning may return these, which TD_TRY passes up. */
#define CALL_AGAIN ((td_code)100) /* Run what has been planned, and then plan again. */
#define CALL_WAITS ((td_code)101) /* From call_wait, call_defer or call_block. */

typedef enum { WAIT_BLOCKING, WAIT_ASIDE, WAIT_ASIDE_UNTIMED } call_waiting;

struct call {
    session *session;
    service *service;
    const Tensord__Request *request;
    const op *op;
    uint64_t start_ns;
    argument arguments[OP_MAX_PARAMETERS];
    input *inputs;
    size_t n_inputs;
    handle **output_handles;
    size_t n_outputs;

    /* What the op sets. It takes no reference for an output. */
    object **outputs;
    change change;
    size_t n_forwarded;
    plan_list to_withdraw; /* object *: forwarded, with tickets or a record in the journal. */
    size_t n_withdrawn;
    bool lacks_memory; /* For that list. */
    Tensord__Reply reply;
    const name_entry **entries;
    size_t n_entries;
    uint64_t version;          /* Of the name that the output came from. */
    ProtobufCBinaryData piece; /* Of the one output, which then leaves no handle. */
    bool has_piece;
    bool omits_contents; /* Of the output, which is a bundle. */
    int descriptor;
    const void *earlier_round; /* What an op keeps for itself when it returns CALL_AGAIN. */

    td_code (*step)(call *c, td_status *st);
    bool running; /* The plan is under way. */
    bool holds_outputs;
    bool inherits_failure; /* From an input. */
    strings_packing *packing;
    fair_lock *lock;
    device *crowded;    /* The full device that it is compacting, or has compacted since it last waited. */
    bool reads_vacated; /* It was running when a compaction moved some slices. */

    /* The session's. */
    uint64_t arrival;
    waiter waiter;
    list *awaited;
    wait_queue *queue; /* Where it has waited with call_wait_in_queue or call_defer. */
    bool was_sole_waiter, has_company;
    call_waiting waiting;
    uint64_t grace_end_ms;
    list followers;
    bool parked, expired;
    list parked_link;
    table_entry parked_entry;
    size_t parked_bytes;
    size_t charged_bytes; /* To the ledger, once it has lasted past a turn. */
    countdown *timer;

    plan plan;
    td_status status;
    td_arena arena;
    alignas(max_align_t) char storage[2048];
};

/* NULL if memory ran out. The caller unpacks the request into the call's arena. */
call *call_new(session *s, void (*on_done)(plan *p));
void call_free(call *c);

typedef enum { CALL_ENDED, CALL_RUNNING, CALL_WAITING } call_state;

/* Goes as far as it can. Call it again when the plan is done or the waiter is woken. c->status has the outcome. */
call_state call_advance(call *c);
/* Passes the outcome on to the call's handles, and sends the reply. */
void call_conclude(call *c);

/* ---- For ops ---- */

/* *st says what is missing. Without a timeout_ms that is the outcome; with one, the request steps aside. */
td_code call_wait(call *c, list *waiters, const td_status *st);
/* As call_wait, for what each waiter uses up. The call dozes if it may. Otherwise a connection's waiters follow each
 * other, and its first is alert. */
td_code call_wait_in_queue(call *c, wait_queue *waiters, const td_status *st);
/* The same, but neither a timeout nor the lack of one ends a wait that starts within grace_ms of the first. */
td_code call_defer(call *c, wait_queue *waiters, uint64_t grace_ms, const td_status *st);
/* A short wait, which holds up the connection. */
td_code call_block(call *c, list *waiters);

/* For an op that gives an input a name or a ticket. An array that is not in the journal may be in the middle of an add
 * in place, so this waits for its gate, and for those of its gradients, to save it. */
td_code call_prepare_naming(call *c, object *o, td_status *st);

/* Uninitialised room that lasts as long as the call. */
#define call_alloc(c, n, type) ((type *)td_arena_alloc(&(c)->arena, (n), sizeof(type)))

static inline td_code call_return(call *c, size_t output, tensor *t) {
    c->outputs[output] = &t->object;
    return TD_OK;
}

/* Takes the reference, and returns the object as the only output. */
td_code call_return_new(call *c, object *o, td_status *st);
/* Says that the op takes over a tensor that can be forwarded, and returns it. */
tensor *call_forward(call *c, tensor *t);
/* For the record of a request that consumes. */
static inline uint64_t call_consumer(const call *c) { return c->request->will_acknowledge ? c->session->id : 0; }

/* Returns a view of all of t. */
td_code call_return_as(call *c, tensor *t, const td_shape *shape, td_status *st);

/* Finds the device that the call's tensors and arrays are on, and brings its literals there. */
td_code call_place(call *c, td_status *st);
/* Brings the literals, other than strings and indices, to a device. */
td_code call_place_literals(call *c, device *to, td_status *st);
/* Replaces an input by a copy on the device, unless it is there. */
td_code call_bring(call *c, input *in, device *to, td_status *st);

#endif
