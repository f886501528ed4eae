/* array and queue, and their commands. The first word of each is the container's name or handle. */
#include "client/cli/operand.h"
#include "client/cli/print/describe.h"
#include "client/cli/result.h"
#include "client/formats/cleanup.h"

#include <inttypes.h>
#include <stdio.h>

static td_kind kind_of(const invocation *in) {
    return in->command->kinds[0] == WORD_QUEUE ? TD_KIND_QUEUE : TD_KIND_ARRAY;
}

/* Runs an OpenQueue or an OpenArray that has its options. */
static td_code container_create(td_request **r, const invocation *in, td_status *st) {
    const char *word = in->words[0];
    __attribute__((cleanup(cleanup_handle))) td_handle *handle = NULL;
    TD_TRY(result_check_word(in, word, st));
    if (!variable_is_meant(in, word))
        td_request_add_text(*r, "name", word, strlen(word));
    TD_TRY(request_run(r, in, TD_NO_WAIT, &handle, NULL, st));
    if (variable_is_meant(in, word))
        return result_keep(in, &handle, word, st);
    /* Only a Get says which version the name has. */
    __attribute__((cleanup(operand_deinit))) operand named = {0};
    TD_TRY(operand_find(&named, in, word, false, st));
    describe_entry(word, named.info, in->json);
    return TD_OK;
}

/* Adds the container to the request. `dtype` may be NULL. */
static td_code container_add(td_dtype *dtype, td_request *r, const invocation *in, td_status *st) {
    __attribute__((cleanup(operand_deinit))) operand container = {0};
    TD_TRY(operand_find_kind(&container, in, in->words[0], kind_of(in), st));
    operand_add(r, kind_of(in) == TD_KIND_QUEUE ? "queue" : "handle", &container);
    if (dtype)
        *dtype = container.info->dtype;
    return TD_OK;
}

static td_code container_length(const invocation *in, td_status *st) {
    __attribute__((cleanup(operand_deinit))) operand container = {0};
    uint64_t length;
    TD_TRY(operand_find_kind(&container, in, in->words[0], kind_of(in), st));
    TD_TRY(td_length(&length, NULL, container.handle, st));
    result_print_number(in, "length", length);
    return TD_OK;
}

static td_code container_close(const invocation *in, td_status *st) {
    __attribute__((cleanup(cleanup_request))) td_request *r =
        td_request_new(in->client, kind_of(in) == TD_KIND_QUEUE ? "QueueClose" : "TensorArrayCloseV3");
    TD_TRY(container_add(NULL, r, in, st));
    TD_TRY(request_run(&r, in, TD_NO_WAIT, NULL, NULL, st));
    result_print_nothing(in);
    return TD_OK;
}

/* ---- array ---- */

static td_code run_array_create(const invocation *in, td_status *st) {
    if (!in->flags[FLAG_DTYPE])
        return td_fail(st, CLI_USAGE, "array create needs --dtype, such as --dtype float32");
    __attribute__((cleanup(cleanup_request))) td_request *r = td_request_new(in->client, "OpenArray");
    request_add_flag(r, "dtype", in, FLAG_DTYPE);
    td_request_add_int(r, "size", in->numbers[FLAG_SIZE]);
    td_request_add_int(r, "dynamic_size", in->numbers[FLAG_SIZE] == 0);
    request_add_flag(r, "aggregate", in, FLAG_AGGREGATE);
    request_add_flag(r, "writers", in, FLAG_WRITERS);
    request_add_flag(r, "clear_after_reads", in, FLAG_CLEAR_AFTER_READS);
    request_add_flag(r, "keep_last", in, FLAG_KEEP_LAST);
    return container_create(&r, in, st);
}

static td_code add_index(td_request *r, const invocation *in, td_status *st) {
    int64_t index;
    if (parse_integer(&index, in->words[1], st) != TD_OK)
        return td_fail(st, CLI_USAGE, "INDEX: %s", st->message);
    td_request_add_int(r, "index", index);
    return TD_OK;
}

/* The source is the last word, and a literal takes the array's dtype. */
static td_code store(uint64_t *index, td_request **r, const invocation *in, td_status *st) {
    td_dtype dtype;
    TD_TRY(container_add(&dtype, *r, in, st));
    TD_TRY(operand_add_source(*r, "value", in, in->words[in->n_words - 1], dtype, st));
    return request_run(r, in, invocation_number(in, FLAG_TIMEOUT, TD_NO_WAIT), NULL, index, st);
}

