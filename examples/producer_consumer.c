/* A producer draws frames straight into shared memory and queues them. A consumer, in another process, reads them
 * without a copy, and has the daemon sum each one. It checks both against frames that it draws itself.
 *
 *     cc producer_consumer.c $(pkg-config --cflags --libs tensord) && ./a.out
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <tensord.h>
#include <unistd.h>

enum { N_FRAMES = 100, HEIGHT = 480, WIDTH = 640, N_PIXELS = HEIGHT * WIDTH, TIMEOUT_MS = 60000 };
static const size_t FRAME_BYTES = N_PIXELS * sizeof(int32_t);
static const td_queue_options FRAMES = {.size = sizeof FRAMES, .name = "frames", .capacity = 4};

static td_status st;

static _Noreturn void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

static void must(td_code code) {
    if (code)
        fail(st.message);
}

/* Returns the sum of the pixels. */
static int32_t draw(int32_t *pixels, int frame) {
    int32_t sum = 0;
    for (int i = 0; i < N_PIXELS; i++) {
        pixels[i] = (i % WIDTH + frame) ^ (i / WIDTH);
        sum += pixels[i];
    }
    return sum;
}

static void produce(const char *address) {
    td_client *client;
    td_handle *queue;
    must(td_connect(&client, &(td_connect_options){.size = sizeof(td_connect_options), .address = address}, &st));
    must(td_queue_open(&queue, client, &FRAMES, &st));
    for (int i = 0; i < N_FRAMES; i++) {
        td_draft *draft;
        td_handle *frame;
        must(td_draft_new(&draft, client, FRAME_BYTES, &st));
        draw(td_draft_bytes(draft), i);
        must(td_draft_commit(&frame, draft, TD_INT32, (int64_t[]){HEIGHT, WIDTH}, 2, NULL, &st));
        must(td_queue_put(queue, frame, TIMEOUT_MS, &st)); /* Waits while the queue is full. */
        td_release(frame);
    }
    must(td_queue_close(queue, &st));
    td_release(queue);
    td_close(client);
}

static bool holds(td_handle *tensor, const void *bytes, size_t size_bytes) {
    td_view *view;
    must(td_tensor_data(&view, tensor, &st));
    const td_data *data = td_view_data(view);
    const bool same = data->size_bytes == size_bytes && memcmp(data->bytes, bytes, size_bytes) == 0;
    td_view_release(view);
    return same;
}

static td_handle *sum_in_daemon(td_client *client, td_handle *frame) {
    td_handle *sum;
    td_request *r = td_request_new(client, "Sum");
    td_request_add_handle(r, "input", frame);
    td_request_add_ints(r, "axis", (int64_t[]){0, 1}, 2);
    must(td_request_run(r, &sum, 1, &st));
    return sum;
}

/* Returns how many frames came. */
static int consume(td_client *client) {
    static int32_t pixels[N_PIXELS];
    td_handle *queue, *frame;
    td_code code;
    int n_frames = 0;
    must(td_queue_open(&queue, client, &FRAMES, &st));
    while ((code = td_queue_get(&frame, queue, TIMEOUT_MS, &st)) != TD_OUT_OF_RANGE) { /* Closed and empty. */
        must(code);
        td_handle *sum = sum_in_daemon(client, frame);
        const int32_t expected = draw(pixels, n_frames++);
        if (!holds(frame, pixels, FRAME_BYTES) || !holds(sum, &expected, sizeof expected))
            fail("a frame or its sum differs from the one made without tensord");
        td_release(sum);
        td_release(frame);
    }
    td_release(queue);
    return n_frames;
}

int main(void) {
    td_client *client;
    must(td_spawn(&client, NULL, &st)); /* A private daemon, from $PATH. td_connect finds a running one. */

    const pid_t producer = fork();
    if (producer < 0)
        fail("cannot start the producer");
    if (producer == 0) {
        produce(td_client_address(client));
        td_close(client);
        return 0;
    }

    int status;
    if (consume(client) != N_FRAMES || waitpid(producer, &status, 0) < 0 || status != 0)
        fail("the producer did not deliver every frame");
    td_close(client);
    printf("%d frames came in order. They and their sums are the same as without tensord.\n", N_FRAMES);
    return 0;
}
