"""What clients see of a restart. tests/unit/client/test_reconnect.c has the cases in which nothing survives."""

import asyncio
import concurrent.futures
import itertools
import threading

import numpy as np
import pytest

import tensord
import tensord.aio
from support import KIB, MIB, PATIENCE_S, fails, forked, pattern, same, wait_for_stats, wait_until


@pytest.fixture
def service(supervise):
    return supervise("--memory", "64M")


@pytest.fixture
def client(service):
    return service.connect()


@pytest.fixture
def pool(client):
    with concurrent.futures.ThreadPoolExecutor(8) as executor:
        yield executor
        client.close()  # This ends the waits of a test that has failed.


def test_an_idle_client_carries_on_with_its_handles(service, client, how):
    named, unnamed = client.put(pattern(MIB, 1), name="x"), client.put(pattern(MIB, 2))
    queue, sums = client.queue("queue"), client.tensor_array("int32", name="sums", aggregate=True)
    view, draft = unnamed.numpy(), client.empty(MIB // 4, "int32")
    sums.write(0, pattern(MIB, 3))
    service.restart(how)
    queue.put(pattern(MIB, 4))
    service.restart(how)
    sums.write(0, pattern(MIB, 3))
    draft.array[...] = pattern(MIB, 5)
    assert same(draft.commit(), pattern(MIB, 5))
    assert same(named, pattern(MIB, 1))
    assert same(view, pattern(MIB, 2))
    assert same(sums.read(0), 2 * pattern(MIB, 3))
    assert same(queue.get(), pattern(MIB, 4))
    with fails("DATA_LOSS", "restarted") as caught:
        unnamed.numpy()
    assert not caught.value.outcome_unknown


def test_a_full_store_names_the_clients_that_have_not_come_back(service, client):
    held = client.raw_ops.Fill(dims=[40 * MIB], value=np.uint8(7))
    client.publish("x", held)
    client.delete("x")
    service.restart()
    with fails("RESOURCE_EXHAUSTED", r"largest holders: clients that have not reconnected .* \(40 MiB\)"):
        service.connect().raw_ops.Fill(dims=[40 * MIB], value=np.uint8(0))
    assert held[-1].numpy() == 7


def test_waits_that_change_nothing_carry_on(service, client, pool, how):
    queue, sums = client.queue("queue"), client.tensor_array("int32", name="sums", clear_after_reads=1)
    waits = [lambda: client.get("x", timeout=PATIENCE_S), queue.get, lambda: sums.read(0, writes=1)]
    outcomes = [pool.submit(wait) for wait in waits]
    for _ in range(2):
        wait_for_stats(client, waiters=len(waits))
        service.restart(how)
    client.publish("x", pattern(MIB, 0))
    queue.put(pattern(MIB, 1))
    sums.write(0, pattern(MIB, 2))
    assert all(same(outcome.result(PATIENCE_S), pattern(MIB, i)) for i, outcome in enumerate(outcomes))


ITEMS = {
    "small": lambda queue: queue.put(pattern(64, 1)),
    "large": lambda queue: queue.put(pattern(40 * MIB, 1)),  # The store has no room for a second copy.
    "room": lambda queue: queue.put(pattern(MIB, 1), wait_for_room=True),
    "bundle": lambda queue: queue.put({"a": pattern(MIB, 1), "b": pattern(64)}),
}


@pytest.mark.parametrize("kind", ITEMS)
def test_a_waiting_put_outlasts_orderly_restarts(service, client, pool, kind):
    queue = client.queue("queue", capacity=1)
    queue.put(0)
    outcome = pool.submit(ITEMS[kind], queue)
    for _ in range(2):
        wait_until(lambda: outcome.done() or client.stats()["waiters"] == 1)
        service.restart()
    assert queue.get().numpy() == 0
    outcome.result(PATIENCE_S)
    item = queue.get()
    array = (item["a"] if kind == "bundle" else item).numpy()
    assert same(array, pattern({"small": 64, "large": 40 * MIB}.get(kind, MIB), 1))
    assert len(queue) == 0


def test_a_put_of_what_is_lost_is_not_tried_for_ever(service, client):
    unnamed_queue, queue, unnamed = client.queue(), client.queue("queue"), client.put(pattern(MIB))
    service.restart()
    with fails("DATA_LOSS"):
        unnamed_queue.put({"a": pattern(MIB)})
    with fails("DATA_LOSS"):
        queue.put({"a": unnamed})
    with fails("DATA_LOSS"):
        client.put(unnamed, name="x")
    with fails("DATA_LOSS"), client.pipeline():
        client.publish("x", {"a": unnamed})


def test_a_daemon_that_refuses_the_handles_is_still_used(service, client):
    handles = [client.put(pattern(MIB), name=f"x{i}") for i in range(20)]
    service.flags += ("--max-handles", 16)
    service.restart()
    with fails("DATA_LOSS", "--max-handles"):
        handles[0].numpy()
    assert same(client.get("x0"), pattern(MIB))


def test_a_daemon_that_never_comes_defeats_no_timeout(service, client, pool):
    queue = client.queue("queue")
    service.kill()
    calls = [lambda: queue.get(timeout=0.01), lambda: queue.put(1, timeout=0.01)]
    calls.append(lambda: client.publish("x", 1, timeout=0.01))
    for outcome in [pool.submit(call) for call in calls]:
        with fails("DEADLINE_EXCEEDED", "did not answer") as caught:
            outcome.result(PATIENCE_S)
        assert not caught.value.outcome_unknown
    service.start()
    assert (client.list(), len(queue)) == (["queue"], 0)


@pytest.mark.parametrize("ending", ["close", "release"])
def test_a_client_that_says_nothing_else_still_frees_what_survived(service, client, ending):
    other = service.connect()
    held = other.put(pattern(MIB), name="x")
    client.delete("x")
    service.restart()
    wait_for_stats(client, bytes_in_use=MIB)
    other.close() if ending == "close" else held.release()
    wait_for_stats(client, bytes_in_use=0)


def test_a_forked_child_resumes_with_its_own_handles(service, client, how):
    held = client.put(pattern(MIB), name="x")
    client.delete("x")

    def read(pipe):
        pipe.recv()
        pipe.send(same(held, pattern(MIB)))

    with forked(read) as before:
        service.restart(how)
        with forked(read) as after:
            held.release()
            for child in before, after:
                child.send()
                assert child.receive()
    wait_for_stats(client, bytes_in_use=0)


def item_of(i):
    array = pattern(KIB if i % 2 else 128 * KIB, i % 1000)
    return {"a": array} if i % 3 == 0 else array


def is_item(got, i):
    return same(got["a"], item_of(i)["a"]) if i % 3 == 0 else same(got, item_of(i))


def test_orderly_restarts_are_invisible_to_busy_threads(service, client, pool):
    queue, sums = client.queue("queue", capacity=2), client.tensor_array("int32", name="sums", aggregate=True)
    ones, stop, counts = np.ones(32 * KIB, np.int32), threading.Event(), [0, 0, 0, 0]

    def repeat(k, step):
        while not stop.is_set():
            step(counts[k])
            counts[k] += 1

    def publish(i):
        assert same(client.put(pattern(128 * KIB, i % 1000), name="x"), pattern(128 * KIB, i % 1000))

    def consume():
        for i, item in enumerate(queue):
            assert is_item(item, i)
            counts[3] += 1

    steps = [lambda i: queue.put(item_of(i)), lambda _: sums.write(0, ones), publish]
    writers = [pool.submit(repeat, k, step) for k, step in enumerate(steps)]
    consumer = pool.submit(consume)
    try:
        for _ in range(15):
            least = [count + 3 for count in counts]
            wait_until(lambda: any(f.done() for f in [*writers, consumer]) or min(np.subtract(counts, least)) >= 0)  # noqa: B023
            service.restart()
    finally:
        stop.set()
    if consumer.done():
        consumer.result()
    for writer in writers:
        writer.result(PATIENCE_S)
    queue.close()
    consumer.result(PATIENCE_S)
    assert counts[3] == counts[0]
    assert same(sums.read(0), counts[1] * ones)


def test_orderly_restarts_are_invisible_to_tasks(service):
    async def main():
        async with tensord.aio.connect(service.address) as client:
            queue = await client.queue("queue", capacity=2)

            async def restart():
                for _ in range(8):
                    await client.stats()
                    await asyncio.to_thread(service.restart)

            async def produce(restarts):
                for i in itertools.count():
                    if restarts.done():
                        await queue.close()
                        return i
                    await queue.put(item_of(i))

            async def consume():
                n = 0
                async for item in queue:
                    assert await asyncio.to_thread(is_item, item, n)
                    n += 1
                return n

            restarts = asyncio.create_task(restart())
            try:
                n_put, n_got = await asyncio.gather(produce(restarts), consume())
            finally:
                await restarts
            assert n_put == n_got > 0

    asyncio.run(main())
