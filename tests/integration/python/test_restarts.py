"""What a Python program sees of a daemon that restarts or stops answering."""

import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensord
from support import MIB, PATIENCE_S, fails, pattern, same, wait_for_stats
from support.supervisor import Supervisor
from tensord import aio

VALUES = pattern(MIB)


@pytest.fixture
def service():
    with Supervisor() as supervisor:
        yield supervisor


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_waits_and_named_objects_carry_on(service, how):
    client = service.connect()
    queue, view, unnamed = client.queue("q"), client.put(VALUES, name="x").numpy(), client.put(VALUES + 1)

    async def get_on_a_loop():
        async with aio.connect(service.address) as own:
            return await (await (await own.get("q")).get()).numpy()

    with ThreadPoolExecutor(2) as pool:
        gets = [pool.submit(queue.get), pool.submit(asyncio.run, get_on_a_loop())]
        wait_for_stats(client, waiters=2)
        service.restart(how)
        wait_for_stats(client, waiters=2)
        queue.put(VALUES)
        queue.put(client.get("x"))
        assert all(same(get.result(PATIENCE_S), VALUES) for get in gets) and same(view, VALUES)
    with fails("DATA_LOSS") as caught:
        unnamed.numpy()
    assert not caught.value.outcome_unknown


def test_a_get_whose_item_a_restart_put_back_is_made_again(service):
    """The moment between a reply and its acknowledgement can be hit only from inside."""
    client = service.connect()
    queue, connection = client.queue("q"), client._connection
    queue.put(0)
    queue.put({"x": 1})
    get = connection.start("QueueGet", queue=queue, timeout_ms=-1)
    get.advance()
    assert len(queue) == 1 and get.is_due()
    service.restart()
    assert service.connect().get("q").get().item() == 0
    assert type(item := get.final_result) is tensord.Bundle and item["x"].item() == 1 and len(queue) == 0


def test_a_call_on_a_read_that_a_restart_put_back_fails_and_is_not_made_for_ever(service):
    client = service.connect()
    array = client.tensor_array("int64", name="a", clear_after_reads=1)
    array.write(0, 7)
    with fails("ABORTED"), client.pipeline():
        read = array.read(0)
        client.raw_ops.Identity(input=read)
        client.stats()  # The read has been answered by now, but not acknowledged.
        service.restart()
        client.stats()
    with fails("ABORTED"):
        read.to("cpu")
    assert array.read(0).item() == 7


def test_a_write_that_a_crash_cut_short_has_an_unknown_outcome_and_is_not_repeated(service):
    client = service.connect()
    queue = client.queue("q", capacity=1)
    queue.put(1)
    with ThreadPoolExecutor(1) as pool:
        put = pool.submit(queue.put, 2)
        wait_for_stats(client, waiters=1)
        service.restart("kill")
        with fails("UNAVAILABLE") as caught:
            put.result(PATIENCE_S)
    assert caught.value.outcome_unknown and pickle.loads(pickle.dumps(caught.value)).outcome_unknown
    assert queue.get().numpy() == 1 and len(queue) == 0


def test_only_a_write_to_a_stopped_daemon_has_an_unknown_outcome(daemon, client):
    queue = client.queue()
    with ThreadPoolExecutor(2) as pool, daemon.paused():
        errors = [
            call.exception() for call in (pool.submit(queue.put, 1, timeout=0), pool.submit(queue.get, timeout=0))
        ]
    assert [(error.code, error.outcome_unknown) for error in errors] == [
        ("DEADLINE_EXCEEDED", True),
        ("DEADLINE_EXCEEDED", False),
    ]
