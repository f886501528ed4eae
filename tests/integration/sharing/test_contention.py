"""Several processes at one queue, one slot or one name."""

import collections
import contextlib
import itertools
import random
import signal
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tensord
from support import KIB, MIB, SANITIZED, fails, forked, missing, need_module, same, wait_for_stats, wait_until

SCALE = 10 if SANITIZED else 1


@contextlib.contextmanager
def crowd(n, function, *args):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(forked(function, number, *args)) for number in range(n)]


class Interrupt(Exception):
    pass


def produce(pipe, number, daemon, n_items):
    queue = daemon.connect().get("items")
    for serial in range(n_items):
        queue.put(np.array([number, serial]))
    pipe.send(None)


def consume(pipe, number, daemon):
    """A signal raises inside a get every millisecond or so. Half are spared, or a slow host would finish none."""
    queue, rng = daemon.connect().get("items"), random.Random(number)
    received, outcomes, armed = [], collections.Counter(), False

    def interrupt(*_):
        nonlocal armed
        if armed:
            armed = False
            raise Interrupt

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.0011, 0.0011)
    while not outcomes["OUT_OF_RANGE"]:
        item, timeout, exposed = None, rng.choice([0, 0.001, None]), rng.random() < 0.5
        try:
            try:
                armed = exposed
                item = queue.get(timeout=timeout)
            finally:
                armed = False
        except Interrupt:
            outcomes["interrupted"] += 1
        except tensord.Error as error:
            outcomes[error.code] += 1
            if error.code == "DEADLINE_EXCEEDED" and outcomes[error.code] == 1:
                pipe.send(None)
        if item is not None:
            received.append(item.numpy().tolist())
    signal.setitimer(signal.ITIMER_REAL, 0)
    pipe.send((received, outcomes))


@pytest.mark.timeout(300)
def test_each_item_arrives_once_and_in_order_despite_timeouts_and_interrupts(daemon, client):
    n_items = 25_000 // SCALE
    client.queue("items", capacity=8)
    with crowd(4, consume, daemon) as consumers:
        for consumer in consumers:
            consumer.receive()  # Its first timeout.
        with crowd(4, produce, daemon, n_items) as producers:
            for producer in producers:
                producer.receive(patience_s=280)
        client.get("items").close()
        reports = [consumer.receive() for consumer in consumers]

    assert sorted(item for received, _ in reports for item in received) == [
        [number, serial] for number in range(4) for serial in range(n_items)
    ]
    for (received, _), number in itertools.product(reports, range(4)):
        serials = [serial for producer, serial in received if producer == number]
        assert serials and serials == sorted(serials)
    outcomes = sum((outcomes for _, outcomes in reports), collections.Counter())
    print(outcomes)
    assert outcomes.keys() == {"interrupted", "DEADLINE_EXCEEDED", "OUT_OF_RANGE"}
    wait_for_stats(client, connections=1, bytes_in_use=0)


@pytest.mark.parametrize("moment", ["before the put", "with the item on its way"])
def test_a_killed_waiter_consumes_nothing(daemon, client, moment):
    with forked(lambda _: daemon.connect().queue("items").get()) as waiter:
        wait_for_stats(client, waiters=1)
        queue = client.queue("items")
        if moment == "before the put":
            waiter.kill()
        else:
            waiter.pause()
        queue.put(1)
        queue.put(2)
        wait_for_stats(client, waiters=0)
        waiter.kill()
    wait_for_stats(client, connections=1)
    assert [queue.get().numpy().item() for _ in range(2)] == [1, 2]


