"""The daemon is killed at random moments under publishes, adds and queue traffic."""

import contextlib
import multiprocessing
import random
import time

import numpy as np

import tensord
from support import KIB, forked, pattern, same, wait_for_stats

N_KILLS = 200
N_ADDERS = N_PRODUCERS = 2
SUM_BYTES = 2048 * KIB  # Enough for many kills to fall in the middle of an add.


def took_effect(call, *args, **options):
    """True, or None if nobody can tell. A request that is known to have failed is made again."""
    while True:
        try:
            call(*args, **options)
            return True
        except tensord.Error as error:
            assert error.code == "UNAVAILABLE", error
            if error.outcome_unknown:
                return None


def repeating(read, *args):
    """The client gives a read up after five crashes, which a busy machine can fit between it and its reply."""
    while True:
        try:
            return read(*args)
        except tensord.Error as error:
            if "with this request unanswered" not in error.message:
                raise


def item(number):
    """Small and large by turns, so that both ways of travelling are taken."""
    return pattern(64 if number % 2 else 96 * KIB, number % 30000)


def model(step):
    return {"step": np.int64(step), "a": item(step), "b": item(step + 1)}


def member(bundle, key):
    return bundle[key].numpy()


def check_model(bundle):
    step = int(bundle["step"].numpy())
    assert (
        bundle.metadata == {"step": str(step)} and same(bundle["a"], item(step)) and same(bundle["b"], item(step + 1))
    )
    return step


def publisher(client, going):
    """Replaces one bundle, and keeps a sliding window of names."""
    certain, doubtful, acknowledged, step = set(), set(), 0, 0
    while going():
        step += 1
        if took_effect(client.publish, "model", model(step), metadata={"step": str(step)}):
            acknowledged = step
        assert not acknowledged or acknowledged <= repeating(check_model, repeating(client.get, "model")) <= step
        (certain if took_effect(client.put, item(step), name=f"n/{step}") else doubtful).add(step)
        if len(certain) > 20:
            oldest = min(certain)
            certain.remove(oldest)
            assert repeating(same, repeating(client.get, f"n/{oldest}"), item(oldest))
            if not took_effect(client.delete, f"n/{oldest}"):
                doubtful.add(oldest)
    return certain, doubtful


def reader(client, going):
    """Keeps views while their bundles are replaced and their daemons die."""
    views, version = [], 0
    while going():
        try:
            bundle = client.get("model", newer_than=version, timeout=0.1)
        except tensord.Error as error:
            assert error.code == "DEADLINE_EXCEEDED", error
            continue
        assert bundle.version > version
        version = bundle.version
        views = [*views[-40:], (repeating(check_model, bundle), repeating(member, bundle, "a"))]
        assert same(views[0][1], item(views[0][0]))


def adder(client, going, rank):
    """Each rank counts in its own bits of every element."""
    sums = repeating(client.get, "sums")
    term = np.full(SUM_BYTES // 8, 1 << 32 * rank, "int64")
    held = repeating(client.get, f"term/{rank}")  # Its sums need a pooled buffer.
    outcomes = []
    while going():
        outcomes.append(took_effect(sums.write, 0, term if len(outcomes) % 3 else held))
    return outcomes.count(True), outcomes.count(None)


def producer(client, going, rank):
    queue, certain, number = repeating(client.get, "queue"), [], 0
    while going():
        number += 1
        if took_effect(queue.put, {"id": np.int64([rank, number]), "data": item(number)}):
            certain.append(number)
    return certain, number


def consumer(client, _):
    ids = []
    for got in repeating(client.get, "queue"):
        rank, number = repeating(member, got, "id").tolist()
        assert same(repeating(member, got, "data"), item(number))
        ids.append((rank, number))
    return ids


def test_kills_lose_nothing_acknowledged_and_yield_no_wrong_value(supervise):
    service = supervise("--memory", "128M")
    with service.connect() as client:
        client.tensor_array("int64", 1, name="sums", aggregate=True)
        client.queue("queue", 8)
        for rank in range(N_ADDERS):
            client.put(np.full(SUM_BYTES // 8, 1 << 32 * rank, "int64"), name=f"term/{rank}")
    is_over = multiprocessing.RawValue("b", 0)

    def run(pipe, work, *args):
        with tensord.connect(service.address) as client:
            pipe.send(None)
            pipe.send(work(client, lambda: not is_over.value, *args))

    with contextlib.ExitStack() as stack:

        def start(*args):
            child = stack.enter_context(forked(run, *args))
            child.receive()
            return child

        publishing, reading, consuming = start(publisher), start(reader), start(consumer)
        adders = [start(adder, rank) for rank in range(N_ADDERS)]
        producers = [start(producer, rank) for rank in range(N_PRODUCERS)]
        stack.callback(setattr, is_over, "value", 1)

        moments = random.Random(5)
        for _ in range(N_KILLS):
            time.sleep(moments.uniform(0, 0.04))  # This is the random moment, and waits for nothing.
            service.kill()
            if moments.random() < 0.1:  # Also while it recovers.
                service.launch()
                time.sleep(moments.uniform(0, 0.005))
                service.kill()
            service.start()
        is_over.value = 1

        certain_names, doubtful_names = publishing.receive()
        reading.receive()
        adds = [child.receive() for child in adders]
        puts = [child.receive() for child in producers]
        client = service.connect()
        client.get("queue").close()
        received = consuming.receive()

    names = {int(name[2:]) for name in client.list("n/")}
    assert certain_names <= names <= certain_names | doubtful_names
    assert all(same(client.get(f"n/{step}"), item(step)) for step in names)

    (total,) = np.unique(client.get("sums").read(0).numpy())
    for rank, (n_certain, n_doubtful) in enumerate(adds):
        assert 0 < n_certain <= total >> 32 * rank & 0xFFFFFFFF <= n_certain + n_doubtful

    for rank, (certain, last) in enumerate(puts):
        numbers = [number for sender, number in received if sender == rank]
        assert certain and set(certain) <= set(numbers) <= set(range(1, last + 1)) and numbers == sorted(numbers)
    n_repeats = len(received) - len(set(received))
    assert n_repeats <= N_KILLS
    assert any(n_doubtful for _, n_doubtful in adds), "no kill fell in the middle of an add"
    print(f"adds (certain, doubtful): {adds}; {len(received)} items, of which {n_repeats} came again")

    client.delete(prefix="")
    wait_for_stats(client, bytes_in_use=0)
