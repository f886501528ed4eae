"""Calls that do not wait for their replies."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensord
from support import MIB, PATIENCE_S, fails, pattern, same, wait_for_stats


def test_calls_return_while_the_daemon_is_stopped(daemon, client):
    ops = client.raw_ops
    with client.pipeline(), daemon.paused():
        pieces = ops.Split(value=ops.Tile(input=[1, 2], multiples=[3]).move(), axis=0, num_split=2)
        total = ops.AddN(inputs=[piece.move() for piece in pieces])
        assert "pending" in repr(total)
    assert total.numpy().tolist() == [3, 3, 3]


def test_a_long_pipeline_runs_in_order(client):
    one = client.put(np.ones(100, np.int64))
    with client.pipeline():
        total = client.put(np.zeros(100, np.int64))
        for _ in range(20_000):
            total = client.raw_ops.AddN(inputs=[total.move(), one])
    assert total.numpy().tolist() == [20_000] * 100
    wait_for_stats(client, handles=2)


def test_the_end_of_the_block_raises_the_first_cause(client):
    x = client.put(pattern(MIB))
    with fails("INVALID_ARGUMENT", r"got \[7\]"), client.pipeline():
        failed = client.raw_ops.Reshape(tensor=x.move(), shape=[7])
        dependent = client.raw_ops.Snapshot(input=failed)
        client.raw_ops.Tile(input=1, multiples=[-1])
        independent = client.put([1])
    with fails("INVALID_ARGUMENT", r"got \[7\]"):
        dependent.numpy()
    assert independent.numpy() == [1]
    assert same(x, pattern(MIB))


def test_an_error_is_raised_where_its_result_is_needed_and_not_again(client):
    with client.pipeline():
        dependent = client.raw_ops.Snapshot(input=client.raw_ops.Reshape(tensor=[1, 2], shape=[7]))
        with fails("INVALID_ARGUMENT", r"got \[7\]"):
            dependent.numpy()
        with fails("INVALID_ARGUMENT", r"got \[7\]"):
            client.publish("x", dependent)
    assert client.list() == []


def test_an_error_whose_result_was_dropped_is_still_raised(client):
    array = client.tensor_array("int32", 1)
    with fails("INVALID_ARGUMENT", "5"), client.pipeline():
        array.write(5, 1)
        for _ in range(3000):
            client.put(1)


def test_a_waiting_get_holds_up_only_those_who_use_it(client):
    with client.pipeline():
        doubled = client.raw_ops.Tile(input=(later := client.get("x", timeout=PATIENCE_S)), multiples=[2])
        assert client.raw_ops.Sum(input=[1, 2], axis=0).numpy() == 3
        client.publish("x", [4])
        assert later.shape == (1,)
    assert isinstance(later, tensord.Tensor)
    assert doubled.numpy().tolist() == [4, 4]


def test_an_exception_cancels_the_blocks_waits(client):
    with pytest.raises(ZeroDivisionError), client.pipeline():
        later = client.get("absent", timeout=PATIENCE_S)
        wait_for_stats(client, waiters=1)
        raise ZeroDivisionError
    with fails("CANCELLED"):
        later.numpy()
    assert client.stats()["waiters"] == 0


def test_a_pipeline_belongs_to_its_thread(client):
    with client.pipeline(), ThreadPoolExecutor(1) as pool, fails("NOT_FOUND"):
        pool.submit(client.get, "absent").result()


def test_pipelines_nest_and_each_is_used_once(daemon, client):
    with client.pipeline():
        with fails("NOT_FOUND"), (inner := client.pipeline()):
            client.get("absent")
        with daemon.paused():
            x = client.put(1)
    with fails("FAILED_PRECONDITION"), inner:
        pass
    with fails("NOT_FOUND"):
        client.get("absent")
    assert x.numpy() == 1


def test_a_block_may_end_before_one_that_began_in_it(daemon, client):
    """Generators that take turns do that."""
    first, second = client.pipeline(), client.pipeline()
    first.__enter__()
    with fails("NOT_FOUND", "absent"), second:
        first.__exit__(None, None, None)
        with daemon.paused():
            client.get("absent")
    with fails("NOT_FOUND"):
        client.get("absent")


def test_a_moved_item_of_a_dict_stays_if_its_put_fails(client):
    queue, x = client.queue(), client.put([1, 2])
    queue.close()
    with fails("FAILED_PRECONDITION"), client.pipeline():
        queue.put({"x": x.move()})
    assert x.numpy().tolist() == [1, 2]


def test_a_draft_that_waits_for_room_lets_other_threads_make_it(start_daemon):
    client = start_daemon("--memory", "16M").connect()
    held = client.empty(12 * MIB, "uint8")
    with ThreadPoolExecutor(1) as pool, client.pipeline():
        pool.submit(lambda: (wait_for_stats(client, waiters=1), held.abort()))
        assert client.empty(12 * MIB, "uint8", timeout=PATIENCE_S).shape == (12 * MIB,)


def test_an_operand_that_turns_out_to_be_no_tensor_is_named_by_its_kind(client):
    x = client.put([1])
    client.queue("q")
    with client.pipeline(), fails("INVALID_ARGUMENT", "got a Queue"):
        x + client.get("q")
