"""The cost of one item among few and among many.

A queue's cost is the time of a turn over the items that passed in it, so it counts the work of every process. The side
with one member is this process, and the crowd on the other side sleeps whenever that rests.
"""

import contextlib
import importlib
import itertools
import mmap
import socket
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np
from timing import Contender, forked, median_of, now, require

import tensord

CAPACITY, N_WEIGHTS = 16, 250


def time_per_item(step: Callable[[], None], seconds: float) -> float:
    start, n_items = now(), 0
    while n_items < CAPACITY or now() < start + seconds:
        step()
        n_items += 1
    return (now() - start) / n_items


def ones(n_bytes: int) -> np.ndarray:
    return np.ones(n_bytes // 4, np.float32)


def check(item: np.ndarray) -> None:
    pages = item[::1024]
    require(pages.sum() == len(pages))


def take(queue: tensord.Queue) -> None:
    check(queue.get().numpy())


def produce(_: Connection, queue: tensord.Queue, n_bytes: int) -> None:
    item = ones(n_bytes)
    while True:
        queue.put(item)


def producers(n: int, n_bytes: int) -> Contender:
    with tensord.spawn(memory="1G") as client, contextlib.ExitStack() as crowd:
        queue = client.queue(capacity=CAPACITY)
        for _ in range(n):
            crowd.enter_context(forked(produce, queue, n_bytes))

        def turn(seconds: float) -> float:
            for _ in range(CAPACITY + 2 * n):  # These were made between the turns.
                take(queue)
            return time_per_item(lambda: take(queue), seconds)

        turn(0.1)
        yield turn


def consume(_: Connection, queue: tensord.Queue, counts: memoryview) -> None:
    """Runs a thread for each count."""

    def count_items(i: int) -> None:
        while True:
            take(queue)
            counts[i] += 1

    for i in range(1, len(counts)):
        threading.Thread(target=count_items, args=(i,), daemon=True).start()
    count_items(0)


def consumers(n_processes: int, n_threads: int, n_bytes: int) -> Contender:
    with tensord.spawn(memory="1G") as client, contextlib.ExitStack() as crowd:
        queue, item = client.queue(capacity=CAPACITY), ones(n_bytes)
        counts, n_put = memoryview(mmap.mmap(-1, 8 * n_processes * n_threads)).cast("q"), 0
        for first in range(0, len(counts), n_threads):
            crowd.enter_context(forked(consume, queue, counts[first : first + n_threads]))

        def put() -> None:
            nonlocal n_put
            queue.put(item)
            n_put += 1

        def turn(seconds: float) -> float:
            time_per_item(put, seconds / 10)
            cost, deadline = time_per_item(put, seconds), now() + 10
            while sum(counts) != n_put:
                require(now() < deadline, f"{n_put} items were put, and {sum(counts)} taken")
                time.sleep(0.001)
            return cost

        while client.stats()["waiters"] < len(counts):
            time.sleep(0.01)
        turn(0.1)
        yield turn


def read_socket(_: Connection, end: socket.socket, n_threads: int, n_bytes: int) -> None:
    def read_items() -> None:
        while True:
            check(np.frombuffer(end.recv(n_bytes), np.float32))

    for _thread in range(1, n_threads):
        threading.Thread(target=read_items, daemon=True).start()
    read_items()


def threads_on_a_socket(n: int, n_bytes: int) -> Contender:
    """What it costs that many threads to share the cores and the interpreter, with no daemon."""
    item, (ours, theirs) = ones(n_bytes).tobytes(), socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs, forked(read_socket, theirs, n, n_bytes):
        yield lambda seconds: time_per_item(lambda: ours.sendall(item), seconds)


def attach(pipe: Connection, client: tensord.Client, module: object) -> None:
    modules = importlib.import_module("tensord.torch")
    while True:
        pipe.recv()
        start = now()
        modules.attach(module, client.get("model"))
        pipe.send(now() - start)


def attached_workers(n: int) -> Contender:
    """Workers take turns to attach a model again, while the others keep their views of it."""
    torch, modules = importlib.import_module("torch"), importlib.import_module("tensord.torch")
    torch.set_num_threads(1)
    module = torch.nn.ParameterList([torch.nn.Parameter(torch.ones(127, 127)) for _ in range(N_WEIGHTS)]).eval()
    with tensord.spawn(memory="1G") as client, contextlib.ExitStack() as crowd:
        modules.publish(client, "model", module)
        module.to("meta")
        pipes = itertools.cycle([crowd.enter_context(forked(attach, client, module)) for _ in range(n)])

        def step() -> float:
            pipe = next(pipes)
            pipe.send(None)
            return float(pipe.recv()) / N_WEIGHTS

        for _ in range(2 * n):
            step()
        require(client.stats()["handles"] >= n * N_WEIGHTS, "the workers do not hold the model's views")
        yield median_of(step)
