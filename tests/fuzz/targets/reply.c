/* The input is a script of calls to libtensord, and of what a daemon says meanwhile. Whatever that is, a call ends, a
 * failure has a code and a printable message, all that a call gives can be read, and nothing is left after closing. */
#include "client/lib/tensord.h"
#include "proto/shape.h"
#include "tests/fuzz/support/message.h"
#include "tests/fuzz/support/peer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { N_SLOTS = 3, DRAFT_BYTES = 24, MAX_ALLOCATION_BYTES = 4 << 20 };

static struct {
    td_client *client;
    td_handle *handles[N_SLOTS];
    td_view *views[N_SLOTS];
    td_request *requests[N_SLOTS];
    td_status st;
} user;

/* A reply may describe a tensor of any size. */
void *__real_malloc(size_t size); /* NOLINT(bugprone-reserved-identifier): the linker's name. */
WRAP(void *, malloc, (size_t size)) {
    if (size <= MAX_ALLOCATION_BYTES || !user.client)
        return __real_malloc(size);
    errno = ENOMEM;
    return NULL;
}

/* ---- Reading all that the library gives, for ASan to see ---- */

static volatile size_t sum;

static void read_bytes(const void *bytes, size_t n) {
    for (size_t i = 0; i < n; i += i < 64 || n - i < 64 ? 1 : 61)
        sum += ((const uint8_t *)bytes)[i];
}

static void read_text(const char *text) { sum += strlen(text); }

static bool succeeded(td_code code) {
    REQUIRE(code == TD_OK || (code == user.st.code && code <= TD_DATA_LOSS));
    if (code != TD_OK && *user.st.message)
        require_printable(user.st.message);
    return code == TD_OK;
}

static void read_data(const td_data *data) {
    td_shape shape;
    size_t size_bytes;
    read_bytes(data->bytes, data->size_bytes);
    read_bytes(data->shape, data->rank * sizeof *data->shape);
    if (td_dtype_size(data->dtype)) {
        REQUIRE_OK(td_shape_init(&shape, data->shape, data->rank, &st));
        REQUIRE_OK(td_shape_bytes(&size_bytes, &shape, td_dtype_size(data->dtype), &st));
        REQUIRE(size_bytes == data->size_bytes);
    }
}

static void read_info(const td_info *info) {
    read_bytes(info->shape, info->rank * sizeof *info->shape);
    read_text(info->device);
}

static void read_entry(void *context, const td_entry *entry) {
    (void)context;
    read_text(entry->name);
    read_info(entry->info);
}

static void read_counter(void *context, const td_counter *counter) {
    (void)context;
    read_text(counter->name);
}

static void read_device(void *context, const td_device *device) {
    read_text(device->name);
    read_text(device->description);
    for (size_t i = 0; i < device->n_counters; i++)
        read_counter(context, &device->counters[i]);
}

static void read_holder(void *context, const td_holder *holder) {
    (void)context;
    read_text(holder->kind);
    read_text(holder->label);
}

static void read_op(void *context, const td_op *op) {
    (void)context;
    read_text(op->name);
    read_text(op->summary);
    read_bytes(op->latencies, op->n_latencies * sizeof *op->latencies);
    for (size_t i = 0; i < op->n_parameters + op->n_outputs; i++) {
        const td_parameter *p = i < op->n_parameters ? op->parameters[i] : op->outputs[i - op->n_parameters];
        read_text(p->name);
        read_text(p->type);
        read_text(p->count ? p->count : "");
    }
}

/* ---- Calls. Each has a slot for what it makes, and may have a handle to use ---- */

static const float values[DRAFT_BYTES / sizeof(float)];
static const td_data large = {TD_FLOAT32, 1, (const int64_t[]){COUNT(values)}, values, sizeof values};
static const td_data small = {TD_FLOAT32, 0, NULL, values, sizeof *values};

/* Takes *made, if the call has succeeded. */
static void keep(size_t slot, td_handle **made, td_code code) {
    if (succeeded(code)) {
        td_release(user.handles[slot]);
        user.handles[slot] = *made;
    }
}

static void view(size_t slot, td_handle *tensor, bool is_private) {
    td_view *made;
    if (succeeded((is_private ? td_tensor_data_private : td_tensor_data)(&made, tensor, &user.st))) {
        td_view_release(user.views[slot]);
        read_data(td_view_data(user.views[slot] = made));
    }
}

