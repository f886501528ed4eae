"""A full store, writers that wait for room, and the limits on one connection."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import MIB, PATIENCE_S, counted, fails, pattern, same, wait_for_stats

VALUES = pattern(2 * MIB)
HALVES = {"a": pattern(MIB), "b": pattern(MIB, 1), "small": np.int8(1)}

WRITES = {
    "put": lambda client, timeout: client.put(VALUES, timeout=timeout),
    "empty": lambda client, timeout: client.empty(2 * MIB, "uint8", timeout=timeout),
    "bundle": lambda client, timeout: client.bundle(HALVES, timeout=timeout),
    "publish": lambda client, timeout: client.publish("x", VALUES, timeout=timeout),
    "publish a dict": lambda client, timeout: client.publish("x", HALVES, timeout=timeout),
    "write": lambda client, timeout: client.tensor_array("int32").write(0, VALUES, timeout=timeout),
    "append": lambda client, timeout: client.tensor_array("int32").append(VALUES, timeout=timeout),
    "enqueue": lambda client, timeout: client.queue().put(HALVES, timeout=timeout, wait_for_room=timeout is not None),
}


@pytest.fixture
def daemon(start_daemon):
    return start_daemon("--memory", "4M")


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_writer_waits_for_room_only_if_it_chooses_to(client, write):
    client.put(pattern(5 * MIB // 2), name="hog")
    with fails("RESOURCE_EXHAUSTED", r"[12] MiB.*4 MiB.*--memory.*hog"):
        write(client, None)
    with fails("DEADLINE_EXCEEDED"):
        write(client, 0.01)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(write, client, float("inf"))
        wait_for_stats(client, waiters=1, bytes_in_use=5 * MIB // 2)
        assert same(client.get("hog"), pattern(5 * MIB // 2))
        client.delete("hog")
        waiting.result(PATIENCE_S)


@pytest.mark.parametrize("value", [pattern(5 * MIB), dict.fromkeys("abc", VALUES)], ids=["tensor", "bundle"])
def test_what_could_never_fit_is_not_waited_for(client, value):
    with counted(client) as growth, fails("RESOURCE_EXHAUSTED", "--memory"):
        client.publish("x", value, timeout=2)
    assert growth["bytes_in_use"] == 0 and growth["requests"] < 50


def test_writers_of_bundles_never_each_hold_half(daemon, client):
    batch = dict.fromkeys("abc", pattern(MIB))
    queue = client.queue("q")

    def produce(own):
        for _ in range(10):
            own.put(batch, wait_for_room=True, timeout=PATIENCE_S)

    with ThreadPoolExecutor(3) as pool:
        producers = pool.map(produce, [daemon.connect().get("q") for _ in range(3)])
        for _ in range(30):
            assert same(queue.get(timeout=PATIENCE_S)["c"], batch["c"])
        list(producers)


def test_writers_that_run_ahead_cannot_deadlock_the_sums(daemon, client):
    sums = client.tensor_array("int32", name="sums", writers=3, clear_after_reads=1)

    def train(rank):
        own = daemon.connect().get("sums")
        for step in range(20):
            own.write(step, pattern(MIB, step), rank=rank, timeout=PATIENCE_S)

    with ThreadPoolExecutor(3) as pool:
        ranks = [pool.submit(train, rank) for rank in range(2)]
        wait_for_stats(client, waiters=2)
        ranks.append(pool.submit(train, 2))
        for step in range(20):
            assert same(sums.read(step, writes=3, timeout=PATIENCE_S), 3 * pattern(MIB, step))
        for rank in ranks:
            rank.result()


def test_each_limit_names_its_flag_and_can_be_recovered_from(start_daemon):
    daemon = start_daemon("--max-connections", 1, "--max-handles", 8, "--max-waiters", 1)
    client = daemon.connect()
    with fails("RESOURCE_EXHAUSTED", "--max-connections"):
        daemon.connect()
    held = []
    with fails("RESOURCE_EXHAUSTED", "--max-handles"):
        while True:
            held.append(client.put(1))
    assert len(held) == 8
    held.clear()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(client.get, "x", timeout=PATIENCE_S)
        wait_for_stats(client, waiters=1)
        with fails("RESOURCE_EXHAUSTED", "--max-waiters"):
            client.get("x", timeout=PATIENCE_S)
        client.put(1, name="x")
        assert first.result().numpy() == 1


def test_a_bundle_that_waits_for_room_is_refused_at_once_by_another_limit(start_daemon):
    client = start_daemon("--max-handles", "100").connect()
    with fails("RESOURCE_EXHAUSTED", "--max-handles"):
        client.queue().put({str(i): [i] for i in range(200)}, wait_for_room=True)