static td_code run_array_write(const invocation *in, td_status *st) {
    __attribute__((cleanup(cleanup_request))) td_request *r = td_request_new(in->client, "TensorArrayWriteV3");
    TD_TRY(add_index(r, in, st));
    request_add_flag(r, "rank", in, FLAG_RANK);
    TD_TRY(store(NULL, &r, in, st));
    result_print_nothing(in);
    return TD_OK;
}

static td_code run_array_append(const invocation *in, td_status *st) {
    __attribute__((cleanup(cleanup_request))) td_request *r = td_request_new(in->client, "ArrayAppend");
    uint64_t index;
    TD_TRY(store(&index, &r, in, st));
    result_print_number(in, "index", index);
    return TD_OK;
}

static td_code run_array_read(const invocation *in, td_status *st) {
    __attribute__((cleanup(cleanup_request))) td_request *r = td_request_new(in->client, "TensorArrayReadV3");
    TD_TRY(add_index(r, in, st));
    TD_TRY(container_add(NULL, r, in, st));
    request_add_flag(r, "writes", in, FLAG_WRITES);
    const int64_t otherwise = in->flags[FLAG_WRITES] ? TD_FOREVER : TD_NO_WAIT;
    return result_of_request(&r, in, invocation_number(in, FLAG_TIMEOUT, otherwise), "value", st);
}

static td_code run_array_stack(const invocation *in, td_status *st) {
    __attribute__((cleanup(operand_deinit))) operand array = {0};
    uint64_t size, first;
    TD_TRY(operand_find_kind(&array, in, in->words[0], TD_KIND_ARRAY, st));
    TD_TRY(td_length(&size, &first, array.handle, st));
    const int64_t n = (int64_t)(size - first);
    FREED int64_t *indices = cleanup_alloc((size_t)n, sizeof *indices);
    if (!indices)
        return td_fail_memory(st, "the indices");
    for (int64_t i = 0; i < n; i++)
        indices[i] = (int64_t)first + i;
    __attribute__((cleanup(cleanup_request))) td_request *r = td_request_new(in->client, "TensorArrayGatherV3");
    operand_add(r, "handle", &array);
    td_request_add_ints(r, "indices", indices, (size_t)n);
    return result_of_request(&r, in, TD_NO_WAIT, "value", st);
}

static const command array_create = {
    .name = "array create",
    .usage = "NAME --dtype DTYPE",
    .summary = "Make an array, unless one with the same options has the name",
    .details = "  tensorctl array create sums --dtype float32 --size 8 --aggregate\n",
    .flags = FLAG(DTYPE) | FLAG(SIZE) | FLAG(AGGREGATE) | FLAG(WRITERS) | FLAG(CLEAR_AFTER_READS) | FLAG(KEEP_LAST),
    .kinds = {WORD_ARRAY},
    .run = run_array_create,
};

static const command array_write = {
    .name = "array write",
    .usage = "NAME INDEX SOURCE",
    .summary = "Store a tensor in a slot, or add it if the array aggregates",
    .details = "SOURCE is a file, a literal, - or @NAME, as for 'tensorctl put'.\n",
    .flags = FLAG(DEVICE) | FLAG(RANK) | FLAG(TIMEOUT),
    .kinds = {WORD_ARRAY, WORD_OTHER, WORD_SOURCE},
    .run = run_array_write,
};

static const command array_append = {
    .name = "array append",
    .usage = "NAME SOURCE",
    .summary = "Store a tensor in a new last slot, and print its index",
    .flags = FLAG(DEVICE) | FLAG(TIMEOUT),
    .kinds = {WORD_ARRAY, WORD_SOURCE},
    .run = run_array_append,
};

static const command array_read = {
    .name = "array read",
    .usage = "NAME INDEX",
    .summary = "Print, save or publish a slot",
    .details = "With --timeout or --writes, it waits for the slot to be written.\n",
    .flags = RESULT_FLAGS | FLAG(WRITES) | FLAG(TIMEOUT),
    .kinds = {WORD_ARRAY, WORD_OTHER},
    .run = run_array_read,
};

static const command array_stack = {
    .name = "array stack",
    .usage = "NAME",
    .summary = "Read all the live slots, stacked along a new first axis",
    .flags = RESULT_FLAGS,
    .kinds = {WORD_ARRAY},
    .run = run_array_stack,
};