static void open_bundle(size_t slot, td_handle *bundle) {
    const td_bundle *b;
    td_handle *item;
    if (!succeeded(td_bundle_contents(&b, bundle, &user.st)))
        return;
    for (size_t i = 0; i < b->n_entries; i++)
        read_entry(NULL, b->entries[i]);
    for (size_t i = 0; i < b->n_metadata; i++)
        sum += strlen(b->metadata[i].key) + strlen(b->metadata[i].value);
    keep(slot, &item, td_bundle_item(&item, bundle, b->n_entries ? b->entries[0]->name : "a", &user.st));
}

static void fill_draft(size_t slot) {
    td_draft *draft;
    td_handle *made;
    if (succeeded(td_draft_new(&draft, user.client, DRAFT_BYTES, &user.st))) {
        memset(td_draft_bytes(draft), 1, DRAFT_BYTES);
        keep(slot, &made, td_draft_commit(&made, draft, large.dtype, large.shape, large.rank, NULL, &user.st));
    }
}

static void submit(size_t slot, td_handle *input, unsigned how) {
    static const char *const ops[] = {"QueueGet", "Snapshot", "Publish", "Split"};
    const size_t n_outputs = (size_t[]){1, 1, 0, 2}[how % 4];
    td_handle *outputs[2] = {0};
    td_request *r = td_request_new(user.client, ops[how % 4]);
    if (how & 4)
        td_request_set_independent(r);
    if (input)
        (how & 8 ? td_request_add_move : td_request_add_handle)(r, "input", input);
    if (how & 16)
        td_request_add_data(r, "value", &large);
    keep(slot, outputs, td_request_submit(r, outputs, n_outputs, &user.st));
    if (outputs[1])
        keep((slot + 1) % N_SLOTS, outputs + 1, TD_OK);
    td_request_free(user.requests[slot]);
    user.requests[slot] = r;
}

static void list(unsigned which) {
    td_client *c = user.client;
    succeeded(which == 0   ? td_list(c, "", read_entry, NULL, &user.st)
              : which == 1 ? td_stats(c, read_counter, NULL, &user.st)
              : which == 2 ? td_devices(c, read_device, NULL, &user.st)
              : which == 3 ? td_holders(c, read_holder, NULL, &user.st)
                           : td_ops(c, read_op, NULL, &user.st));
}

static void describe(td_handle *h, unsigned how) {
    const td_info *info;
    td_ticket ticket;
    if (how % 4 == 0)
        succeeded(td_length(&(uint64_t){0}, &(uint64_t){0}, h, &user.st));
    else if (how % 4 == 1 && succeeded(td_export(&ticket, h, &user.st)))
        read_text(ticket.text);
    else if (succeeded(td_handle_info(&info, h, &user.st)))
        read_info(info);
}

enum { GET = PEER_N_ACTIONS, PUT, DRAFT, SUBMIT, LIST, POLL, FINISH, VIEW, TAKE, BUNDLE, DESCRIBE, RELEASE, N_ACTIONS };

static void make_call(unsigned action, size_t slot, size_t other, unsigned how) {
    td_handle *made, *input = user.handles[other];
    const int64_t timeout_ms = how & 1 ? TD_FOREVER : 10;
    if (action == GET) {
        keep(slot, &made, td_get(&made, user.client, "a", timeout_ms, &user.st));
    } else if (action == PUT) {
        keep(slot, &made, td_put(&made, user.client, how & 1 ? &large : &small, NULL, &user.st));
    } else if (action == DRAFT) {
        fill_draft(slot);
    } else if (action == SUBMIT) {
        submit(slot, input, how);
    } else if (action == LIST) {
        list(how % 5);
    } else if (action == POLL) {
        succeeded(td_poll(user.client, &user.st));
    } else if (action == FINISH && user.requests[slot]) {
        if (how & 1)
            td_request_cancel(user.requests[slot]);
        if (how & 2 || td_request_wait(user.requests[slot], 10))
            succeeded(td_request_result(user.requests[slot], &user.st));
    } else if (action == VIEW && input) {
        view(slot, input, how & 1);
    } else if (action == TAKE && input) {
        keep(slot, &made, td_queue_get(&made, input, timeout_ms, &user.st));
    } else if (action == BUNDLE && input) {
        open_bundle(slot, input);
    } else if (action == DESCRIBE && input) {
        describe(input, how);
    } else if (action == RELEASE) {
        keep(slot, &(td_handle *){NULL}, TD_OK);
    }
}

