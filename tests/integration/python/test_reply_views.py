"""What a get or a read brings along with its reply: the bytes of a small tensor, or a view of a large one."""

import os

import numpy as np
import pytest

from support import KIB, MIB, counted, fails, forked, pattern, same, wait_for_stats

VALUES = pattern(MIB, seed=1)


def through_a_queue(client, values):
    queue = client.queue()
    queue.put(values)
    return queue.get()


def through_a_name(client, values):
    client.publish("x", values)
    got = client.get("x")
    client.delete("x")
    return got


def through_an_array(client, values):
    array = client.tensor_array(values.dtype, clear_after_reads=1)
    array.write(0, values)
    return array.read(0)


def overwrite_free_memory(client):
    assert all(same(x, VALUES + 1) for x in [client.put(VALUES + 1) for _ in range(4)])


@pytest.mark.parametrize("fetch", [through_a_queue, through_a_name, through_an_array])
@pytest.mark.parametrize("size_bytes", [4 * KIB, MIB])
def test_reading_what_was_got_takes_no_request(client, fetch, size_bytes):
    values = pattern(size_bytes)
    fetch(client, values).numpy()  # Maps the segment.
    got = fetch(client, values)
    with counted(client) as growth:
        assert same(got, values) and same(got, values)
    assert growth["requests"] == 1  # The one for these counters.
    del got
    wait_for_stats(client, bytes_in_use=0, handles=0)


def test_a_view_holds_the_buffer_only_while_it_is_read(daemon, client):
    got = through_a_queue(client, VALUES)
    assert same(got, VALUES)
    with counted(client) as growth:
        assert same(got.move() + 1, VALUES + 1)
    assert growth["buffers_forwarded"] == 1
    with fails("NOT_FOUND"):
        got.numpy()

    got = through_a_queue(client, VALUES)
    view = got.numpy()
    assert same(got.move() + 1, VALUES + 1) and same(view, VALUES)

    # The handle's release waits for the view's, which another client must see without a further call of this one.
    view = through_a_queue(client, VALUES).numpy()
    overwrite_free_memory(client)
    assert same(view, VALUES)
    del view
    wait_for_stats(daemon.connect(), bytes_in_use=0, handles=0)


def read_and_keep(pipe, tensor):
    view = tensor.numpy()
    tensor.release()
    pipe.send(os.getpid())
    pipe.recv()
    pipe.send(same(view, VALUES))


def test_a_forked_child_does_not_lean_on_its_parents_view(client):
    got = through_a_queue(client, VALUES)
    with forked(read_and_keep, got) as child:
        child.receive()
        got.release()
        overwrite_free_memory(client)
        child.send(None)
        assert child.receive()


@pytest.mark.parametrize("n_views", [1, 2, 3])
def test_a_forked_child_keeps_a_tensor_however_many_views_its_parent_has(client, n_views):
    got = through_a_name(client, VALUES)
    views = [got.numpy() for _ in range(n_views)]
    with forked(lambda pipe: pipe.send(all(same(x, VALUES) for x in [got, *views]))) as child:
        assert child.receive()


def test_a_view_from_an_earlier_daemon_is_not_used(supervise):
    service = supervise()
    client = service.connect()
    client.publish("x", VALUES)
    got = client.get("x")
    service.restart("kill")
    client.delete("x")
    view = np.asarray(got)
    got.release()
    overwrite_free_memory(client)
    assert same(view, VALUES)
    del view
    wait_for_stats(client, bytes_in_use=0)


def test_once_an_ops_output_has_been_read_its_next_comes_with_the_reply(client):
    values = pattern(4 * KIB)
    x = client.put(values)

    def count_fetches(tensor):
        with counted(client) as growth:
            assert same(tensor, values)
        return growth["requests"] - 1  # One is for the counters.

    assert [count_fetches(client.raw_ops.Snapshot(input=x)) for _ in range(3)] == [1, 0, 0]
    other, first, second = client.raw_ops.Identity(input=x), *(client.raw_ops.Snapshot(input=x) for _ in range(2))
    assert [count_fetches(tensor) for tensor in (other, first, second)] == [1, 0, 1]
