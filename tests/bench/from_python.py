"""Small ops and TensorArrays from Python. The inputs are already tensors, and the result ends as a NumPy array."""

import contextlib
import importlib
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from timing import Contender, Turn, forked, require, timed

import tensord

SMALL = np.arange(16, dtype=np.float32)
ROWS = np.arange(1000 * 256, dtype=np.float32).reshape(1000, 256)
TENSORFLOW_WORKER = "127.0.0.1:20000"  # Nothing else is in the benchmark's network namespace.

Scope = Callable[[], contextlib.AbstractContextManager[Any]]


def additions(add: Any, x: Any, n_ops: int, scope: Scope | None = None) -> Turn:
    """A chain of ops and one fetch, for each op."""

    def chain() -> Any:
        total = x
        for _ in range(n_ops):
            total = add(x=total, y=x)
        return total.numpy()

    def scoped_chain() -> Any:
        assert scope
        with scope():
            return chain()

    return timed(scoped_chain if scope else chain, lambda got: np.array_equal(got, (n_ops + 1) * SMALL), n_ops)


def tensord_add(n_ops: int) -> Contender:
    with tensord.spawn() as client:
        yield additions(client.raw_ops.AddV2, client.put(SMALL), n_ops, client.pipeline if n_ops > 1 else None)


def tensorflow_add(n_ops: int) -> Contender:
    tf = importlib.import_module("tensorflow")
    yield additions(tf.raw_ops.AddV2, tf.constant(SMALL), n_ops)


def serve_tensorflow(pipe: Connection) -> None:
    tf = importlib.import_module("tensorflow")
    server = tf.distribute.Server({"worker": [TENSORFLOW_WORKER]})
    pipe.send(server.target)
    signal.pause()


def tensorflow_remote_add(n_ops: int) -> Contender:
    with forked(serve_tensorflow) as server:  # Before the import, which starts threads.
        tf = importlib.import_module("tensorflow")
        server.recv()
        tf.config.experimental_connect_to_host(TENSORFLOW_WORKER)
        with tf.device("/job:worker/task:0/device:CPU:0"):
            x = tf.raw_ops.AddV2(x=SMALL, y=0 * SMALL)
            require("job:worker" in x.device, "TensorFlow ran the op in this process")
            yield additions(tf.raw_ops.AddV2, x, n_ops)


def gathering(write_and_gather: Callable[[], Any]) -> Turn:
    return timed(write_and_gather, lambda got: np.array_equal(got, ROWS))


def tensord_array() -> Contender:
    with tensord.spawn() as client:
        rows, every = [client.put(row) for row in ROWS], client.put(np.arange(len(ROWS), dtype=np.int32))

        def write_and_gather() -> Any:
            with client.pipeline():
                array = client.tensor_array("float32", len(rows))
                for i, row in enumerate(rows):
                    array.write(i, row)
                gathered = array.gather(every)
                array.close()
                return gathered.numpy()

        yield gathering(write_and_gather)


def tensorflow_array() -> Contender:
    """In eager mode this class keeps a Python list, and runs no op until the gather."""
    tf = importlib.import_module("tensorflow")
    rows = [tf.constant(row) for row in ROWS]

    def write_and_gather() -> Any:
        array = tf.TensorArray(tf.float32, len(rows), infer_shape=False)  # As in tensord, shapes may differ.
        for i, row in enumerate(rows):
            array = array.write(i, row)
        return np.asarray(memoryview(array.gather(range(len(rows)))))

    yield gathering(write_and_gather)


def tensorflow_array_ops() -> Contender:
    tf = importlib.import_module("tensorflow")
    ops, size, every = tf.raw_ops, tf.constant(len(ROWS)), tf.range(len(ROWS))
    writes = [(tf.constant(i), tf.constant(row)) for i, row in enumerate(ROWS)]

    def write_and_gather() -> Any:
        array, flow = ops.TensorArrayV3(size=size, dtype=tf.float32)
        for index, row in writes:
            flow = ops.TensorArrayWriteV3(handle=array, index=index, value=row, flow_in=flow)
        gathered = ops.TensorArrayGatherV3(handle=array, indices=every, flow_in=flow, dtype=tf.float32)
        ops.TensorArrayCloseV3(handle=array)
        return np.asarray(memoryview(gathered))

    yield gathering(write_and_gather)
