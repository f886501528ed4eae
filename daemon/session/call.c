#include "daemon/session/call.h"

#include "daemon/base/ledger.h"
#include "daemon/ops/tally.h"
#include "daemon/registry/registry.h"
#include "daemon/session/access.h"
#include "daemon/session/order.h"
#include "daemon/session/receipt.h"
#include "daemon/session/reply.h"
#include "proto/protocol.h"
#include "proto/shortage.h"
#include "proto/spares.h"

#include <inttypes.h>
#include <unistd.h>

TD_LISTED_SPARES(spare_calls)

static td_code wait_on(call *c, list *waiters, call_waiting how) {
    c->awaited = waiters;
    c->waiting = how;
    return CALL_WAITS;
}

/* ---- The steps, last first. Each names the next, which runs once what it has planned is done ---- */

static object *to_withdraw(const call *c, size_t i) { return ((object **)c->to_withdraw.items)[i]; }

static td_code commit(call *c, td_status *st) {
    c->step = NULL;
    /* No op that forwards can fail from here on. */
    while (c->n_withdrawn)
        registry_forget(to_withdraw(c, --c->n_withdrawn));
    if (c->change.consumer) {
        TD_TRY(session_add_provisional(c->session, c->request->id, &c->change, st));
        c->reply.provisional = true;
    }
    TD_TRY(registry_commit(&c->service->registry, &c->change, &c->reply.number, st));
    c->service->buffers_forwarded += c->n_forwarded;
    return TD_OK;
}

static td_code pack_strings(call *c, td_status *st) {
    c->step = commit;
    return strings_plan_packing(c->packing, &c->plan, st);
}

static td_code measure_strings(call *c, td_status *st) {
    c->step = pack_strings;
    return strings_plan_measuring(&c->packing, &c->plan, st);
}

static td_code plan_op(call *c, td_status *st) {
    c->plan.full = NULL;
    c->to_withdraw.n = c->n_forwarded = 0;
    /* Handles, views and drafts have records too. What only frees records must work even when there is no room. */
    if (c->n_inputs || c->n_outputs || c->op->plan == op_fork)
        TD_TRY(journal_reserve(0, st));
    TD_TRY(access_check_op(c, st));
    for (input *in = c->inputs; in < c->inputs + c->n_inputs; in++) {
        if (in->parameter->type == TENSORD__TYPE__TYPE_INDICES)
            TD_TRY(call_bring(c, in, c->plan.host, st));
        if (in->parameter->type == TENSORD__TYPE__TYPE_ARRAY && c->op->flags & (OP_TENSORFLOW | OP_MUTATES)) {
            c->lock = &array_of(in->object)->lock;
            if (!lock_take(c->lock, &c->waiter))
                return call_block(c, &c->lock->waiters);
        }
    }
    if (c->op->flags & OP_TENSORFLOW)
        TD_TRY(call_place(c, st));
    TD_TRY(c->op->plan(c, st));
    if (c->lacks_memory)
        return td_fail_memory(st, "an op's plan");
    TD_TRY(access_check_change(c, st));
    if (reply_may_be_long(c))
        TD_TRY(ledger_check_long_reply(st));
    const object *stored = c->change.value;
    if (stored && stored->methods->journal_bytes && !stored->saved && journal_is_on())
        TD_TRY(journal_reserve(stored->methods->journal_bytes(stored), st));
    /* Neither a ticket nor a later daemon may find a forwarded tensor with its new contents. */
    while (c->n_withdrawn < c->to_withdraw.n)
        registry_withdraw(to_withdraw(c, c->n_withdrawn++));
    /* A read or a get may drop the registry's reference to its output. */
    for (size_t i = 0; i < c->n_outputs; i++)
        object_ref(c->outputs[i]);
    c->holds_outputs = true;
    c->step = c->plan.loose_strings.n ? measure_strings : commit;
    return TD_OK;
}

static td_code stage_inputs(call *c, td_status *st) {
    c->step = plan_op;
    return arguments_stage(c, st);
}

static td_code take_inputs(call *c, td_status *st) {
    call *earlier = order_find_earlier(c);
    for (const input *in = c->inputs; in < c->inputs + c->n_inputs && !earlier; in++) {
        if (in->handle && !in->handle->object) {
            earlier = in->handle->producer;
        } else if (in->handle && in->handle->object->kind == OBJECT_FAILURE) {
            c->inherits_failure = true;
            return failure_report(in->handle->object, st);
        }
    }
    if (earlier) {
        td_status_set(st, TD_UNAVAILABLE, "it comes after a %s that is still waiting", earlier->op->name.bytes);
        return wait_on(c, &earlier->followers, WAIT_ASIDE);
    }
    return stage_inputs(c, st);
}

