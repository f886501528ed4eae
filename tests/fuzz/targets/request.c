/* The input is a script for four clients of one daemon: requests, and whatever else can happen between them. The
 * daemon must always recover from its own journal, and in the end it must free everything. */
#include "daemon/base/store.h"
#include "tests/fuzz/support/invent.h"
#include "tests/fuzz/support/rig.h"
#include "tests/fuzz/support/script.h"

/* An action is one of these, times four, plus the client. */
enum {
    SEND,        /* A request, which takes effect before the next step. */
    SEND_HELD,   /* The same, except that the workers stand still, and chores get only a turn or two. */
    SEND_QUEUED, /* The daemon does not run at all. */
    SEND_UNFRAMED,
    DISCONNECT,
    CONNECT,
    LEASE,
    UNMAP,
    WAIT,
    RESTART,
    CRASH,
    CONFIGURE, /* As the first step. */
    SCRIBBLE,
    N_VERBS
};

static unsigned verb_of(uint8_t action) { return action / RIG_N_CLIENTS % N_VERBS; }
static size_t client_of(uint8_t action) { return action % RIG_N_CLIENTS; }
static uint8_t byte_of(const script_step *step, size_t i) { return i < step->size ? step->bytes[i] : 0; }

static void start(void) {
    REQUIRE_OK(rig_start(&st));
    REQUIRE(!store_was_lost());
}

static void take_step(const script_step *step) {
    const unsigned verb = verb_of(step->action);
    const size_t client = client_of(step->action);
    if (verb <= SEND_QUEUED) {
        message_check_codec(&tensord__request__descriptor, step->bytes, step->size);
        rig_send_frame(client, step->bytes, step->size);
    } else if (verb == SEND_UNFRAMED) {
        rig_send(client, step->bytes, step->size);
    } else if (verb == SCRIBBLE) {
        rig_scribble(client, step->bytes, step->size);
    } else if (verb == DISCONNECT) {
        rig_disconnect(client);
    } else if (verb == CONNECT) {
        rig_connect_silently(client);
    } else if (verb == LEASE) {
        rig_lease(client, byte_of(step, 0), (off_t)byte_of(step, 1) << 8);
    } else if (verb == UNMAP) {
        rig_unmap(client);
    } else if (verb == WAIT) {
        rig_wait_ms(UINT64_C(1) << byte_of(step, 0) % 18);
    } else if (verb == RESTART || verb == CRASH) {
        rig_stop(verb == CRASH);
        start();
    }
    if (verb != SEND_QUEUED)
        rig_settle(verb == SEND);
}

static void run_script(const uint8_t *bytes, size_t size, bool has_tiny_chores) {
    script s;
    script_parse(&s, bytes, size);
    const uint8_t flags = s.n && verb_of(s.steps[0].action) == CONFIGURE ? byte_of(&s.steps[0], 0) : 0;
    rig_begin((rig_options){.has_store = !(flags & 1),
                            .has_small_chunks = flags & 2,
                            .has_low_limits = flags & 4,
                            .has_rings = !(flags & 8),
                            .has_tiny_chores = has_tiny_chores});
    start();
    rig_service()->registry.names.last_version = 0;
    for (size_t i = 0; i < s.n; i++)
        take_step(&s.steps[i]);
    rig_end(true);
}

/* No input is large enough for a chore at the usual pace. */
void fuzz_run(const uint8_t *bytes, size_t size) {
    run_script(bytes, size, false);
    run_script(bytes, size, true);
}

static void invent(blob *payload, size_t client, const script *before) {
    const Tensord__Request *earlier[SCRIPT_MAX_STEPS];
    size_t n = 0;
    for (const script_step *step = before->steps; step < before->steps + before->n; step++) {
        const size_t sender = client_of(step->action);
        /* It may be a forked child, with its parent's handles. */
        if (verb_of(step->action) <= SEND_QUEUED && (sender == client || client == RIG_PLAIN_CLIENT))
            n += (earlier[n] = message_unpack(&tensord__request__descriptor, step->bytes, step->size)) != NULL;
    }
    message_pack(payload, invent_request(earlier, n));
}

static void alter(uint8_t *action, blob *payload, bool is_new, const script *before) {
    if (is_new || one_in(12)) {
        const bool was_request = !is_new && verb_of(*action) <= SEND_QUEUED;
        uint64_t verb = was_request || one_in(4) ? random_below(SEND_QUEUED + 1) : SEND;
        if (!was_request && one_in(before->n ? 6 : 2))
            verb = before->n ? random_below(N_VERBS) : CONFIGURE;
        *action = (uint8_t)(verb * RIG_N_CLIENTS + (one_in(3) ? random_below(RIG_N_CLIENTS) : 0));
        if (was_request)
            return;
    }
    if (verb_of(*action) == SEND_UNFRAMED || verb_of(*action) == SCRIBBLE)
        fuzz_mutate_bytes(payload);
    else if (verb_of(*action) > SEND_QUEUED)
        blob_splice(payload, 0, payload->size, &(uint64_t){random_below(UINT16_MAX)}, 2);
    else if (is_new)
        invent(payload, client_of(*action), before);
    else
        message_mutate(payload, &tensord__request__descriptor);
}

void fuzz_mutate(blob *input) {
    do
        script_mutate(input, alter);
    while (one_in(3));
    message_forget_all();
}