def add_ones(pipe, _, daemon, size_bytes, n_writes):
    sums, ones = daemon.connect().get("sums"), np.ones(size_bytes // 4, np.float32)
    for _ in range(n_writes):
        sums.write(0, ones)
    pipe.send(None)


@pytest.mark.parametrize("size_bytes", [KIB, 256 * KIB], ids=["on the loop", "on the workers"])
def test_no_add_is_lost(daemon, client, size_bytes):
    n_writes = 1000 // SCALE
    sums = client.tensor_array("float32", 1, name="sums", aggregate=True)
    with crowd(16, add_ones, daemon, size_bytes, n_writes):
        total = sums.read(0, writes=16 * n_writes).numpy()
    assert same(total, np.full(size_bytes // 4, 16 * n_writes, np.float32))
    with fails("INVALID_ARGUMENT", "already been read"):
        sums.write(0, total)


def test_a_killed_writers_last_add_counts_whole_or_not_at_all(daemon, client):
    rng = random.Random(1)
    for _ in range(20 // SCALE):
        client.tensor_array("float32", 1, name="sums", aggregate=True)
        goal = client.stats()["jobs_run"] + rng.randint(1, 6)
        with crowd(2, add_ones, daemon, 8 * MIB, 10**9) as writers:
            wait_until(lambda goal=goal: client.stats()["jobs_run"] >= goal)
            for writer in writers:
                writer.kill()
        wait_for_stats(client, connections=1)
        total = client.get("sums").read(0).numpy()
        assert total.min() == total.max() >= 2
        del total
        client.delete("sums")
        wait_for_stats(client, bytes_in_use=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.complex64])
def test_ranked_sums_have_the_same_bits_in_any_order_of_arrival(daemon, client, dtype):
    rng = np.random.default_rng(1)
    parts = (rng.standard_normal((4, 50_000)) * 10.0 ** rng.integers(-2, 3, (4, 50_000))).astype(dtype)
    wide = parts.astype(np.result_type(dtype, np.float32) if dtype is np.complex64 else np.float32)
    expected = (((wide[0] + wide[1]) + wide[2]) + wide[3]).astype(dtype)
    assert not same(((parts[3] + parts[2]) + parts[1]) + parts[0], expected)
    arrays = [daemon.connect().tensor_array(dtype, name="sums", writers=4) for _ in parts]
    for slot, order in enumerate(itertools.permutations(range(4))):
        for rank in order:
            arrays[rank].write(slot, parts[rank], rank=rank)
        assert same(client.get("sums").read(slot), expected)


def test_replacing_a_bundle_under_readers_never_shows_a_mixed_one(daemon, client):
    n_versions, shapes = 100, {"small": 4, "medium": 16 * KIB, "large": 128 * KIB}

    def read(pipe, _):
        own, version, step = daemon.connect(), 0, -1
        while step < n_versions:
            model = own.get("model", newer_than=version)
            views = [model[key].numpy() for key in shapes]
            assert int(model.metadata["step"]) > step
            version, step = model.version, int(model.metadata["step"])
            del model
            pipe.send(step)
            assert all((view == step).all() for view in views)

    with crowd(3, read) as readers:
        for step in range(n_versions + 1):
            weights = {key: np.full(size, step, np.float32) for key, size in shapes.items()}
            client.publish("model", weights, metadata={"step": str(step)})
            # One reader is known to be on this version when the next replaces it, and the others race.
            while readers[step % 3].receive() < step:
                pass


def shared_pss_bytes(pid):
    """The process's proportional share of the daemon's segments."""
    total, counts = 0, False
    for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
        if not line.split()[0].endswith(":"):
            counts = "memfd:tensord" in line
        elif counts and line.startswith("Pss:"):
            total += int(line.split()[1]) * KIB
    return total


@pytest.mark.skipif(SANITIZED, reason="the same kernel accounting as in the release build")
@pytest.mark.timeout(600)
def test_four_processes_share_one_copy_of_a_model(daemon, client):
    hub, safetensors = need_module("huggingface_hub"), need_module("safetensors.numpy")
    try:
        weights = safetensors.load_file(hub.hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
    except OSError:
        missing("the model distilbert/distilgpt2")
    client.publish("model", weights)
    size_bytes = sum(array.nbytes for array in weights.values())

    def serve(pipe, _):
        views = {key: tensor.numpy() for key, tensor in daemon.connect().get("model").items()}
        assert all(np.array_equal(views[key], array) for key, array in weights.items())
        pipe.send(sum(view.nbytes for view in views.values() if view.nbytes <= 32 * KIB))
        pipe.recv()

    with crowd(4, serve) as workers:
        copied_bytes = sum(worker.receive() for worker in workers)
        used_bytes = copied_bytes + sum(
            shared_pss_bytes(pid) for pid in ["self", daemon.pid, *(w.pid for w in workers)]
        )
        for worker in workers:
            worker.send()
    print(f"{used_bytes / size_bytes:.3f} times the weights")
    assert 0.95 * size_bytes < used_bytes < 1.1 * size_bytes