static td_code make_output_handles(call *c, td_status *st) {
    const uint64_t first = c->request->first_output;
    const uint32_t n = c->request->n_outputs;
    if (n > TD_MAX_OUTPUTS)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected at most %d outputs, got %" PRIu32, TD_MAX_OUTPUTS, n);
    const size_t n_held = table_count(&c->session->handles);
    if (n && n_held + n > c->service->config->max_handles)
        return td_fail(st, TD_RESOURCE_EXHAUSTED, "a connection may have %zu handles (--max-handles); release some",
                       c->service->config->max_handles);
    if (n)
        TD_TRY(handles_check_room(n_held, n, st));
    for (uint32_t i = 0; i < n; i++)
        if (first + i == 0 || handle_find(&c->session->handles, first + i))
            return td_fail(st, TD_INVALID_ARGUMENT, "expected new handles other than 0 for the outputs, got %" PRIu64,
                           first + i);
    c->output_handles = call_alloc(c, n, handle *);
    c->outputs = call_alloc(c, n, object *);
    if (!c->output_handles || !c->outputs)
        return td_fail_memory(st, "a request's outputs");
    for (; c->n_outputs < n; c->n_outputs++) {
        TD_TRY(handle_new(&c->output_handles[c->n_outputs], &c->session->handles, first + c->n_outputs, st));
        c->output_handles[c->n_outputs]->producer = c;
    }
    return TD_OK;
}

static td_code check_output_count(const call *c, td_status *st) {
    int64_t expected = 0;
    for (const op_parameter *p = c->op->outputs; p < c->op->outputs + c->op->n_outputs; p++) {
        const int64_t n = p->count ? call_int(c, p->count, 0) : 1;
        if (n < 0 || n > TD_MAX_OUTPUTS)
            return td_fail(st, TD_INVALID_ARGUMENT, "expected %s to be from 0 to %d, got %" PRId64, p->count,
                           TD_MAX_OUTPUTS, n);
        expected += n;
    }
    if ((size_t)expected != c->n_outputs)
        return td_fail(st, TD_INVALID_ARGUMENT, "expected handles for %" PRId64 " outputs, got %zu", expected,
                       c->n_outputs);
    return TD_OK;
}

static td_code bind_request(call *c, td_status *st) {
    const Tensord__Request *r = c->request;
    c->step = take_inputs;
    c->start_ns = c->session->now_ns;
    c->session->n_requests++;
    TD_TRY(make_output_handles(c, st));
    if (r->id == 0 || session_uses_id(c->session, r->id))
        return td_fail(st, TD_INVALID_ARGUMENT, "expected a request id that is not 0 or in use, got %" PRIu64, r->id);
    TD_TRY(op_find(&c->op, (text){(const char *)r->op.data, r->op.len}, st));
    if (c->session->greeted == (c->op->plan == op_hello))
        return td_fail(st, TD_FAILED_PRECONDITION, "expected Hello as a connection's first request, and only then");
    TD_TRY(arguments_bind(c, st));
    return check_output_count(c, st);
}

/* ---- Taking the steps ---- */

call *call_new(session *s, void (*on_done)(plan *p)) {
    call *c = td_spares_take(&spare_calls, sizeof *c);
    if (!c && !(c = td_malloc_insisting(sizeof *c))) /* Without it, there is no way to fail just this request. */
        return NULL;
    memset(c, 0, offsetof(call, plan));
    c->session = s;
    c->service = s->service;
    c->reply = (Tensord__Reply)TENSORD__REPLY__INIT;
    c->descriptor = -1;
    c->step = bind_request;
    list_init(&c->waiter.link);
    list_init(&c->followers);
    td_arena_init(&c->arena, c->storage, sizeof c->storage, TD_MAX_UNPACKED_BYTES);
    plan_init(&c->plan, &c->arena, s->service->devices.host, on_done);
    c->status.code = TD_OK;
    return c;
}

