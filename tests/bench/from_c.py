"""Contenders whose client is a C program: round trips, batches, latency under load, and cost at scale."""

import csv
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from servers import ask_redis, connect, echo_server, redis_server, tensord_server
from timing import Contender, require, run_c

import tensord

VALUE = "v" * 64  # As large as the small op's 16 floats.


def tensord_add(depth: int, *flags: str) -> Contender:
    with tensord_server(*flags) as server:
        yield lambda seconds: run_c("small_ops", server.address, "mean", "handles", 2, depth, seconds)


def libuv_echo() -> Contender:
    with echo_server() as server:
        yield lambda seconds: run_c("exchange", server.address, VALUE, VALUE, 1, seconds)


def redis_get(depth: int) -> Contender:
    request, reply = "*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", f"${len(VALUE)}\r\n{VALUE}\r\n"
    with redis_server() as server, connect(server.address) as connection:
        ask_redis(connection, f"SET k {VALUE}", "+OK")
        yield lambda seconds: run_c("exchange", server.address, request, reply, depth, seconds)


def redis_benchmark_get(depth: int) -> Contender:
    with redis_server() as server, connect(server.address) as connection:
        ask_redis(connection, f"SET k {VALUE}", "+OK")

        def run(n_batches: int) -> float:
            flags = ["-s", server.address, "-c", "1", "-P", str(depth), "-n", str(n_batches * depth), "--csv"]
            table = subprocess.check_output(["redis-benchmark", *flags, "GET", "k"], text=True)
            return 1 / float(next(csv.DictReader(table.splitlines()))["rps"])

        # It takes a count rather than a time, and its clock ticks in milliseconds.
        batch_seconds = depth * run(1000)
        yield lambda seconds: run(max(500, round(seconds / batch_seconds)))


def among(kind: str, count: int) -> Contender:
    """With 64 in flight, so that the socket's round trip does not hide the cost of a look-up."""

    def turn(seconds: float) -> float:
        with tensord_server() as server:
            return run_c("small_ops", server.address, "mean", kind, count, 64, seconds)

    yield turn


def paced_median() -> Contender:
    with tensord_server() as server:
        yield lambda seconds: run_c("small_ops", server.address, "paced", 1000, 0.5, seconds)


def paced_tail(n_bytes: int) -> Contender:
    with tensord.spawn(memory=3 * n_bytes) as client, ThreadPoolExecutor(1) as pool:
        large = client.put(np.ones(1, np.float32)).broadcast_to((n_bytes // 4,))

        def load(stop: threading.Event) -> None:
            while not stop.is_set():
                client.raw_ops.AddV2(x=large, y=large)

        def turn(seconds: float) -> float:
            doubled = client.raw_ops.AddV2(x=large, y=large)
            require(doubled.min().item() == 2 == doubled.max().item())
            doubled.release()
            stop = threading.Event()
            loading = pool.submit(load, stop)
            try:
                # A 99th percentile needs more samples than a median.
                return run_c("small_ops", client.address, "paced", 1000, 0.99, 4 * seconds)
            finally:
                stop.set()
                loading.result()

        yield turn