static const command array_length = {
    .name = "array length",
    .usage = "NAME",
    .summary = "Print how many slots it has",
    .kinds = {WORD_ARRAY},
    .run = container_length,
};

static const command array_close = {
    .name = "array close",
    .usage = "NAME",
    .summary = "Free its slots, and make later reads and writes fail",
    .kinds = {WORD_ARRAY},
    .run = container_close,
};

const command command_array = {
    .name = "array",
    .usage = "COMMAND NAME [ARGUMENT]...",
    .summary = "Collect or sum tensors in the slots of a TensorArray",
    .members = (const command *const[]){&array_create, &array_write, &array_append, &array_read, &array_stack,
                                        &array_length, &array_close, NULL},
};

/* ---- queue ---- */

static td_code run_queue_create(const invocation *in, td_status *st) {
    __attribute__((cleanup(cleanup_request))) td_request *r = td_request_new(in->client, "OpenQueue");
    request_add_flag(r, "capacity", in, FLAG_CAPACITY);
    return container_create(&r, in, st);
}

static td_code run_queue_put(const invocation *in, td_status *st) {
    __attribute__((cleanup(cleanup_request))) td_request *r = td_request_new(in->client, "QueuePut");
    TD_TRY(container_add(NULL, r, in, st));
    TD_TRY(operand_add_source(r, "value", in, in->words[1], (td_dtype)in->numbers[FLAG_DTYPE], st));
    request_add_flag(r, "drop_oldest", in, FLAG_DROP_OLDEST);
    uint64_t n_dropped;
    TD_TRY(request_run(&r, in, invocation_number(in, FLAG_TIMEOUT, TD_FOREVER), NULL, &n_dropped, st));
    if (in->json)
        result_print_number(in, "dropped", n_dropped);
    else if (n_dropped)
        printf("dropped %" PRIu64 " item%s\n", n_dropped, PLURAL(n_dropped));
    return TD_OK;
}

static td_code run_queue_get(const invocation *in, td_status *st) {
    __attribute__((cleanup(cleanup_request))) td_request *r = td_request_new(in->client, "QueueGet");
    TD_TRY(container_add(NULL, r, in, st));
    return result_of_request(&r, in, invocation_number(in, FLAG_TIMEOUT, TD_FOREVER), "item", st);
}

static const command queue_create = {
    .name = "queue create",
    .usage = "NAME",
    .summary = "Make a queue, unless one with the same options has the name",
    .flags = FLAG(CAPACITY),
    .kinds = {WORD_QUEUE},
    .run = run_queue_create,
};

static const command queue_put = {
    .name = "queue put",
    .usage = "NAME SOURCE",
    .summary = "Add a tensor or a bundle, waiting while the queue is full",
    .details = "SOURCE is a file, a literal, - or @NAME, as for 'tensorctl put'.\n",
    .flags = FLAG(DTYPE) | FLAG(DEVICE) | FLAG(DROP_OLDEST) | FLAG(TIMEOUT),
    .kinds = {WORD_QUEUE, WORD_SOURCE},
    .run = run_queue_put,
};

static const command queue_get = {
    .name = "queue get",
    .usage = "NAME",
    .summary = "Take the oldest item, waiting while the queue is empty",
    .details = "An item that cannot be printed, saved or published goes back. The exit status\n"
               "is 9 once the queue is closed and empty.\n\n"
               "  while tensorctl queue get jobs -o job.npy; do ./process job.npy; done\n",
    .flags = RESULT_FLAGS | FLAG(TIMEOUT),
    .kinds = {WORD_QUEUE},
    .run = run_queue_get,
};

static const command queue_length = {
    .name = "queue length",
    .usage = "NAME",
    .summary = "Print how many items it has",
    .kinds = {WORD_QUEUE},
    .run = container_length,
};

static const command queue_close = {
    .name = "queue close",
    .usage = "NAME",
    .summary = "End its puts, and its gets once it is empty",
    .details = "It keeps its name, so that a late consumer finds the end. rm deletes it.\n",
    .kinds = {WORD_QUEUE},
    .run = container_close,
};

const command command_queue = {
    .name = "queue",
    .usage = "COMMAND NAME [ARGUMENT]...",
    .summary = "Pass tensors and bundles through a queue",
    .members = (const command *const[]){&queue_create, &queue_put, &queue_get, &queue_length, &queue_close, NULL},
};