void call_free(call *c) {
    for (size_t i = 0; i < c->n_inputs; i++)
        if (c->inputs[i].handle)
            handle_unref(c->inputs[i].handle);
    for (size_t i = 0; i < c->n_outputs; i++) {
        handle_unref(c->output_handles[i]);
        if (c->holds_outputs)
            object_unref(c->outputs[i]);
    }
    if (c->descriptor >= 0)
        close(c->descriptor);
    plan_deinit(&c->plan);
    td_arena_deinit(&c->arena);
    ledger.used_bytes -= c->charged_bytes;
    td_spares_give(&spare_calls, c);
}

static void release_lock(call *c) {
    if (c->lock)
        lock_release(c->lock, &c->waiter);
}

static void reinstate_withdrawn(call *c) {
    while (c->n_withdrawn)
        registry_reinstate(to_withdraw(c, --c->n_withdrawn));
}

static void stop_reading_vacated(call *c) {
    if (c->reads_vacated)
        compaction_drop_reader(&c->service->compaction);
    c->reads_vacated = false;
}

/* Drops all that the call has staged and planned, as its failure would. */
static void start_over(call *c) {
    release_lock(c);
    reinstate_withdrawn(c);
    stop_reading_vacated(c);
    for (size_t i = 0; i < c->n_outputs && c->holds_outputs; i++)
        object_unref(c->outputs[i]);
    plan_deinit(&c->plan);
    plan_init(&c->plan, &c->arena, c->plan.host, c->plan.on_done);
    c->lock = NULL;
    c->holds_outputs = false;
    c->earlier_round = NULL;
    c->change = (change){.kind = CHANGE_NONE};
}

static td_code compact(call *c, td_status *st);

static td_code commit_compaction(call *c, td_status *st) {
    size_t n_readers = 0;
    list_for_each(node, &c->service->sessions) {
        const call *other = container_of(node, session, service_link)->active;
        n_readers += other && other->running;
    }
    TD_TRY(compaction_commit(&c->service->compaction, n_readers, st));
    list_for_each(node, &c->service->sessions) {
        call *other = container_of(node, session, service_link)->active;
        if (other && other->running)
            other->reads_vacated = true;
    }
    c->step = compact;
    return TD_OK;
}

static td_code compact(call *c, td_status *st) {
    compaction *k = &c->service->compaction;
    start_over(c);
    if (compaction_is_under_way(k))
        return call_block(c, &k->waiters);
    if (compaction_plan(k, &c->plan, c->crowded)) {
        c->step = commit_compaction;
        return TD_OK;
    }
    start_over(c);
    return stage_inputs(c, st);
}

/* Before a call is refused for want of room, or waits for it, it compacts the device and tries once more. */
static bool turn_to_compacting(call *c, td_code code) {
    if (c->step == commit_compaction && code == TD_RESOURCE_EXHAUSTED) {
        /* The call then fails, or waits, for its own reason. */
        compaction_abandon(&c->service->compaction, &c->plan);
        start_over(c);
        c->step = stage_inputs;
        return true;
    }
    const bool lacks_room = code == TD_RESOURCE_EXHAUSTED || (code == CALL_WAITS && c->waiting != WAIT_BLOCKING);
    if (!lacks_room || !c->plan.full || c->crowded || !compaction_may_help(&c->service->compaction, c->plan.full))
        return false;
    c->crowded = c->plan.full;
    c->awaited = NULL; /* Its timeout must not end it while it runs. */
    c->step = compact;
    return true;
}

call_state call_advance(call *c) {
    td_status *st = &c->status;
    for (;;) {
        if (c->running && !plan_run(&c->plan, st))
            return CALL_RUNNING;
        const bool run_failed = c->running && st->code != TD_OK;
        c->running = false;
        const td_code code = run_failed ? st->code : c->step(c, st);
        if (code != TD_OK && turn_to_compacting(c, code))
            continue;
        if (code == CALL_WAITS) {
            stop_reading_vacated(c);
            if (c->waiting != WAIT_BLOCKING) {
                release_lock(c);
                c->crowded = NULL;
            }
            return CALL_WAITING;
        }
        if (code != CALL_AGAIN && (code != TD_OK || !c->step)) {
            st->code = code;
            return CALL_ENDED;
        }
        c->running = !plan_is_empty(&c->plan);
    }
}