static void use_client(void) {
    for (const script_step *step; (step = peer_next_call());) {
        const uint8_t which = step->size ? step->bytes[0] : 0, how = step->size > 1 ? step->bytes[1] : 0;
        make_call(step->action, which % N_SLOTS, which / N_SLOTS % N_SLOTS, how);
    }
    td_close(user.client);
    for (size_t i = 0; i < N_SLOTS; i++) {
        td_request_free(user.requests[i]);
        td_release(user.handles[i]);
        if (user.views[i])
            read_data(td_view_data(user.views[i]));
        td_view_release(user.views[i]);
    }
}

void fuzz_run(const uint8_t *bytes, size_t size) {
    const uint64_t descriptors = fuzz_free_descriptors();
    script s;
    script_parse(&s, bytes, size);
    peer_begin(&s);
    const td_connect_options options = {.size = sizeof options, .address = "/scripted-peer"};
    if (succeeded(td_connect(&user.client, &options, &user.st)))
        use_client();
    memset(&user, 0, sizeof user);
    peer_end();
    message_forget_all();
    REQUIRE(fuzz_free_descriptors() == descriptors);
}

/* ---- Changing ---- */

static Tensord__Value *any_value(Tensord__Kind kind) {
    Tensord__Value *v = message_new(&tensord__value__descriptor);
    v->kind = kind;
    v->dtype = kind == TENSORD__KIND__KIND_DRAFT ? TD_DTYPE_NONE : TD_FLOAT32;
    v->shape = message_alloc(v->n_shape = 1, sizeof *v->shape);
    v->size_bytes = sizeof values;
    *v->shape = COUNT(values);
    v->device = one_in(4) ? "gpu:0" : "";
    if (kind == TENSORD__KIND__KIND_DRAFT || one_in(3)) {
        v->content_case = TENSORD__VALUE__CONTENT_LOCATION;
        v->location = message_new(&tensord__location__descriptor);
        v->location->segment = 1 + random_below(2);
    } else if (one_in(2)) {
        v->content_case = TENSORD__VALUE__CONTENT_DATA;
        v->data = (ProtobufCBinaryData){one_in(4) ? sizeof *values : sizeof values, (uint8_t *)values};
    }
    return v;
}

static void invent(blob *payload) {
    static const Tensord__Kind kinds[] = {TENSORD__KIND__KIND_TENSOR, TENSORD__KIND__KIND_TENSOR,
                                          TENSORD__KIND__KIND_DRAFT, TENSORD__KIND__KIND_BUNDLE,
                                          TENSORD__KIND__KIND_ARRAY};
    /* The failures that the library acts on. */
    static const td_code codes[] = {TD_RESOURCE_EXHAUSTED, TD_ABORTED, TD_UNAVAILABLE, TD_DATA_LOSS};
    const Tensord__Kind kind = PICK(kinds);
    Tensord__Entry entry = TENSORD__ENTRY__INIT;
    entry.name = (ProtobufCBinaryData){1, (uint8_t *)"a"};
    entry.value = any_value(TENSORD__KIND__KIND_TENSOR);
    Tensord__Reply r = TENSORD__REPLY__INIT;
    r.code = one_in(6) ? PICK(codes) : TD_OK;
    r.outputs = (Tensord__Value *[]){any_value(kind), any_value(kind)};
    r.n_outputs = one_in(3) ? random_below(3) : 1;
    r.entries = &(Tensord__Entry *){&entry};
    r.n_entries = kind == TENSORD__KIND__KIND_BUNDLE;
    r.provisional = one_in(6);
    r.number = kind == TENSORD__KIND__KIND_DRAFT;
    message_pack(payload, &r);
}

static void change(uint8_t *action, blob *payload, bool is_new, const script *before) {
    const bool follows_call = before->n && before->steps[before->n - 1].action >= PEER_N_ACTIONS;
    if (is_new && one_in(follows_call ? 4 : 1) && !one_in(3))
        *action = (uint8_t)(PEER_N_ACTIONS + random_below(N_ACTIONS - PEER_N_ACTIONS));
    else if (*action < PEER_N_ACTIONS && one_in(is_new ? 3 : 12))
        *action = (uint8_t)random_below(PEER_N_ACTIONS);
    if (*action >= PEER_N_ACTIONS)
        blob_splice(payload, 0, payload->size,
                    (uint8_t[]){one_in(2) ? 0 : (uint8_t)random_below(9), (uint8_t)random_below(32)}, 2);
    else if (is_new && *action <= PEER_SEND_FRAME)
        invent(payload);
    else
        message_mutate(payload, &tensord__reply__descriptor);
}

void fuzz_mutate(blob *input) {
    do
        script_mutate(input, change);
    while (one_in(3));
    message_forget_all();
}