/* The error may come out at the end of a long pipeline, so it names its op. */
static void explain_failure(call *c) {
    td_status *st = &c->status;
    if (c->plan.full && st->code != TD_CANCELLED)
        holders_name_largest(c->service, c->plan.full, st);
    if (c->op && c->op->flags & OP_TENSORFLOW && !c->inherits_failure)
        td_status_set(st, st->code, "%s: %s", c->op->name.bytes, st->message);
    log_debug("%s: %s: %s", c->session->title, td_code_name(st->code), st->message);
}

void call_conclude(call *c) {
    const bool succeeded = c->status.code == TD_OK;
    release_lock(c);
    if (!succeeded) {
        explain_failure(c);
        compaction_abandon(&c->service->compaction, &c->plan);
    }
    reinstate_withdrawn(c);
    object *failure = !succeeded && c->n_outputs ? failure_new(&c->status) : NULL;
    for (size_t i = 0; i < c->n_outputs; i++) {
        handle *h = c->output_handles[i];
        h->producer = NULL;
        if (succeeded && c->has_piece)
            handle_unlist(&c->session->handles, h);
        session_set_handle(c->session, h, object_ref(failure ? failure : c->outputs[i]));
    }
    object_unref(failure);
    for (const input *in = c->inputs; in < c->inputs + c->n_inputs; in++) {
        if (!in->moved)
            continue;
        in->handle->mover = NULL;
        if (succeeded)
            handle_unlist(&c->session->handles, in->handle);
        else
            handle_save(in->handle);
    }
    reply_send(c);
    stop_reading_vacated(c);
    c->session->now_ns = uv_hrtime();
    if (c->op)
        tally_add(c->op, c->session->now_ns - c->start_ns, !succeeded);
}

/* ---- For ops ---- */

td_code call_wait(call *c, list *waiters, const td_status *st) {
    return call_has(c, "timeout_ms") ? wait_on(c, waiters, WAIT_ASIDE) : st->code;
}

td_code call_wait_in_queue(call *c, wait_queue *waiters, const td_status *st) {
    c->queue = waiters;
    return call_wait(c, may_be_sole_waiter(c) ? &waiters->wake_one : &waiters->wake_all, st);
}

td_code call_defer(call *c, wait_queue *waiters, uint64_t grace_ms, const td_status *st) {
    if (may_be_sole_waiter(c))
        return call_wait_in_queue(c, waiters, st);
    c->queue = waiters;
    const uint64_t now_ms = uv_now(c->service->devices.loop);
    if (!c->grace_end_ms)
        c->grace_end_ms = now_ms + grace_ms;
    return now_ms < c->grace_end_ms ? wait_on(c, &waiters->wake_all, WAIT_ASIDE_UNTIMED)
                                    : call_wait(c, &waiters->wake_all, st);
}

td_code call_block(call *c, list *waiters) { return wait_on(c, waiters, WAIT_BLOCKING); }

static td_code save_between_requests(call *c, array *a, td_status *st) {
    if (a->object.saved)
        return TD_OK;
    if (c->lock != &a->lock) {
        release_lock(c);
        TD_TRY(plan_keep(&c->plan, object_ref(&a->object), st));
        c->lock = &a->lock;
    }
    if (!lock_take(c->lock, &c->waiter))
        return call_block(c, &c->lock->waiters);
    object_save(&a->object);
    return TD_OK;
}

td_code call_prepare_naming(call *c, object *o, td_status *st) {
    if (o->kind != OBJECT_ARRAY || o->saved || !journal_is_on())
        return TD_OK;
    table_for_each(entry, &array_of(o)->gradients) {
        TD_TRY(save_between_requests(c, container_of(entry, array_gradient, entry)->array, st));
    }
    return save_between_requests(c, array_of(o), st);
}

td_code call_return_new(call *c, object *o, td_status *st) {
    o->maker = c->session->saved_as.origin;
    c->outputs[0] = o;
    return plan_keep(&c->plan, o, st);
}

tensor *call_forward(call *c, tensor *t) {
    if (t->object.weak_names || t->object.saved) {
        object **later = plan_append(&c->plan, &c->to_withdraw, sizeof *later);
        if (later)
            *later = &t->object;
        c->lacks_memory |= !later;
    }
    c->n_forwarded++;
    return t;
}

td_code call_return_as(call *c, tensor *t, const td_shape *shape, td_status *st) {
    if (!td_shape_equal(&t->shape, shape))
        TD_TRY(plan_view(&t, &c->plan, t, 0, shape, st));
    return call_return(c, 0, t);
}
